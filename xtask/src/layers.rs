//! Checks which of our crates may depend on which. Tests may use any, so dev-dependencies are left out.

use std::path::Path;

use anyhow::{Result, ensure};
use cargo_metadata::{DependencyKind, MetadataCommand};

const PREFIX: &str = "weave-";

enum MayUse {
    Only(&'static [&'static str]),
    AllBut(&'static [&'static str]),
}

/// Names are without the prefix.
const LAYERS: &[(&str, MayUse)] = &[
    ("id", MayUse::Only(&[])),
    ("watch", MayUse::Only(&[])),
    ("identity", MayUse::Only(&["id", "watch"])),
    ("authz", MayUse::Only(&["id", "watch"])),
    ("transport", MayUse::Only(&["id", "identity"])),
    ("a2a", MayUse::Only(&[])),
    ("tasks", MayUse::Only(&["a2a"])),
    ("agent", MayUse::Only(&["id", "identity", "authz", "transport", "a2a", "tasks"])),
    ("macros", MayUse::Only(&[])),
    ("ai", MayUse::Only(&["agent"])),
    ("hub", MayUse::Only(&["agent", "id", "identity", "authz", "transport", "a2a", "tasks"])),
    ("telemetry", MayUse::Only(&[])),
    ("dev", MayUse::AllBut(&["ctl", "examples", "bench", "fuzz", "interop", "manual"])),
    ("sdk", MayUse::AllBut(&["dev", "ctl", "examples", "bench", "fuzz", "interop", "manual"])),
    ("ctl", MayUse::AllBut(&["bench", "fuzz", "interop", "manual"])),
    ("examples", MayUse::AllBut(&["interop"])),
    ("bench", MayUse::Only(&["sdk", "dev"])),
    ("fuzz", MayUse::Only(&["id", "identity", "authz", "transport", "a2a", "agent", "dev"])),
    ("manual", MayUse::Only(&[])),
    ("interop", MayUse::AllBut(&[])),
];

/// Fails with every dependency in the workspace at `root` that the table does not allow.
pub fn run(root: &Path) -> Result<()> {
    let metadata = MetadataCommand::new().manifest_path(root.join("Cargo.toml")).no_deps().exec()?;
    let mut problems = Vec::new();
    for package in &metadata.packages {
        let Some(name) = package.name.strip_prefix(PREFIX) else { continue };
        let Some(rule) = rule_for(name) else {
            problems.push(format!("{} is not in the table in xtask/src/layers.rs", package.name));
            continue;
        };
        for dependency in package.dependencies.iter().filter(|used| used.kind != DependencyKind::Development)
        {
            let allowed = match dependency.name.strip_prefix(PREFIX) {
                Some(used) => rule.allows(used),
                // A local crate under another name could pass a forbidden one through.
                None => dependency.path.is_none(),
            };
            if !allowed {
                problems.push(format!("{} may not depend on {}", package.name, dependency.name));
            }
        }
    }
    ensure!(problems.is_empty(), "the layering is broken:\n  {}", problems.join("\n  "));
    println!("every crate keeps to its layer");
    Ok(())
}

fn rule_for(name: &str) -> Option<&'static MayUse> {
    LAYERS.iter().find(|(listed, _)| *listed == name).map(|(_, rule)| rule)
}

impl MayUse {
    fn allows(&self, name: &str) -> bool {
        match self {
            Self::Only(allowed) => allowed.contains(&name),
            Self::AllBut(forbidden) => rule_for(name).is_some() && !forbidden.contains(&name),
        }
    }
}
