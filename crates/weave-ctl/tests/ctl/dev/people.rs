use rustix::process::Signal;

use super::{
    Project,
    agents::{PLANNER, play_role, project},
};
use crate::fixture::run;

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
