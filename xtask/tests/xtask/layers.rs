use std::fs;

use xtask::{layers, workspace_root};

/// Checks a workspace in which `user` has `used` in the given section of its manifest.
fn check(user: &str, section: &str, used: &str) -> Result<(), String> {
    let root = tempfile::tempdir().unwrap();
    fs::write(root.path().join("Cargo.toml"), format!("[workspace]\nmembers = ['{user}', '{used}']"))
        .unwrap();
    for (name, rest) in [(user, format!("[{section}]\n{used}.path = '../{used}'")), (used, String::new())] {
        let dir = root.path().join(name);
        fs::create_dir_all(dir.join("src")).unwrap();
        fs::write(dir.join("src/lib.rs"), "").unwrap();
        fs::write(dir.join("Cargo.toml"), format!("[package]\nname = '{name}'\n{rest}")).unwrap();
    }
    layers::run(root.path()).map_err(|error| error.to_string())
}

#[test]
fn this_workspace_keeps_to_its_layers() {
    layers::run(workspace_root()).unwrap();
}

#[test]
fn a_dependency_outside_the_table_is_named() {
    for (user, section, used) in [
        ("weave-id", "dependencies", "weave-identity"),
        ("weave-a2a", "build-dependencies", "weave-id"),
        ("weave-sdk", "target.'cfg(unix)'.dependencies", "weave-dev"),
        ("weave-sdk", "dependencies", "go-between"),
    ] {
        let error = check(user, section, used).unwrap_err();
        assert!(error.contains(&format!("{user} may not depend on {used}")), "{error}");
    }
}

#[test]
fn lower_layers_and_test_dependencies_are_allowed() {
    assert_eq!(check("weave-identity", "dependencies", "weave-id"), Ok(()));
    assert_eq!(check("weave-identity", "dev-dependencies", "weave-dev"), Ok(()));
}

#[test]
fn a_crate_missing_from_the_table_is_an_error() {
    let error = check("weave-new", "dependencies", "weave-id").unwrap_err();
    assert!(error.contains("weave-new is not in the table"), "{error}");
}
