use std::{
    collections::HashMap, env, ffi::OsStr, path::PathBuf, process::Stdio, sync::LazyLock, time::Duration,
};

use serde_json::Value;
use tokio::process::Command;

pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

/// Cargo builds no examples for a test that is picked by name, so a path alone could lead to a stale one.
static BUILT: LazyLock<HashMap<String, PathBuf>> = LazyLock::new(|| {
    let mut cargo = std::process::Command::new(env!("CARGO"));
    cargo.args(["build", "--workspace", "--examples", "--message-format=json-render-diagnostics"]);
    // Build scripts that watch these would run again, and again for the next ordinary build.
    for (name, _) in env::vars_os() {
        if name
            .to_str()
            .is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
        {
            cargo.env_remove(name);
        }
    }
    let output = cargo.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    messages
        .map(Result::unwrap)
        .filter(|message| message["target"]["kind"][0] == "example")
        .filter_map(|message| {
            Some((message["target"]["name"].as_str()?.into(), message["executable"].as_str()?.into()))
        })
        .collect()
});

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    BUILT.keys().map(String::as_str)
}

pub(crate) fn command(name: &str) -> Command {
    let mut command = Command::new(&BUILT[name]);
    command.env_clear().stdin(Stdio::null()).kill_on_drop(true);
    command
}

pub(crate) async fn lines(name: &str) -> Vec<String> {
    lines_with::<&str>(name, &[]).await
}

/// What the example prints, less the IDs of decisions. It must succeed, and leave its folder empty.
pub(crate) async fn lines_with<A: AsRef<OsStr>>(name: &str, arguments: &[A]) -> Vec<String> {
    lines_of(command(name).args(arguments)).await
}

pub(crate) async fn lines_of(command: &mut Command) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    let running = command.current_dir(&folder).output();
    let output = tokio::time::timeout(PATIENCE, running).await.unwrap().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    let printed = String::from_utf8(output.stdout).unwrap();
    printed.lines().map(|line| line.split(" (decision ").next().unwrap().trim_end().to_owned()).collect()
}
