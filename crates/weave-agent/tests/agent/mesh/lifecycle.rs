//! Members start and stop together.

use std::{error::Error, net::TcpListener, time::Duration};

use serde_json::json;
use weave_a2a::TaskState;
use weave_agent::{CallError, Capability, HealthStatus, mesh::MeshBuilder};

use super::{ANY_PORT, Pair, agent, agent_as, outcome, whoami};
use crate::world::{PATIENCE, World, ask, id, until};

#[tokio::test]
async fn a_mesh_that_cannot_start_says_why() {
    let world = World::new();
    let [a, b] = ["a", "b"].map(|name| world.member(name));
    let holder = TcpListener::bind(ANY_PORT).unwrap();
    let taken = holder.local_addr().unwrap();
    let named = |name| agent_as(&a, name, a.identity.clone(), a.transport());
    let second_echo = Capability::new("echo", |_, text: String| async { Ok(text) });
    let mesh = MeshBuilder::new;
    for (mesh, cause) in [
        (mesh(), "at least one member"),
        (mesh().member(named("b")).internal(agent(&b)), "two members are named \"b\""),
        (mesh().member(agent(&a)).member(named("b")), "two members are spiffe://example.org/agent/a"),
        (
            mesh().member(agent(&a).listen(taken)).member(agent(&b).listen(taken)),
            "two members would listen on",
        ),
        (mesh().internal(agent(&a)).listen(ANY_PORT), "all of its members are internal"),
        (mesh().member(agent(&a)).listen(taken), "cannot listen on"),
        (mesh().member(agent(&a)).member(agent(&b).listen(taken)), "\"b\" cannot start: cannot listen on"),
        (mesh().member(agent(&a)).member(agent(&b).capability(second_echo)), "\"b\" cannot start: two capab"),
    ] {
        let error = mesh.start().await.unwrap_err();
        let text = format!("{error}: {}", error.source().map(ToString::to_string).unwrap_or_default());
        assert!(text.contains(cause), "{text}");
    }
}

#[tokio::test]
async fn a_stop_closes_the_port_but_lets_running_work_call_any_member() {
    let world = World::new();
    let [alice, writer, editor] = ["alice", "writer", "editor"].map(|name| world.member(name));
    let mesh = MeshBuilder::new().internal(agent(&editor)).member(agent(&writer)).listen(ANY_PORT);
    let mesh = mesh.start().await.unwrap();
    world.place("writer", mesh.member("writer").unwrap());
    let client = alice.outbound().client("writer").unwrap();
    let events = client.send_streaming_message(ask("later", json!("editor"))).await.unwrap();

    let (_, task) = tokio::join!(biased; mesh.stop(), async {
        let late = alice.outbound().call::<_, String>("writer", "echo", "late").await;
        assert!(matches!(late, Err(CallError::Unreachable(_))), "{late:?}");
        writer.gate.add_permits(1);
        outcome(events).await
    });
    // The editor, idle when the stop began, was called and called the writer back.
    assert_eq!(task.output(), json!(id("editor")));
    for (_, member) in mesh.members() {
        assert_eq!(member.health().await.status, HealthStatus::Stopped);
    }
}

#[tokio::test]
async fn an_agent_that_is_stopping_can_still_call_itself() {
    let worker = World::new().member("worker");
    let agent = agent(&worker).start().await.unwrap();
    let client = agent.outbound().client("worker").unwrap();
    let events = client.send_streaming_message(ask("later", json!("worker"))).await.unwrap();

    let (_, task) = tokio::join!(biased; agent.stop(), async {
        worker.gate.add_permits(1);
        outcome(events).await
    });
    assert_eq!(task.output(), json!(id("worker")));
}

#[tokio::test]
async fn work_that_never_ends_does_not_hold_up_a_stop() {
    let world = World::new();
    let [alice, writer] = ["alice", "writer"].map(|name| world.member(name));
    let mesh = MeshBuilder::new().member(agent(&writer).drain_timeout(Duration::from_millis(50)));
    let mesh = mesh.start().await.unwrap();
    world.place("writer", mesh.member("writer").unwrap());
    let client = alice.outbound().client("writer").unwrap();
    let events = client.send_streaming_message(ask("gated", json!(1))).await.unwrap();

    tokio::time::timeout(PATIENCE, mesh.stop()).await.unwrap();
    assert_eq!(outcome(events).await.status.state, TaskState::Failed);
}

#[tokio::test]
async fn one_member_stops_alone_and_a_dropped_mesh_stops_all() {
    let pair = Pair::start().await;
    pair.mesh.member("editor").unwrap().stop().await;
    let error = whoami(pair.writer(), "editor").await.unwrap_err();
    assert!(
        matches!(&error, CallError::Unreachable(why) if why.to_string().contains("has stopped")),
        "{error:?}"
    );
    assert_eq!(whoami(pair.writer(), "writer").await.unwrap(), id("writer").as_str());

    let outbound = pair.writer().outbound().clone();
    drop(pair.mesh);
    until(async || outbound.ping("writer").await.is_err()).await;
}
