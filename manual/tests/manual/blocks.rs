//! The blocks that are not Rust, in today's manual and in that of 0.1.0.

use std::{env, process::Command};

use serde_json::{Value, json};
use weave::{
    Config,
    authz::{Case, PolicyError, Rego},
};
use weave_manual::{Block, first_release, pages};

/// Fails with every block in these languages that `check` finds fault with.
fn each(languages: &[&str], check: impl Fn(&Block) -> Result<(), String>) {
    let (mut checked, mut faults) = (0, Vec::new());
    for page in pages().unwrap().into_iter().chain([first_release().unwrap()]) {
        for block in page.blocks.iter().filter(|block| languages.contains(&&*block.language)) {
            checked += 1;
            faults.extend(check(block).err().map(|fault| format!("{}: {fault}", page.path.display())));
        }
    }
    assert!(checked > 0 && faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn yaml_is_a_valid_config_unless_it_is_labelled_otherwise() {
    each(&["yaml"], |block| {
        let mut config: Value = serde_saphyr::from_str(&block.text).map_err(|error| error.to_string())?;
        match &*block.label {
            "cases" => return Case::parse_table(&block.text).map(drop).map_err(|error| error.to_string()),
            "weave-dev.yaml" => return Ok(()),
            _ if config["agent"].is_null() => {
                config["agent"] = json!({"name": "a", "trust_domain": "example.org"})
            }
            _ => {}
        }
        Config::from_value(config).map(drop).map_err(|error| error.to_string())
    });
}

#[test]
fn json_parses() {
    each(&["json"], |block| block.text.parse::<Value>().map(drop).map_err(|error| error.to_string()));
}

#[test]
fn rego_loads() {
    each(&["rego"], |block| {
        let package = if block.text.contains("package ") { "" } else { "package manual\n" };
        let policy = Rego::builder().policy_source("manual.rego", format!("{package}{}", block.text));
        match policy.load() {
            // A block comes with no data, which its own check may object to.
            Ok(_) | Err(PolicyError::InvalidData { .. }) => Ok(()),
            Err(error) => Err(error.to_string()),
        }
    });
}

/// With `--help` at its end, a command checks its words and flags and does nothing.
#[test]
fn each_weave_command_has_flags_that_exist() {
    let weave = env::current_exe().unwrap().ancestors().nth(2).unwrap().join("weave");
    each(&["sh", "console"], |block| {
        for line in block.text.replace("\\\n", " ").lines() {
            let Some(command) = line.trim_start_matches("$ ").strip_prefix("weave ") else { continue };
            let words = shlex::split(command).ok_or(line)?;
            let words = words.iter().take_while(|word| !["|", ">", "&&"].contains(&word.as_str()));
            let output = Command::new(&weave).env_clear().args(words).arg("--help").output().unwrap();
            if !output.status.success() {
                return Err(format!("{line}: {}", String::from_utf8_lossy(&output.stderr)));
            }
        }
        Ok(())
    });
}
