//! Which changes restart which agent. The commands only say that they have started.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Dev, Project};

/// An agent whose command has the words of `command`, and runs none of them.
fn agent(command: &str, mut entry: Value) -> Value {
    entry["run"] = format!(": {command}; echo started; sleep 600").into();
    entry
}

fn project(agents: Value, files: &[&str]) -> Project {
    let project = Project::new(&json!({"hub": false, "agents": agents}).to_string());
    files.iter().for_each(|file| project.write(file, ""));
    project
}

async fn started<'a>(project: &'a Project, agents: &[&str]) -> Dev<'a> {
    let mut dev = project.start(&[]);
    for agent in agents {
        dev.shows("stderr", &format!("{agent} | started")).await;
    }
    dev
}

/// Changes `file`, and waits until those agents have started again.
async fn edit(dev: &mut Dev<'_>, file: &str, agents: &[&str]) {
    let before = dev.project.read("stderr");
    dev.project.write(file, format!("{}\n", dev.project.read(file)));
    for agent in agents {
        let line = format!("{agent} | started");
        dev.shows_often(&line, before.matches(&line).count() + 1).await;
    }
}

/// Each as `AGENT FILE`, sorted. A restart names the first changed file by path, so the tests end with a late one.
async fn restarts(dev: Dev<'_>) -> Vec<String> {
    let stderr = dev.stop(Signal::TERM).await.exits(0).stderr;
    let said =
        stderr.lines().filter_map(|line| line.strip_suffix(" changed")?.split_once(": restarting, since"));
    let mut restarts: Vec<_> = said.map(|(agent, file)| format!("{agent}{file}")).collect();
    restarts.sort();
    restarts
}

#[tokio::test]
async fn a_python_agent_restarts_for_its_own_sources_and_nothing_else() {
    let agents = json!({
        "a": agent("python3 z.py", json!({"ignore": ["*_pb2.py"]})),
        "b": agent("python3 ../lib/main.py", json!({"dir": "b"})),
    });
    let project = project(agents, &["b/z.py", "env/pyvenv.cfg", "built/CACHEDIR.TAG", "lib/main.py"]);
    project.write(".gitignore", "/generated\n");
    let mut dev = started(&project, &["a", "b"]).await;
    for file in [
        ".#z.py",
        ".git/a.py",
        ".weave/a.py",
        "a.py~",
        "a_pb2.py",
        "built/a.py",
        "env/a.py",
        "generated/a.py",
        "main.rs",
        "out.json",
        "policy.rego",
        "target/a.py",
    ] {
        project.write(file, "new");
    }
    edit(&mut dev, "b/z.py", &["b"]).await;
    edit(&mut dev, "z/new.py", &["a"]).await;
    edit(&mut dev, ".env", &["a"]).await;
    edit(&mut dev, "lib/main.py", &["a", "b"]).await;
    assert_eq!(restarts(dev).await, ["a .env", "a lib/main.py", "a z/new.py", "b b/z.py", "b lib/main.py"]);
}

#[tokio::test]
async fn agents_in_one_crate_restart_for_their_own_program_and_for_what_they_share() {
    let agents = json!({
        "a": agent("cargo run --bin a", json!({"dir": "app/a"})),
        "b": agent("cargo run -p app --bin=b", json!({})),
    });
    let files =
        ["app/a/notes", "app/src/bin/a.rs", "app/src/bin/b.rs", "aside/src/lib.rs", "shared/src/lib.rs"];
    let project = project(agents, &files);
    project.write("Cargo.toml", "[workspace]\nmembers = ['app', 'aside', 'shared']\n");
    for (name, needs) in [("app", "shared = {path = '../shared'}"), ("aside", ""), ("shared", "")] {
        project.write(
            &format!("{name}/Cargo.toml"),
            format!("[package]\nname = '{name}'\n[dependencies]\n{needs}"),
        );
    }
    let mut dev = started(&project, &["a", "b"]).await;
    for file in ["aside/src/lib.rs", "app/Cargo.lock", "app/a/agent.py"] {
        project.write(file, "new");
    }
    edit(&mut dev, "app/src/bin/a.rs", &["a"]).await;
    edit(&mut dev, "app/src/bin/b.rs", &["b"]).await;
    edit(&mut dev, "shared/src/lib.rs", &["a", "b"]).await;
    assert_eq!(
        restarts(dev).await,
        ["a app/src/bin/a.rs", "a shared/src/lib.rs", "b app/src/bin/b.rs", "b shared/src/lib.rs"]
    );
}

#[tokio::test]
async fn a_broken_manifest_is_still_watched() {
    let project = project(json!({"a": agent("cargo run", json!({"dir": "a"}))}), &["a/notes"]);
    project.write("Cargo.toml", "[package");
    let mut dev = started(&project, &["a"]).await;
    edit(&mut dev, "Cargo.toml", &["a"]).await;
    assert_eq!(restarts(dev).await, ["a Cargo.toml"]);
}

#[tokio::test]
async fn named_sources_replace_the_guess_but_not_the_config() {
    let entry = json!({"config": "a.yaml", "watch": ["prompts/*.md", "rules"]});
    let project = project(json!({"a": agent("python a.py", entry)}), &["prompts/z.md", "rules/z"]);
    project.write("a.yaml", "agent: {name: a, trust_domain: example.org, data_dir: rules/state}");
    let mut dev = started(&project, &["a"]).await;
    for file in ["a.py", "prompts/a.txt", "rules/#z#", "rules/4913", "rules/a.swp", "rules/state/tasks.db"] {
        project.write(file, "new");
    }
    for file in ["rules/z", "prompts/z.md", "a.yaml"] {
        edit(&mut dev, file, &["a"]).await;
    }
    std::fs::remove_file(project.path("rules/z")).unwrap();
    dev.shows_often("a | started", 5).await;
    assert_eq!(restarts(dev).await, ["a a.yaml", "a prompts/z.md", "a rules/z", "a rules/z"]);
}

#[tokio::test]
async fn a_source_that_the_command_writes_again_as_it_was_is_no_change() {
    let project = project(json!({"a": agent("python; touch made.py", json!({}))}), &["made.py"]);
    let mut dev = started(&project, &["a"]).await;
    edit(&mut dev, "z.py", &["a"]).await;
    assert_eq!(restarts(dev).await, ["a z.py"]);
}
