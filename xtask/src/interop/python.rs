//! The virtual environments, and the checks on the repository's Python code.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use crate::{install, process};

/// A virtual environment, made from the `requirements.txt` beside the scripts that run in it.
pub(crate) struct Environment {
    /// Tells the tests where its interpreter is.
    pub(super) variable: &'static str,
    name: &'static str,
    scripts: &'static str,
}

/// Holds ruff and mypy as well. Scripts of every environment may import the modules in its folder.
pub(crate) const MAIN: Environment =
    Environment { variable: "WEAVE_TEST_PYTHON", name: "python", scripts: "interop/python" };

/// The benchmark's peer for durable steps.
pub(crate) const STEPS: Environment = Environment {
    variable: "WEAVE_TEST_PYTHON_STEPS",
    name: "python-steps",
    scripts: "interop/python/steps",
};

/// The official clients of the providers of models.
pub(crate) const MODELS: Environment = Environment {
    variable: "WEAVE_TEST_PYTHON_MODELS",
    name: "python-models",
    scripts: "interop/python/models",
};

/// A file is type-checked against the last of these whose folder holds it, else against the main one.
pub(super) const ENVIRONMENTS: &[Environment] = &[
    MAIN,
    STEPS,
    MODELS,
    Environment { variable: "WEAVE_TEST_PYTHON_ADK", name: "python-adk", scripts: "interop/python/adk" },
    Environment { variable: "WEAVE_TEST_PYTHON_V0_3", name: "python-v0_3", scripts: "interop/python/v0_3" },
    Environment {
        variable: "WEAVE_TEST_PYTHON_GRAPH",
        name: "python-graph",
        scripts: "interop/python/graph",
    },
    Environment {
        variable: "WEAVE_TEST_PYTHON_TOOLS",
        name: "python-tools",
        scripts: "interop/python/tools",
    },
    Environment {
        variable: "WEAVE_TEST_PYTHON_VAULT",
        name: "python-vault",
        scripts: "interop/python/vault",
    },
];

/// Runs ruff and strict mypy on every Python file under `root`.
pub(super) fn lint(root: &Path, folder: &Path) -> Result<()> {
    let module = |name: &str| {
        let mut command = Command::new(MAIN.interpreter(folder));
        command.args(["-m", name]).current_dir(root);
        command
    };
    let ruff = |arguments: &[&str]| {
        let mut command = module("ruff");
        command.args(arguments).args(["--no-cache", "--config", "interop/python/ruff.toml"]);
        command
    };
    process::run(&mut ruff(&["check"]))?;
    process::run(&mut ruff(&["format", "--check"]))?;

    let listing = process::output(&mut ruff(&["check", "--show-files"]))?;
    let root = root.canonicalize()?;
    for environment in ENVIRONMENTS {
        let files: Vec<_> = listing.lines().filter(|file| owner(&root, file) == environment.name).collect();
        ensure!(!files.is_empty(), "there is no Python file in {}", environment.scripts);
        process::run(
            module("mypy")
                .args(["--strict", "--config-file", "interop/python/mypy.ini", "--python-executable"])
                .arg(environment.interpreter(folder))
                .arg("--cache-dir")
                .arg(folder.join(environment.name).join("mypy-cache"))
                .args(files),
        )?;
    }
    Ok(())
}

impl Environment {
    /// The interpreter, with the pinned packages installed.
    pub(crate) fn provide(&self, root: &Path, folder: &Path) -> Result<PathBuf> {
        let requirements = root.join(self.scripts).join("requirements.txt");
        let pins = fs::read_to_string(&requirements)
            .with_context(|| format!("reading {}", requirements.display()))?;
        let (prefix, interpreter) = (folder.join(self.name), self.interpreter(folder));
        install::once(&prefix, &pins, || {
            // agentvault installs on nothing newer.
            process::run(Command::new("python3.11").args(["-m", "venv"]).arg(&prefix))
                .context("Python 3.11 is needed, as `python3.11` on PATH and with its venv module")?;
            process::run(
                Command::new(&interpreter)
                    .args(["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--requirement"])
                    .arg(&requirements),
            )
        })?;
        Ok(interpreter)
    }

    fn interpreter(&self, folder: &Path) -> PathBuf {
        folder.join(self.name).join("bin/python")
    }
}

fn owner(root: &Path, file: &str) -> &'static str {
    let holds_it = |environment: &&Environment| Path::new(file).starts_with(root.join(environment.scripts));
    ENVIRONMENTS.iter().rfind(holds_it).unwrap_or(&MAIN).name
}
