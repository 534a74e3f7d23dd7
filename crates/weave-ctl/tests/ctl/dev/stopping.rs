use rustix::process::{Signal, kill_process};
use tokio::signal::unix::{self, SignalKind};

use super::{Dev, Project, pid, until};
use crate::fixture::is_running;

/// Writes down its keeper, itself, a child, and an orphan in a session of its own that has a child too.
const FAMILY: &str = r#"
trap 'sleep 0.2 && echo cleared >> cleared; exit' TERM
echo $PPID $$ > pids
sleep 600 &
echo $! >> pids
(setsid sh -c 'sleep 600 & echo $$ $! >> pids; echo up; wait' &)
wait
"#;

async fn family(project: &Project) -> (Dev<'_>, Vec<u32>) {
    let mut dev = project.start(&[]);
    dev.shows("stderr", "one | up").await;
    let pids = pids(project);
    assert_eq!(living(&pids).len(), 5, "{pids:?}");
    (dev, pids)
}

fn pids(project: &Project) -> Vec<u32> {
    project.read("pids").split_whitespace().map(|pid| pid.parse().unwrap()).collect()
}

fn living(pids: &[u32]) -> Vec<u32> {
    pids.iter().copied().filter(|&pid| is_running(pid)).collect()
}

#[track_caller]
fn assert_nothing_is_left(project: &Project) {
    let pids = pids(project);
    assert!(!pids.is_empty() && living(&pids).is_empty(), "{:?} of {pids:?}", living(&pids));
    assert_eq!(project.temporary_files(), 0);
    assert!(!project.path(".weave/_dev").is_symlink());
}

#[tokio::test]
async fn a_signal_lets_a_command_clear_up_and_leaves_nothing() {
    for signal in [Signal::INT, Signal::TERM] {
        let project = Project::of_script(FAMILY);
        family(&project).await.0.stop(signal).await.exits(0);
        assert_nothing_is_left(&project);
        assert_eq!(project.read("cleared"), "cleared\n");
    }
}

#[tokio::test]
async fn a_killed_run_leaves_no_process_and_the_next_removes_its_files() {
    // Under `nohup` a child would inherit SIGHUP as ignored. A signal that we handle, it gets with the default action.
    let _hangups = unix::signal(SignalKind::hangup()).unwrap();
    for signal in [Signal::KILL, Signal::HUP] {
        let project = Project::of_script(FAMILY);
        let (mut dev, pids) = family(&project).await;
        dev.signal(signal);
        until(|| dev.process.try_wait().unwrap().is_some()).await;
        until(|| living(&pids).is_empty()).await;
        project.run(&["ping", "one"]).await.exits(2).says("needs a config");

        assert_eq!(project.temporary_files(), 1);
        project.write("one.sh", "");
        project.run(&["dev"]).await.exits(1);
        assert_nothing_is_left(&project);
    }
}

#[tokio::test]
async fn a_killed_keeper_or_command_leaves_nothing() {
    for (index, said) in [(0, "the keeper process of one ended"), (1, "one ended (signal: 9")] {
        let project = Project::of_script(FAMILY);
        let (dev, pids) = family(&project).await;
        kill_process(pid(pids[index]), Signal::KILL).unwrap();
        dev.finish().await.exits(1).says(said);
        assert_nothing_is_left(&project);
    }
}

#[tokio::test]
async fn an_agent_that_ends_before_a_script_has_read_ready_takes_the_others_with_it() {
    let project = Project::of_script(FAMILY);
    let two = "until [ -e go ]; do sleep 0.02; done; exit 7";
    project.write("weave-dev.yaml", format!("agents: {{one: {{run: . ./one.sh}}, two: {{run: '{two}'}}}}"));
    let (dev, _) = family(&project).await;
    project.write("go", "");
    dev.finish().await.exits(1).says("two ended (exit status: 7)");
    assert_nothing_is_left(&project);
}

#[tokio::test]
async fn a_detached_process_that_ignores_sigterm_is_killed() {
    let project = Project::of_script("trap '' TERM; setsid sleep 600 & echo $! > pids");
    project.run(&["dev"]).await.exits(1).says("must stay in the foreground");
    assert_nothing_is_left(&project);
}

#[tokio::test]
async fn an_agent_that_never_listens_times_out() {
    let project = Project::of_script("echo $$ > pids; exec sleep 600");
    project.run(&["dev", "--timeout", "2"]).await.exits(4).says("one was not ready").says("--timeout");
    assert_nothing_is_left(&project);
}
