use std::fs::File;

use rustix::{
    process::{Signal, kill_process},
    pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt},
};
use serde_json::{Value, json};

use super::{
    Dev, Project,
    agents::{PLANNER, WORKER, edit_list, play_role, project, sidecar_section},
    pid,
};

async fn process_of(project: &Project, agent: &str) -> u32 {
    project.run(&["call", agent, "process"]).await.exits(0).stdout.trim().parse().unwrap()
}

#[tokio::test]
async fn a_task_waits_through_an_edit_a_failed_build_and_crashes_while_the_others_run_on() {
    play_role().await;
    let project = project("weave", PLANNER);
    edit_list(&project, |list| {
        let worker = &mut list["agents"]["worker"];
        worker["run"] = format!("sh build.sh && exec {}", worker["run"].as_str().unwrap()).into();
        worker["env"]["WEAVE_TASKS__STORE"] = "sqlite".into();
    });
    project.write("worker/build.sh", "");
    let mut dev = project.start(&["--json"]);
    let ready: Value = serde_json::from_str(&dev.shows("stdout", "\n}\n").await).unwrap();
    let planner = process_of(&project, "planner").await;
    project.run(&["call", "worker", "release"]).await.exits(5);

    project.write("worker/build.sh", "echo no such type; exit 101");
    dev.shows("stderr", "worker  | no such type\nerror: worker ended (exit status: 101)").await;
    dev.shows("stderr", "worker: waiting for a change").await;
    assert!(project.read("worker/.weave/worker/audit.jsonl").contains("SHUTDOWN"));
    project.write("worker/build.sh", "");
    dev.shows("stderr", "worker: ready again").await;
    for crashes in 1..=2 {
        kill_process(pid(process_of(&project, "worker").await), Signal::KILL).unwrap();
        dev.shows_often("(SIGKILL)); starting it again in", crashes).await;
        dev.shows_often("worker: ready again", 1 + crashes).await;
    }

    let listed = project.run(&["approvals", "list", "worker", "--json"]).await.exits(0).json();
    let [id, task] = ["id", "task_id"].map(|member| listed[0][member].as_str().unwrap());
    project.run(&["approvals", "approve", "worker", id]).await.exits(0);
    project.run(&["task", "watch", "worker", task]).await.exits(0);
    assert_eq!(process_of(&project, "planner").await, planner);
    crate::console::assert_operates(ready["console"].as_str().unwrap()).await;
    let ran = dev.stop(Signal::INT).await.exits(0);
    assert_eq!((ran.json(), ran.stderr.matches("no such type").count()), (ready, 1));
}

#[tokio::test]
async fn an_agent_that_keeps_dying_is_given_longer_pauses() {
    play_role().await;
    let project = project("weave", PLANNER);
    edit_list(&project, |list| {
        let run = &mut list["agents"]["worker"]["run"];
        *run = format!("test ! -e broken && exec {}", run.as_str().unwrap()).into();
    });
    let mut dev = project.start(&[]);
    dev.shows("stdout", "ready\n").await;
    project.write("worker/broken", "");
    kill_process(pid(process_of(&project, "worker").await), Signal::KILL).unwrap();
    for pause in ["1s", "2s"] {
        dev.shows("stderr", &format!("worker ended (exit status: 1); starting it again in {pause}")).await;
    }
    std::fs::remove_file(project.path("worker/broken")).unwrap();
    dev.shows("stderr", "worker: ready again").await;
    dev.stop(Signal::INT).await.exits(0);
}

#[tokio::test]
async fn a_plain_agent_and_its_sidecar_restart_apart() {
    play_role().await;
    let config = format!("{PLANNER}{}", sidecar_section().0);
    let project = project("plain", &config);
    let mut dev = project.start(&[]);
    dev.shows("stdout", "ready\n").await;

    project.write("planner/agent.py", "");
    dev.shows("stderr", "planner: ready again").await;
    project.write("planner/weave.yaml", format!("{config}\n"));
    dev.shows("stderr", "planner.sidecar: ready again").await;
    project.run(&["call", "planner", "variables", "--text", "?"]).await.exits(0);
    assert_eq!(dev.stop(Signal::INT).await.exits(0).stderr.matches(": restarting").count(), 2);
}

#[tokio::test]
async fn without_restarts_an_agent_that_ends_ends_the_run() {
    play_role().await;
    let project = project("weave", PLANNER);
    let mut dev = project.start(&["--no-restart"]);
    dev.shows("stdout", "ready\n").await;
    project.write("worker/weave.yaml", format!("{WORKER}\n"));
    kill_process(pid(process_of(&project, "worker").await), Signal::KILL).unwrap();
    assert!(!dev.finish().await.exits(1).says("error: worker ended").stderr.contains("restarting"));
}

#[tokio::test]
async fn at_a_terminal_a_failed_first_build_waits_and_is_tried_again_when_touched() {
    let project = Project::new(&json!({"hub": false, "agents": {"one": {"run": "sh one.sh"}}}).to_string());
    project.write("one.sh", "exit 101");
    let screen = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    grantpt(&screen).and_then(|()| unlockpt(&screen)).unwrap();
    let terminal = File::options().write(true).open(ptsname(&screen, []).unwrap().to_str().unwrap()).unwrap();
    let stderr = File::create(project.path("stderr")).unwrap();
    let process = project.command(&["dev"]).stdout(terminal).stderr(stderr).spawn().unwrap();
    let mut dev = Dev { project: &project, process };

    dev.shows("stderr", "one: waiting for a change; files watched: 1\n").await;
    let script = File::options().write(true).open(project.path("one.sh")).unwrap();
    super::until(|| {
        script.set_modified(std::time::SystemTime::now()).unwrap();
        project.read("stderr").contains("one: restarting, since one.sh changed")
    })
    .await;
    dev.shows_often("one: waiting for a change", 2).await;
    dev.stop(Signal::INT).await.exits(0);
}
