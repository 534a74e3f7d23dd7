//! Calls to an agent that has no SPIFFE identity.

mod host;

use std::{fs, sync::Arc, time::Duration};

use serde_json::json;
use weave_a2a::{Binding, ErrorKind, Message, TaskId};
use weave_agent::{CallError, ExternalPeer, Outbound, OutboundSettings, Roster, SecretSource, Side};
use weave_authz::{AgentInfo, AuditLog, Enforcer};
use weave_identity::Credentials;
use weave_transport::Address;

use self::host::{CARD, Host};
use crate::world::{Member, PATIENCE, World, ask, id};

const SECRET: &str = "s3cret-t0ken";

fn outbound(member: &Member, peer: ExternalPeer) -> Outbound {
    let roster = Roster::new(member.identity.id().clone()).with_external(peer, AgentInfo::new("ignored"));
    let enforcer =
        Enforcer::new(Arc::new(member.policy.clone()), member.mode, AuditLog::new(member.audit.clone()));
    Outbound::new(enforcer, member.transport(), roster, OutboundSettings::default())
}

fn with_token(host: &Host) -> (Member, Outbound) {
    let member = World::new().member("caller");
    let outbound =
        outbound(&member, host.peer().bearer_token(SecretSource::file(host.write("token", SECRET))));
    (member, outbound)
}

async fn call(outbound: &Outbound) -> Result<String, CallError> {
    outbound.call("partner", "translate", "hello").timeout(PATIENCE).await
}

#[tokio::test]
async fn the_token_is_sent_the_svid_is_not_and_policy_and_audit_see_a_reserved_id() {
    let host = Host::start("localhost").await;
    let (member, outbound) = with_token(&host);
    assert_eq!(call(&outbound).await.unwrap(), "bonjour");

    assert_eq!(host.paths(), [CARD, "/team/rpc"]);
    assert_eq!(host.header("authorization"), vec![format!("Bearer {SECRET}"); 2]);
    assert!(!host.saw_a_client_certificate());
    let input = member.policy.last();
    assert_eq!(input["callee_spiffe_id"], "spiffe://external.invalid/peer/partner");
    assert_eq!(input["resource_trust_domain"], "external.invalid");
    assert_eq!(input["target_agent"]["name"], "partner");
    assert_eq!(input["target_agent"]["url"], format!("{}/team", host.origin));
    assert_eq!(input["action"], "translate");

    let records = member.audit.records();
    assert!(records.len() == 1 && records[0].to_string().contains("spiffe://external.invalid/peer/partner"));
    assert!(!format!("{records:?} {input} {outbound:?} {:?}", outbound.roster()).contains(SECRET));
}

#[tokio::test]
async fn it_is_told_the_trace_and_not_what_vendors_keep_beside_it() {
    let (host, root) = (Host::start("localhost").await, weave_a2a::TraceContext::generate());
    let client =
        with_token(&host).1.client("partner").unwrap().with_trace(root.clone().with_state("vendor=1"));
    client.send_message(ask("translate", json!("hello"))).await.unwrap();
    assert!(host.header("traceparent")[0].contains(&root.trace_id().to_string()));
    assert!(host.header("tracestate").is_empty());
}

#[tokio::test]
async fn a_key_rotates_and_may_be_saved_with_a_byte_order_mark_and_a_line_end() {
    let host = Host::start("localhost").await;
    let key = SecretSource::file(host.write("key", "\u{feff}first\r\n"));
    let outbound = outbound(&World::new().member("caller"), host.peer().api_key("X-Key", key).unwrap());
    call(&outbound).await.unwrap();
    host.write("key", "second\n");
    call(&outbound).await.unwrap();
    assert_eq!(host.header("x-key"), ["first", "first", "second"]);
    assert!(host.header("authorization").is_empty());
}

#[tokio::test]
async fn a_token_may_come_from_the_environment_or_be_left_out() {
    let (host, member) = (Host::start("localhost").await, World::new().member("caller"));
    call(&outbound(&member, host.peer())).await.unwrap();
    assert!(host.header("authorization").is_empty());

    // Cargo sets this variable for tests, which cannot safely set one themselves.
    call(&outbound(&member, host.peer().bearer_token(SecretSource::env("CARGO_PKG_NAME")))).await.unwrap();
    assert_eq!(host.header("authorization"), ["Bearer weave-agent"; 2]);
}

#[tokio::test]
async fn without_a_usable_credential_nothing_is_sent_and_the_error_names_the_cause() {
    let host = Host::start("localhost").await;
    let (_member, outbound) = with_token(&host);
    for (contents, cause) in [
        ("\n".to_owned(), "is empty"),
        (format!("{SECRET}\nX-Other: 1"), "one line"),
        (SECRET.repeat(2000), "16 KiB"),
    ] {
        host.write("token", &contents);
        let error = format!("{:?}", call(&outbound).await.unwrap_err());
        assert!(error.contains("`partner`") && error.contains(cause) && !error.contains(SECRET), "{error}");
    }
    fs::remove_file(host.write("token", "")).unwrap();
    assert!(call(&outbound).await.unwrap_err().to_string().contains("cannot read"));
    assert_eq!(host.connections(), 0);
}

#[tokio::test]
async fn a_call_that_is_denied_or_cannot_be_audited_opens_no_connection() {
    let host = Host::start("localhost").await;
    let (member, outbound) = with_token(&host);
    member.policy.deny_all();
    let Err(CallError::Denied { side: Side::Caller, decision_id, .. }) = call(&outbound).await else {
        panic!("not denied")
    };
    assert!(member.audit.records()[0].to_string().contains(&decision_id.unwrap()));

    member.policy.allow_all();
    *member.audit.broken.lock() = true;
    assert!(
        matches!(call(&outbound).await, Err(CallError::Unreachable(error)) if error.decision_id().is_some())
    );
    assert_eq!(host.connections(), 0);
}

#[tokio::test]
async fn a_denied_message_that_names_no_skill_costs_only_a_look_at_the_card() {
    let host = Host::start("localhost").await;
    let (member, outbound) = with_token(&host);
    member.policy.deny_all();
    let error = outbound.client("partner").unwrap().send_message(Message::user("hello")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::PermissionDenied);
    assert_eq!(host.paths(), [CARD]);
}

#[tokio::test]
async fn calls_end_with_our_identity() {
    let host = Host::start("localhost").await;
    let world = World::new();
    let member = world.member("caller");
    let outbound = outbound(&member, host.peer());
    member.provider.set(Credentials::withdrawn("entry deleted", world.ca.bundles()));
    assert!(matches!(call(&outbound).await, Err(CallError::Unreachable(_))));
    assert_eq!(host.connections(), 0);
}

#[tokio::test]
async fn a_certificate_for_another_name_or_from_another_issuer_is_refused() {
    let (misnamed, host) = (Host::start("other.test").await, Host::start("localhost").await);
    let member = World::new().member("caller");
    for peer in [misnamed.peer(), host.peer().ca_cert_path(misnamed.ca_cert_path())] {
        let Err(CallError::Unreachable(error)) = call(&outbound(&member, peer)).await else {
            panic!("reached")
        };
        assert_eq!(error.kind(), ErrorKind::Untrusted, "{error}");
    }
    // The system's roots do not vouch for it either, if the machine has any.
    let by_system = ExternalPeer::new("partner", &host.origin).unwrap();
    assert!(matches!(call(&outbound(&member, by_system)).await, Err(CallError::Unreachable(_))));
    assert!(misnamed.paths().is_empty() && host.paths().is_empty());
}

#[tokio::test]
async fn a_root_that_follows_another_with_no_newline_is_trusted() {
    let (other, host) = (Host::start("localhost").await, Host::start("localhost").await);
    let [first, second] = [&other, &host].map(|host| std::fs::read_to_string(host.ca_cert_path()).unwrap());
    let joined = host.write("joined.pem", &format!("\u{feff}{}{second}", first.trim_end()));
    call(&outbound(&World::new().member("caller"), host.peer().ca_cert_path(joined))).await.unwrap();
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let host = Host::start("localhost").await;
    host.answer_with(307);
    let error = call(&with_token(&host).1).await.unwrap_err().to_string();
    assert!(error.contains("redirects are not followed"), "{error}");
    assert_eq!(host.paths(), [CARD, "/team/rpc"]);
}

#[tokio::test]
async fn a_refused_credential_is_an_error_that_names_the_peer_and_not_the_secret() {
    let host = Host::start("localhost").await;
    host.answer_with(401);
    let Err(CallError::Protocol(error)) = call(&with_token(&host).1).await else { panic!("accepted") };
    assert_eq!(error.kind(), ErrorKind::Unauthenticated);
    let text = format!("{error} {error:?}");
    assert!(text.contains("`partner`") && text.contains("401") && !text.contains(SECRET), "{text}");
}

#[tokio::test]
async fn another_origin_that_the_card_names_gets_nothing() {
    let other = Host::start("localhost").await;
    let authority = other.origin.trim_start_matches("https://");
    for path in ["/rpc".to_owned(), format!("//{authority}/rpc")] {
        let host = Host::start("localhost").await;
        host.offer(&[("JSONRPC", &format!("{}{path}", other.origin))]);
        call(&with_token(&host).1).await.unwrap();
        assert_eq!(host.paths(), [CARD, &path]);
    }
    assert_eq!(other.connections(), 0);
}

#[tokio::test]
async fn a_task_id_cannot_climb_out_of_its_rest_path() {
    let host = Host::start("localhost").await;
    host.offer(&[("HTTP+JSON", &format!("{}/team", host.origin))]);
    let client = with_token(&host).1.client("partner").unwrap();
    let error = client.get_task(TaskId::from("..")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidParams, "{error}");
    assert!(host.paths().iter().all(|path| path == CARD));
}

#[cfg(feature = "grpc")]
#[tokio::test]
async fn grpc_interfaces_are_passed_over() {
    let (host, other) = (Host::start("localhost").await, Host::start("localhost").await);
    host.offer(&[("GRPC", &other.origin), ("JSONRPC", &format!("{}/json", host.origin))]);
    let (_member, outbound) = with_token(&host);
    assert_eq!(call(&outbound).await.unwrap(), "bonjour");
    assert_eq!(host.paths().last().unwrap(), "/json");

    let client = outbound.client_with("partner", Binding::Grpc).unwrap();
    let error = client.send_message(ask("translate", json!("hello"))).await.unwrap_err();
    assert!(error.to_string().contains("JSON-RPC or REST only"), "{error}");
    host.offer(&[("GRPC", &other.origin)]);
    assert!(call(&with_token(&host).1).await.unwrap_err().to_string().contains("JSON-RPC or REST only"));
    assert_eq!(other.connections(), 0);
}

#[tokio::test]
async fn ordinary_https_is_never_a_fallback() {
    let (host, member) = (Host::start("localhost").await, World::new().member("caller"));
    let address = Address::try_from(host.address).unwrap();
    let directory = weave_transport::Directory::default().with_peer(id("partner"), address);
    let settings = weave_transport::ClientSettings::default().backoff(Duration::ZERO, Duration::ZERO);
    let transport = weave_transport::Transport::new(member.identity.clone(), Arc::new(directory), settings);
    let enforcer = Enforcer::new(Arc::new(member.policy.clone()), member.mode, AuditLog::off());
    let roster = Roster::new(id("caller")).with_external(host.peer(), AgentInfo::new("partner"));
    let outbound = Outbound::new(enforcer, transport, roster, OutboundSettings::default());

    let result = outbound.call::<_, String>(id("partner").as_str(), "translate", "hello").await;
    assert!(matches!(result, Err(CallError::Unreachable(error)) if error.kind() == ErrorKind::Untrusted));
    assert!(host.paths().is_empty());
}

#[tokio::test]
async fn the_card_is_given_as_published_and_a_ping_proves_only_a_spiffe_identity() {
    let (host, world) = (Host::start("localhost").await, World::new());
    let _worker = world.member("worker").serve().await;
    let outbound = outbound(&world.member("caller"), host.peer());
    assert_eq!(outbound.card_bytes("partner").await.unwrap(), host.card());
    assert_eq!(outbound.ping("worker").await.unwrap().id(), &id("worker"));
    assert!(outbound.ping("partner").await.unwrap_err().to_string().contains("no SPIFFE identity"));
    assert!(matches!(outbound.ping("nobody").await, Err(CallError::Unreachable(_))));
}
