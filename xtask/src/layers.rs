//! Checks which of our crates may depend on which, and that imports within a crate run one way.
//!
//! Tests may use any crate, so dev-dependencies are left out.

use std::path::Path;

use anyhow::{Result, ensure};
use cargo_metadata::{DependencyKind, MetadataCommand};

const PREFIX: &str = "weave-";

enum MayUse {
    Only(&'static [&'static str]),
    AllBut(&'static [&'static str]),
}

const AGENT_AND_BELOW: &[&str] =
    &["agent", "client", "guard", "id", "identity", "authz", "transport", "a2a", "tasks"];

/// Names are without the prefix.
const LAYERS: &[(&str, MayUse)] = &[
    ("id", MayUse::Only(&[])),
    ("watch", MayUse::Only(&[])),
    ("quota", MayUse::Only(&[])),
    ("identity", MayUse::Only(&["id", "watch"])),
    ("authz", MayUse::Only(&["id", "watch"])),
    ("transport", MayUse::Only(&["id", "identity", "quota"])),
    ("a2a", MayUse::Only(&["quota"])),
    ("tasks", MayUse::Only(&["a2a", "quota"])),
    ("guard", MayUse::Only(&["id", "identity", "authz", "transport", "a2a"])),
    ("client", MayUse::Only(&["guard", "id", "identity", "authz", "transport", "a2a", "tasks"])),
    ("agent", MayUse::Only(AGENT_AND_BELOW)),
    ("handoff", MayUse::Only(AGENT_AND_BELOW)),
    ("sidecar", MayUse::Only(AGENT_AND_BELOW)),
    ("macros", MayUse::Only(&[])),
    ("ai", MayUse::Only(AGENT_AND_BELOW)),
    ("hub", MayUse::Only(AGENT_AND_BELOW)),
    (
        "gateway",
        MayUse::Only(&["hub", "agent", "client", "guard", "tasks", "id", "authz", "transport", "a2a"]),
    ),
    ("telemetry", MayUse::Only(&[])),
    ("dev", MayUse::AllBut(&["ctl", "examples", "bench", "fuzz", "interop", "manual"])),
    ("config", MayUse::AllBut(&["sdk", "dev", "ctl", "examples", "bench", "fuzz", "interop", "manual"])),
    ("sdk", MayUse::AllBut(&["dev", "ctl", "examples", "bench", "fuzz", "interop", "manual"])),
    ("ctl", MayUse::AllBut(&["bench", "fuzz", "interop", "manual"])),
    ("examples", MayUse::AllBut(&["interop"])),
    ("bench", MayUse::Only(&["sdk", "dev"])),
    ("fuzz", MayUse::Only(&["id", "identity", "authz", "transport", "a2a", "agent", "handoff", "dev"])),
    ("manual", MayUse::Only(&[])),
    ("interop", MayUse::AllBut(&[])),
];

/// Fails with every dependency in the workspace at `root` that the table does not allow, and with
/// an import cycle of each published crate that has one.
pub fn run(root: &Path) -> Result<()> {
    let metadata = MetadataCommand::new().manifest_path(root.join("Cargo.toml")).no_deps().exec()?;
    let mut problems = Vec::new();
    for package in &metadata.packages {
        let Some(name) = package.name.strip_prefix(PREFIX) else { continue };
        let Some(rule) = rule_for(name) else {
            problems.push(format!("{} is not in the table in xtask/src/layers.rs", package.name));
            continue;
        };
        for target in
            package.targets.iter().filter(|it| package.publish.is_none() && (it.is_lib() || it.is_bin()))
        {
            let cycle = crate::cycles::find(target.src_path.as_std_path())?;
            problems.extend(cycle.map(|cycle| format!("{} has an import cycle: {cycle}", package.name)));
        }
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
