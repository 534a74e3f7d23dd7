use std::net::TcpListener;

use super::Project;

#[tokio::test]
async fn a_bad_list_is_refused_with_its_line_before_anything_runs() {
    let many: String = (0..64).map(|number| format!("  a{number}: {{run: x}}\n")).collect();
    let cases = [
        ("  b:\n    rnu: x", "weave-dev.yaml:4: ", "`rnu`"),
        ("  b:\n    dir: .", "weave-dev.yaml:4: ", "`run`"),
        ("  a: {run: x}", "weave-dev.yaml:3: ", "duplicate"),
        ("  B_: {run: x}", "weave-dev.yaml:3: ", "lower-case"),
        ("  b: {run: ' '}", "weave-dev.yaml:3: ", "`run` must be a command"),
        ("  b: {run: x, port: 70000}", "weave-dev.yaml:3: ", "from 1 to 65535"),
        ("  b: {run: x, dir: gone}", "weave-dev.yaml:3: ", "no folder gone"),
        ("  b: {run: x, env: {KEY: hunter2, PORT: 1}}", "weave-dev.yaml:3: ", "sets PORT itself"),
        ("  b: {run: x, config: gone.yaml}", "weave-dev.yaml:3: ", "gone.yaml"),
        ("  b: {run: x, config: c.yaml}", "weave-dev.yaml:3: ", "is for `c`"),
        (
            "  c: {run: x, config: c.yaml}\ntrust_domain: other.example",
            "weave-dev.yaml:3: ",
            "must be in other.example",
        ),
        ("  b: {run: x, config: twin.yaml}", "weave-dev.yaml:3: ", "b and a are both"),
        ("  b: {run: x, config: typo.yaml}", "typo.yaml:2", "`server.port`"),
        ("caller: spiffe://other.example/a", "weave-dev.yaml:3: ", "under spiffe://example.org/"),
        ("approver: spiffe://example.org/agent/developer", "weave-dev.yaml:3: ", "must differ"),
        ("  developer: {run: x}", "weave-dev.yaml:3: ", "has your own ID"),
        ("  b: {run: x, config: broken.yaml}", "broken.rego:2:", "invalid policy"),
        ("  b: {run: x, watch: [gone/*.py]}", "weave-dev.yaml:3: ", "no file or folder gone"),
        ("  b: {run: x, ignore: ['{a']}", "weave-dev.yaml:3: ", "{a"),
        ("people: [Ada]", "weave-dev.yaml:3: ", "lower-case"),
        (&many, "weave-dev.yaml", "the limit is 64"),
    ];
    for (rest, place, problem) in cases {
        let project = Project::new(&format!("agents:\n  a: {{run: touch ran}}\n{rest}\n"));
        project.write("c.yaml", "agent: {name: c, trust_domain: example.org}");
        project.write(
            "twin.yaml",
            "agent: {name: b, trust_domain: example.org, spiffe_id: 'spiffe://example.org/agent/a'}",
        );
        project.write("typo.yaml", "agent: {name: b, trust_domain: example.org}\nserver: {prot: 1}");
        project.write(
            "broken.yaml",
            "agent: {name: b, trust_domain: example.org}\nauthorization: {policy_files: [broken.rego]}",
        );
        project.write("broken.rego", "package p\nallow if )");
        let refused = project.run(&["dev"]).await.exits(2).says(place).says(problem);
        assert!(!refused.stderr.contains("hunter2") && !project.path("ran").exists(), "{}", refused.stderr);
    }
}

#[tokio::test]
async fn a_missing_or_empty_list_says_what_is_needed() {
    for list in ["", "# nothing yet\n", "agents:\n"] {
        Project::new(list).run(&["dev"]).await.exits(2).says("lists no agents");
    }
    let missing = Project::new("").run(&["dev", "--file", "other.yaml", "--json"]).await.exits(2).json();
    assert_eq!(missing["message"], "cannot read other.yaml");
}

#[tokio::test]
async fn a_list_with_a_byte_order_mark_and_crlf_runs_from_its_own_folder() {
    let project = Project::new("");
    project.write(
        "my dir/list.yaml",
        "\u{feff}agents:\r\n  one:\r\n    run: |\r\n      echo a > out\r\n      echo b >> out\r\n",
    );
    project.run(&["dev", "-f", "my dir/list.yaml"]).await.exits(1).says("one ended (exit status: 0)");
    assert_eq!(project.read("my dir/out"), "a\nb\n");
}

#[tokio::test]
async fn a_port_in_use_is_named_with_its_setting() {
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = holder.local_addr().unwrap().port();
    let project = Project::new(&format!("agents: {{a: {{run: touch ran}}, b: {{run: x, port: {port}}}}}"));
    let refused = project.run(&["dev"]).await.exits(2);
    refused.says(&format!("127.0.0.1:{port}")).says("in use").says("`agents.b.port`");
    assert!(!project.path("ran").exists());

    project.write("weave-dev.yaml", "agents: {b: {run: x, config: b.yaml}}");
    let config = format!(
        "agent: {{name: b, trust_domain: example.org}}\nsidecar: {{upstream: 'http://127.0.0.1:{port}'}}"
    );
    project.write("b.yaml", config);
    project.run(&["dev"]).await.exits(2).says("in use").says("`sidecar.upstream` of b");
}
