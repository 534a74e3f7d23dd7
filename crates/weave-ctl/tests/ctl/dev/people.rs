use rustix::process::Signal;
use serde_json::{Value, json};

use super::{
    Project,
    agents::{PLANNER, edit_list, play_role, project},
};
use crate::{
    fixture::{Ran, run},
    login::{Waiting, browse},
};

#[tokio::test]
async fn one_person_asks_and_only_another_can_approve() {
    play_role().await;
    let project = project("weave", PLANNER);
    let mut dev = project.start(&[]);
    dev.shows("stdout", "--as takes alice, bob, developer\nready\n").await;

    project.run(&["--as", "alice", "call", "worker", "deploy"]).await.exits(5);
    let listed = project.run(&["approvals", "list", "worker", "--as", "bob", "--json"]).await.exits(0).json();
    let [id, task] = ["id", "task_id"].map(|member| listed[0][member].as_str().unwrap());
    project.run(&["approvals", "approve", "worker", id, "--as", "alice"]).await.exits(3);
    project.run(&["approvals", "approve", "worker", id, "--as", "bob"]).await.exits(0);
    project.run(&["task", "get", "worker", task, "--as", "bob"]).await.exits(2);
    let ended =
        project.run(&["task", "watch", "worker", task, "--as", "alice", "--json"]).await.exits(0).json();
    assert_eq!(ended["artifacts"][0]["parts"][0]["data"]["approver"], "spiffe://corp.example/user/bob");

    project.run(&["hub", "agents", "--as", "bob"]).await.exits(0);
    dev.stop(Signal::INT).await.exits(0);
}

#[tokio::test]
async fn only_a_listed_person_is_offered_and_only_in_place_of_the_developer() {
    let project = Project::new("people: [ada, grace]\nagents: {one: {run: 'echo up; sleep 600'}}");
    let show = |name| ["identity", "show", "--as", name];
    project.run(&show("ada")).await.exits(2).says("--as needs `weave dev` running");
    project.run(&["dev", "--as", "ada"]).await.exits(2).says("does not take --as");

    let mut dev = project.start(&[]);
    dev.shows("stderr", "one | up").await;
    assert!(project.run(&show("ada")).await.exits(0).stdout.contains("spiffe://example.org/user/ada"));
    for name in ["alice", "../caller", ""] {
        project.run(&show(name)).await.exits(2).says("offers no person").says("ada, developer, grace");
    }
    let given = run(project.command(&show("ada")).env("WEAVE_CONFIG", ".weave/_dev/caller.json")).await;
    given.exits(2).says("--as cannot replace");
    project.run(&["doctor", "--as", "ada"]).await.exits(2).says("does not take --as");
    dev.stop(Signal::INT).await.exits(0);
}

impl Project {
    /// Each person has a token file of their own.
    async fn sign_in(&self, person: &str) {
        let mut login = self.command(&["login", "--no-browser"]);
        Waiting::start(login.env("WEAVE_TOKEN_FILE", self.path(person))).await.pick(person).await.exits(0);
    }

    async fn run_as(&self, person: &str, arguments: &[&str]) -> Ran {
        run(self.command(arguments).args(["--gateway", "dev"]).env("WEAVE_TOKEN_FILE", self.path(person)))
            .await
    }
}

#[tokio::test]
async fn people_sign_in_with_no_set_up_and_two_of_finance_approve() {
    play_role().await;
    let project = project("weave", PLANNER);
    let demand = r#"require_approval contains {"approvers": ["group:dev/finance"], "quorum": 2} if {
        input.action == "ask"
    }"#;
    project.write("policy.rego", project.read("policy.rego") + demand);
    let mut dev = project.start(&[]);
    let announced = dev.shows("stdout", "ready\n").await;
    assert!(
        announced.contains("finance-1 (finance), finance-2 (finance), operator (operators)"),
        "{announced}"
    );
    let console = announced.split("team console at ").nth(1).unwrap().lines().next().unwrap();
    assert_eq!(browse(console).await, 200);
    for person in ["support", "finance-1", "finance-2"] {
        project.sign_in(person).await;
    }

    // Nobody is asked about an input that does not fit.
    project.run_as("support", &["call", "planner", "ask", "--data", "[1]"]).await.exits(2);
    let ask = ["call", "planner", "ask", "--text", "helper", "--json"];
    let task = project.run_as("support", &ask).await.exits(5).json();
    for person in ["finance-1", "finance-2"] {
        let open = project.run_as(person, &["approvals", "list", "--json"]).await.exits(0).json();
        assert_eq!(open[0]["user"]["subject"], "support");
        let approve = ["approvals", "approve", "planner", open[0]["id"].as_str().unwrap()];
        project.run_as("support", &approve).await.exits(3);
        project.run_as(person, &approve).await.exits(0);
    }
    let ended = project.run_as("support", &["task", "watch", "planner", task["id"].as_str().unwrap()]).await;
    assert_eq!(ended.exits(0).stdout.trim(), "spiffe://corp.example/agent/planner");

    // A sign-in does not replace the developer.
    let who = ["call", "worker", "who"];
    let unasked = run(project.command(&who).env("WEAVE_TOKEN_FILE", project.path("support"))).await;
    assert_eq!(unasked.exits(0).stdout.trim(), "spiffe://corp.example/agent/developer");
    assert_eq!(
        project.run_as("support", &who).await.exits(0).stdout.trim(),
        "spiffe://corp.example/agent/gateway"
    );
    dev.stop(Signal::INT).await.exits(0);
}

#[tokio::test]
async fn the_issuer_and_its_people_can_be_named_and_need_no_hub() {
    play_role().await;
    let project = project("weave", PLANNER);
    edit_list(&project, |list| {
        (list["hub"], list["sign_in"]) =
            (false.into(), json!({"issuer": "corp", "people": {"clerk": ["a", "b"]}}));
    });
    project.write(
        "policy.rego",
        r#"package test
        allow if [input.user.issuer, input.user.groups] == ["corp", ["a", "b"]]"#,
    );
    let mut dev = project.start(&["--json"]);
    let ready: Value = serde_json::from_str(&dev.shows("stdout", "\n}\n").await).unwrap();
    assert_eq!(ready["gateway"]["people"], json!({"clerk": ["a", "b"]}));
    project.sign_in("clerk").await;
    project.run_as("clerk", &["call", "worker", "who"]).await.exits(0);
    dev.stop(Signal::INT).await.exits(0);

    for (wrong, problem) in [("{issuer: a/b}", "issuer"), ("{people: {}}", "from 1 to 64")] {
        let project = Project::new(&format!("agents: {{one: {{run: 'true'}}}}\nsign_in: {wrong}"));
        project.run(&["dev"]).await.exits(2).says("weave-dev.yaml:2").says(problem);
    }
}

#[tokio::test]
async fn the_gateway_leaves_an_agent_its_name_and_its_gateways_and_can_be_turned_off() {
    let agents = "agents: {gateway: {config: own.yaml, run: 'env > told; echo done >> told; sleep 600'}}";
    let both = r#"["spiffe://example.org/other","spiffe://example.org/agent/dev-gateway"]"#;
    for (setting, expected) in [("", Some(both)), ("gateway: false", None)] {
        let project = Project::new(&format!("{agents}\n{setting}"));
        let config = "agent: {name: gateway, trust_domain: example.org}\npeople: {gateways: [spiffe://example.org/other]}";
        project.write("own.yaml", config);
        let mut dev = project.start(&[]);
        let told = dev.shows("told", "done\n").await;
        assert_eq!(told.lines().find_map(|line| line.strip_prefix("WEAVE_PEOPLE__GATEWAYS=")), expected);
        assert_eq!(project.run(&["logout", "dev"]).await.status, if expected.is_some() { 0 } else { 2 });
        dev.stop(Signal::TERM).await.exits(0);
    }
}
