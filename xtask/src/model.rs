//! Runs the tests that need a real model, under llama.cpp's server.

use std::{env, path::Path};

use anyhow::{Context, Result};

use crate::{install, interop::python, process};

const PROGRAM: &str = "llama-server";

/// `model` is a GGUF file of a model that follows instructions.
pub fn run(root: &Path, model: &Path) -> Result<()> {
    let model = model.canonicalize().with_context(|| format!("reading {}", model.display()))?;
    let search_path = env::var_os("PATH").unwrap_or_default();
    let server = match install::candidates(&search_path, PROGRAM).next() {
        Some(found) => found,
        None => {
            let prefix = install::folder(root)?.join("llama.cpp");
            install::from_conda_forge("llama.cpp", "*=cpu*", &search_path, &prefix)?;
            prefix.join("bin").join(PROGRAM)
        }
    };
    process::run(
        process::cargo()
            .args(["test", "--workspace", "--test", "ai", "--", "--ignored", "--nocapture", "real_model"])
            .env("WEAVE_TEST_LLAMA_SERVER", server)
            .env("WEAVE_TEST_PYTHON_MODELS", python::MODELS.provide(root, &install::folder(root)?)?)
            .env("WEAVE_TEST_MODEL", model),
    )
}
