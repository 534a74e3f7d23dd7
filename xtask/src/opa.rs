//! Runs the comparison of the embedded Rego engine with OPA, on more decisions than CI has time for.

use std::{env, path::Path};

use anyhow::Result;

use crate::{install, interop::OPA, process};

const TEST: &str = "comparison::generated_policies_decide_on_opa_as_they_do_embedded";

/// Fails if any of the `decisions` that `seed` generates differs.
pub fn run(root: &Path, decisions: u32, seed: u32) -> Result<()> {
    let opa = OPA.provide(&env::var_os("PATH").unwrap_or_default(), &install::folder(root)?)?;
    let report = process::output(
        process::cargo()
            .args(["test", "--workspace", "--test", "authz", "--", "--ignored", "--exact", TEST])
            .args(["--nocapture", "--color=never"])
            .env("WEAVE_TEST_OPA", opa)
            .env("WEAVE_TEST_DECISIONS", decisions.to_string())
            .env("WEAVE_TEST_SEED", seed.to_string()),
    )?;
    print!("{report}");
    crate::interop::check_report(&report, Some(TEST))
}
