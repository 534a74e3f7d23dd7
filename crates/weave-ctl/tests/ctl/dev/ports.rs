use std::{
    io::ErrorKind,
    net::{SocketAddr, TcpListener, TcpStream},
};

use rustix::process::Signal;
use tokio::net::TcpSocket;

use super::{
    Project,
    agents::{PLANNER, edit_list, play_role, project, sidecar_section},
};

/// Not even a server that names the port and sets `SO_REUSEADDR` gets it, and callers are not left hanging.
#[track_caller]
fn assert_locked(address: SocketAddr) {
    assert_eq!(TcpListener::bind(address).unwrap_err().kind(), ErrorKind::AddrInUse);
    assert_eq!(TcpStream::connect(address).unwrap_err().kind(), ErrorKind::ConnectionRefused);
}

fn told_address(told: &str) -> SocketAddr {
    told.trim().parse().unwrap()
}

#[tokio::test]
async fn a_weave_agents_port_is_locked_through_each_build_and_after_a_failed_one() {
    play_role().await;
    let project = project("weave", PLANNER);
    edit_list(&project, |list| {
        let run = &mut list["agents"]["worker"]["run"];
        *run = format!("sh build.sh && exec {}", run.as_str().unwrap()).into();
    });
    let build = "echo $HOST:$PORT > told; echo building; until rm go 2> /dev/null; do sleep 0.02; done";
    project.write("worker/build.sh", build);
    let mut dev = project.start(&[]);
    dev.shows("stderr", "| building").await;
    let address = told_address(&project.read("worker/told"));
    assert_locked(address);
    project.write("worker/go", "");
    dev.shows("stdout", "ready\n").await;

    project.write("worker/build.sh", "exit 101");
    dev.shows("stderr", "worker: waiting for a change").await;
    assert_locked(address);
    project.write("worker/build.sh", build);
    dev.shows_often("| building", 2).await;
    assert_locked(address);
    project.write("worker/go", "");
    dev.shows("stderr", "worker: ready again").await;
    assert!(!dev.stop(Signal::INT).await.exits(0).stderr.contains("without holding"));
}

#[tokio::test]
async fn another_programs_port_stays_bound_until_it_binds_it_too() {
    let project = Project::of_script("echo $HOST:$PORT > told; sleep 600");
    let mut dev = project.start(&[]);
    let address = told_address(&dev.shows("told", "\n").await);
    assert_eq!(TcpSocket::new_v4().unwrap().bind(address).unwrap_err().kind(), ErrorKind::AddrInUse);
    TcpListener::bind(address).unwrap();
    dev.stop(Signal::INT).await.exits(0);
}

#[tokio::test]
async fn a_server_that_cannot_share_its_port_is_given_it() {
    play_role().await;
    let project = project("exclusive", &format!("{PLANNER}{}", sidecar_section().0));
    let mut dev = project.start(&["--no-restart"]);
    dev.shows("stdout", "ready\n").await;
    project.run(&["call", "planner", "variables", "--text", "?"]).await.exits(0);
    dev.stop(Signal::INT).await.exits(0).says("planner: starting again, without holding its port");
}
