//! Agents in one process: what holds between machines holds between them.

mod lifecycle;

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
    time::{Duration, SystemTime},
};

use serde_json::{Value, json};
use weave_a2a::{Binding, EventStream, RemoteSettings, Task, TaskState};
use weave_agent::{
    AgentBuilder, CallError, Capability, Context, OutboundSettings, Roster, RunningAgent, Side,
    mesh::{MeshBuilder, RunningMesh},
};
use weave_authz::{AgentInfo, AuditLog, Enforcer, Mode};
use weave_dev::DevCa;
use weave_id::SpiffeId;
use weave_identity::{Bundles, Credentials, Identity};
use weave_transport::{ClientSettings, Directory, Transport};

use crate::world::{Member, World, ask, id, next, task, until};

const ANY_PORT: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

fn agent(member: &Member) -> AgentBuilder {
    agent_as(member, member.identity.id().agent_name().unwrap(), member.identity.clone(), member.transport())
}

fn agent_as(member: &Member, name: &str, identity: Identity, transport: Transport) -> AgentBuilder {
    let (policy, audit) = (Arc::new(member.policy.clone()), AuditLog::new(member.audit.clone()));
    // Passes a route on to its next stop, and at its end says who has called.
    let hop = Capability::new("hop", |ctx: Context, route: Vec<String>| async move {
        match route.split_first() {
            Some((next, rest)) => Ok(ctx.call::<_, Value>(next, "hop", rest).await?),
            None => Ok(json!({"chain": ctx.chain(), "caller": ctx.caller(), "at": ctx.agent_id()})),
        }
    });
    let gate = member.gate.clone();
    let later = Capability::new("later", move |ctx: Context, target: String| {
        let gate = gate.clone();
        async move {
            gate.acquire().await?.forget();
            Ok(ctx.call::<_, String>(&target, "relay", &ctx.agent_id().to_string()).await?)
        }
    });
    // Resuming would hide a cut stream.
    let no_resuming =
        OutboundSettings::default().remote(RemoteSettings::default().resume_window(Duration::ZERO));
    AgentBuilder::new(name, identity, Enforcer::new(policy, Mode::Strict, audit), transport)
        .outbound_settings(no_resuming)
        .capabilities(member.capabilities())
        .capabilities(vec![hop, later])
}

/// Two members with no port at all, whom the resolver does not know.
struct Pair {
    world: World,
    writer: Member,
    editor: Member,
    mesh: RunningMesh,
}

impl Pair {
    async fn start() -> Self {
        let world = World::new();
        let (writer, editor) = (world.member("writer"), world.member("editor"));
        let mesh =
            MeshBuilder::new().internal(agent(&writer)).internal(agent(&editor)).start().await.unwrap();
        Self { world, writer, editor, mesh }
    }

    fn writer(&self) -> &RunningAgent {
        self.mesh.member("writer").unwrap()
    }

    fn side(&self, side: Side) -> &Member {
        if side == Side::Caller { &self.writer } else { &self.editor }
    }

    async fn open_stream(&self) -> EventStream {
        let client = self.writer().outbound().client("editor").unwrap();
        let mut events = client.send_streaming_message(ask("gated", json!(1))).await.unwrap();
        while next(&mut events).await.unwrap().unwrap().update.state() != Some(TaskState::Working) {}
        events
    }
}

async fn whoami(agent: &RunningAgent, target: &str) -> Result<String, CallError> {
    agent.call(target, "whoami", &()).await
}

async fn outcome(mut events: EventStream) -> Task {
    let mut seen = Task::default();
    while let Some(event) = next(&mut events).await {
        seen.apply(event.unwrap().update);
    }
    seen
}

#[tokio::test]
async fn members_call_each_other_by_name_or_id_on_any_binding_with_no_port() {
    let pair = Pair::start().await;
    assert!(pair.mesh.members().all(|(_, agent)| agent.local_addr().port() == 0));
    for target in ["editor", id("editor").as_str()] {
        assert_eq!(whoami(pair.writer(), target).await.unwrap(), id("writer").as_str());
    }
    assert_eq!(*pair.writer().outbound().ping("editor").await.unwrap().id(), id("editor"));

    // Many times what the pipe holds.
    let text = "x".repeat(1 << 20);
    for binding in [
        Binding::JsonRpc,
        Binding::Rest,
        #[cfg(feature = "grpc")]
        Binding::Grpc,
    ] {
        let client = pair.writer().outbound().client_with("editor", binding).unwrap();
        let task = task(client.send_message(ask("echo", json!(text))).await);
        assert!(task.output() == text, "{binding:?}");
    }
}

#[tokio::test]
async fn both_guards_decide_and_audit_a_call_between_members() {
    let pair = Pair::start().await;
    for (side, direction) in [(Side::Caller, "outbound"), (Side::Callee, "inbound")] {
        let member = pair.side(side);
        member.policy.deny_all();
        let error = whoami(pair.writer(), "editor").await.unwrap_err();
        let CallError::Denied { side: denier, decision_id: Some(decision), .. } = error else {
            panic!("{error:?}")
        };
        assert_eq!(denier, side);
        let input = member.policy.last();
        assert_eq!(
            [&input["direction"], &input["caller_spiffe_id"], &input["callee_spiffe_id"]],
            [&json!(direction), &json!(id("writer")), &json!(id("editor"))]
        );
        until(async || member.audit.records().iter().any(|line| line.to_string().contains(&decision))).await;
        member.policy.allow_all();
    }
    let error = pair.writer().call::<_, bool>("editor", "admin", &()).await.unwrap_err();
    assert!(matches!(error, CallError::Denied { side: Side::Callee, .. }), "{error:?}");
}

#[tokio::test]
async fn a_chain_is_kept_into_through_and_out_of_a_mesh() {
    let world = World::new();
    let [alice, writer, editor, printer] =
        ["alice", "writer", "editor", "printer"].map(|name| world.member(name));
    let _printer = printer.start(agent(&printer)).await;
    let mesh = MeshBuilder::new().member(agent(&writer)).internal(agent(&editor)).start().await.unwrap();
    world.place("writer", mesh.member("writer").unwrap());

    let seen: Value = alice.outbound().call("writer", "hop", &["editor", "printer"]).await.unwrap();
    assert_eq!(
        seen,
        json!({"chain": [id("alice"), id("writer")], "caller": id("editor"), "at": id("printer")})
    );
}

#[tokio::test]
async fn an_agent_in_no_mesh_calls_itself_under_both_guards() {
    let worker = World::new().member("worker");
    // It is not placed, so no resolver could find it.
    let agent = agent(&worker).start().await.unwrap();
    let seen: Value = agent.call("worker", "hop", &["worker"]).await.unwrap();
    assert_eq!(seen, json!({"chain": [id("worker")], "caller": id("worker"), "at": id("worker")}));
    let directions: Vec<_> = worker.policy.asked().iter().map(|input| input["direction"].clone()).collect();
    assert_eq!(directions, ["outbound", "inbound", "outbound", "inbound"]);

    let error = agent.call::<_, bool>("worker", "admin", &()).await.unwrap_err();
    assert!(matches!(error, CallError::Denied { side: Side::Callee, .. }), "{error:?}");
    let endless = agent.call::<_, Value>("worker", "hop", &vec!["worker"; 40]).await.unwrap_err();
    assert!(matches!(endless, CallError::Failed(_)), "{endless:?}");
}

#[tokio::test]
async fn each_member_verifies_the_other_against_its_own_bundle() {
    for side in [Side::Caller, Side::Callee] {
        let pair = Pair::start().await;
        let (doubter, other_ca) = (pair.side(side), World::new().ca);
        doubter.provider.set(Credentials::new(doubter.identity.svid().unwrap(), other_ca.bundles()));
        let error = whoami(pair.writer(), "editor").await.unwrap_err().to_string();
        let cause = if side == Side::Caller { "is not trusted as" } else { "refused the handshake" };
        assert!(error.contains(cause), "{error}");
        assert_eq!(pair.editor.policy.asked(), [] as [Value; 0]);
    }
}

#[tokio::test]
async fn a_stream_between_members_ends_when_either_loses_its_bundle_or_identity() {
    for side in [Side::Caller, Side::Callee] {
        for loses_bundle in [true, false] {
            let pair = Pair::start().await;
            let mut events = pair.open_stream().await;
            let member = pair.side(side);
            member.provider.set(match loses_bundle {
                true => Credentials::new(member.identity.svid().unwrap(), Bundles::default()),
                false => Credentials::withdrawn("entry deleted", pair.world.ca.bundles()),
            });
            assert!(next(&mut events).await.unwrap().is_err(), "{side:?} {loses_bundle}");
        }
    }
}

#[tokio::test]
async fn a_stream_between_members_ends_when_either_certificate_expires() {
    let expire = async |side| {
        let pair = Pair::start().await;
        let member = pair.side(side);
        member.provider.set(pair.world.ca.credentials(member.identity.id(), Duration::from_secs(8)).unwrap());
        let expires_at = member.identity.svid().unwrap().expires_at();
        let mut events = pair.open_stream().await;
        assert!(next(&mut events).await.unwrap().is_err(), "{side:?}");
        assert!(SystemTime::now() >= expires_at);
    };
    tokio::join!(expire(Side::Caller), expire(Side::Callee));
}

#[tokio::test]
async fn a_members_name_counts_in_calls_but_not_in_policy_and_a_peers_name_comes_first() {
    let world = World::new();
    let [writer, reader, remote, foreigner] =
        ["writer", "reader", "remote", "unused"].map(|name| world.member(name));
    let partner = DevCa::new("partner.example".parse().unwrap()).unwrap();
    let foreign_id: SpiffeId = "spiffe://partner.example/agent/editor".parse().unwrap();
    let mut bundles = world.ca.bundles();
    bundles.insert(partner.trust_domain().clone(), partner.bundles().roots(partner.trust_domain()).to_vec());
    let federated = |member: &Member, name: &str, ca: &DevCa, id: &SpiffeId| {
        let (identity, provider) = ca.identity(id).unwrap();
        provider.set(Credentials::new(identity.svid().unwrap(), bundles.clone()));
        let identity = identity.allow_trust_domains(bundles.domains().cloned());
        let nobody = Arc::new(Directory::default());
        agent_as(member, name, identity.clone(), Transport::new(identity, nobody, ClientSettings::default()))
    };
    let _remote = remote.start(agent(&remote)).await;
    let roster = Roster::new(id("reader")).with_peer(id("remote"), AgentInfo::new("editor"));
    let mesh = MeshBuilder::new()
        .internal(federated(&writer, "writer", &world.ca, &id("writer")))
        .internal(federated(&foreigner, "editor", &partner, &foreign_id))
        .internal(agent(&reader).roster(roster));
    let mesh = mesh.start().await.unwrap();

    for (caller, reached) in [("writer", &foreign_id), ("reader", &id("remote"))] {
        let seen: Value = mesh.member(caller).unwrap().call("editor", "hop", &json!([])).await.unwrap();
        assert_eq!(seen["at"], json!(reached));
    }
    assert_eq!(writer.policy.last()["target_agent"]["name"], json!(foreign_id));
}

#[tokio::test]
async fn one_port_serves_each_member_as_itself_and_never_an_internal_one() {
    let world = World::new();
    let [alice, writer, editor, vault] =
        ["alice", "writer", "editor", "vault"].map(|name| world.member(name));
    let mesh = MeshBuilder::new().internal(agent(&vault)).member(agent(&writer)).member(agent(&editor));
    let mesh = mesh.listen(ANY_PORT).start().await.unwrap();
    let (port, outbound) = (mesh.member("writer").unwrap(), alice.outbound());
    for name in ["writer", "editor", "vault"] {
        world.place(name, port);
    }

    for name in ["writer", "editor"] {
        let seen: Value = outbound.call(name, "hop", &json!([])).await.unwrap();
        assert_eq!([&seen["at"], &seen["caller"]], [&json!(id(name)), &json!(id("alice"))]);
        let card = outbound.client(name).unwrap().card().await.unwrap();
        assert_eq!(card.name, name);
        assert!(card.supported_interfaces[0].url.starts_with(&format!("https://{}", port.local_addr())));
    }
    let error = outbound.ping("vault").await.unwrap_err().to_string();
    assert!(error.contains(&format!("but found {}", id("writer"))), "{error}");

    editor.policy.deny_all();
    assert!(matches!(outbound.call::<_, String>("editor", "echo", "a").await, Err(CallError::Denied { .. })));
    assert_eq!(outbound.call::<_, String>("writer", "echo", "a").await.unwrap(), "a");
}
