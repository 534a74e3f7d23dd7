//! What never reaches the upstream.

use serde_json::{Value, json};
use weave_a2a::{ErrorKind, IRONBOOK_EXTENSION, Message, Part, SendMessage, TaskState};
use weave_agent::{
    AuditLevel, CHAIN_EXTENSION, CallerLimits, CallerQuota, Inbound, LiveDecision, MESSAGE_SIGNING_EXTENSION,
    Stage,
};
use weave_authz::Verdict;
use weave_sidecar::{SidecarBuilder, Skill};

use super::{
    BINDINGS,
    rig::{Rig, assert_done, say, send},
};
use crate::{
    push::{Hook, loopback, with_hook},
    world::{id, next},
};

fn deny_secrets(rig: &Rig) {
    rig.sidecar.policy.set(|input| match json!(input)["arguments"].to_string().contains("forbidden") {
        true => Verdict::denied(),
        false => Verdict::allow(),
    });
}

#[tokio::test]
async fn a_denied_caller_is_audited_and_never_reaches_it_on_any_binding() {
    let rig = Rig::new().await;
    let asking = send(&rig.client("alice"), say("greet", "hi")).await;
    let heard = rig.plain.heard().len();
    rig.sidecar.policy.deny_all();
    for &binding in BINDINGS {
        let alice = rig.world.member("alice").outbound().client_with("worker", binding).unwrap();
        let refusals = [
            alice.send_message(say("echo", "hi")).await.err(),
            alice.send_streaming_message(say("echo", "hi")).await.err(),
            alice.send_message(Message::user("Ada").with_task(asking.id.clone())).await.err(),
            alice.cancel_task(asking.id.clone()).await.err(),
        ];
        let audit = json!(rig.sidecar.audit.records()).to_string();
        for refusal in refusals.map(Option::unwrap) {
            assert_eq!((refusal.kind(), refusal.message()), (ErrorKind::PermissionDenied, "closed today"));
            assert!(audit.contains(refusal.decision_id().unwrap()));
        }
    }
    assert_eq!(rig.plain.heard().len(), heard);
}

#[tokio::test]
async fn a_stream_ends_when_policy_stops_allowing_it() {
    let rig = Rig::new().await;
    let (_, mut events) = rig.counting(&rig.client("alice")).await;
    rig.sidecar.policy.deny_all();
    assert_eq!(next(&mut events).await.unwrap().unwrap_err().kind(), ErrorKind::PermissionDenied);
}

#[tokio::test]
async fn it_is_told_the_verified_caller_and_gets_no_header_that_came_in() {
    let mut rig = Rig::new().await;
    let forged = [
        ("x-weave-caller", "spiffe://example.org/agent/forged"),
        ("X-Weave-Chain", "spiffe://example.org/agent/forged"),
        ("x-weave-token", "forged"),
        ("x_weave_caller", "forged"),
        ("authorization", "Bearer forged"),
        ("a2a-extensions", "urn:forged"),
    ];
    for has_egress in [false, true] {
        let params = json!(SendMessage::from(say("echo", "hi")));
        assert_eq!(rig.world.member("bob").post("worker", "SendMessage", params, &forged).await.0, 200);
        let (headers, _) = rig.plain.heard().pop().unwrap();
        assert_eq!(headers.get_all("x-weave-caller").iter().collect::<Vec<_>>(), [id("bob").as_str()]);
        assert!(
            !headers.contains_key("x-weave-chain") && !format!("{headers:?}").contains("forged"),
            "{headers:?}"
        );
        assert_eq!(headers.contains_key("x-weave-token"), has_egress);
        rig.restart_with(|builder, upstream| builder.upstream(upstream.egress(([127, 0, 0, 1], 0).into())))
            .await;
    }
}

#[tokio::test]
async fn webhooks_are_screened_and_posted_by_the_sidecar_alone() {
    let (mut rig, hook) = (Rig::new().await, Hook::start().await);
    let hooked = || with_hook(say("echo", "hi").into(), hook.config("/hook"));
    rig.restart_with(|builder, upstream| builder.upstream(upstream).push(Some(Default::default()))).await;
    assert_eq!(
        rig.client("alice").send_message(hooked()).await.unwrap_err().kind(),
        ErrorKind::InvalidParams
    );
    assert!(rig.plain.heard().is_empty());

    rig.restart_with(|builder, upstream| builder.upstream(upstream).push(loopback())).await;
    let done = send(&rig.client("alice"), hooked()).await;
    assert_eq!(hook.story("/hook").await, ["WORKING", "hi", "COMPLETED"]);
    assert_eq!(hook.bodies("/hook")[0]["statusUpdate"]["taskId"], json!(done.id));
    assert_eq!(rig.plain.sends()[0].configuration.task_push_notification_config, None);
}

#[tokio::test]
async fn a_caller_over_its_limit_gets_a_429_and_others_are_served() {
    let mut rig = Rig::new().await;
    let limits = CallerLimits::new(CallerQuota::default().rate(0.001, 1));
    rig.restart_with(|builder, upstream| builder.upstream(upstream).caller_limits(limits)).await;
    let (alice, params) = (rig.world.member("alice"), json!(SendMessage::from(say("echo", "hi"))));
    for status in [200, 429] {
        assert_eq!(alice.post("worker", "SendMessage", params.clone(), &[]).await.0, status);
    }
    assert!(rig.client("alice").send_message(say("echo", "hi")).await.unwrap_err().retry_after().is_some());
    assert_eq!(rig.plain.sends().len(), 1);
    assert_done(&send(&rig.client("bob"), say("echo", "hi")).await, "hi");
}

#[tokio::test]
async fn an_open_stream_counts_against_its_callers_concurrency() {
    let mut rig = Rig::new().await;
    let limits = CallerLimits::new(CallerQuota::default().max_concurrent(1));
    rig.restart_with(|builder, upstream| builder.upstream(upstream).caller_limits(limits)).await;
    let _open = rig.counting(&rig.client("alice")).await;
    let params = json!(SendMessage::from(say("echo", "hi")));
    assert_eq!(rig.world.member("alice").post("worker", "SendMessage", params, &[]).await.0, 429);
    assert_eq!(rig.plain.sends().len(), 1);
}

#[tokio::test]
async fn declared_skills_are_the_only_ones_and_have_their_peers_level_and_default() {
    let mut rig = Rig::new().await;
    let recall =
        Skill::new("recall").peer("spiffe://*/agent/admin-*".parse().unwrap()).audit(AuditLevel::Warning);
    let echo = Skill::new("echo").as_default();
    rig.restart_with(|builder, upstream| builder.upstream(upstream.skill(recall).skill(echo))).await;
    let alice = rig.client("alice");
    for (skill, kind) in [("recall", ErrorKind::PermissionDenied), ("greet", ErrorKind::InvalidParams)] {
        assert_eq!(alice.send_message(say(skill, "hi")).await.unwrap_err().kind(), kind);
    }
    assert!(rig.plain.heard().is_empty());
    assert_done(&send(&rig.client("admin-1"), say("recall", "hi")).await, "hi;");
    assert_eq!(rig.sidecar.audit.records().pop().unwrap()["level"], "warning");

    // The upstream is told the skill that policy decided on, and no other.
    let mut unnamed = SendMessage::from(Message::user("hi"));
    unnamed.metadata.insert("skillId".into(), "recall".into());
    unnamed.metadata.insert("locale".into(), "de".into());
    send(&alice, unnamed).await;
    let sent = rig.plain.sends().pop().unwrap();
    assert_eq!(
        (sent.message.skill().unwrap(), json!(sent.metadata)),
        (Some("echo"), json!({"locale": "de"}))
    );
    assert_eq!(rig.sidecar.policy.last()["action"], "echo");
}

#[tokio::test]
async fn with_no_skill_named_or_declared_the_action_is_send_message_for_the_whole_task() {
    let rig = Rig::new().await;
    let alice = rig.client("alice");
    let done = send(&alice, Message::user("hi")).await;
    alice.get_task(done.id.clone()).await.unwrap();
    assert_eq!(rig.sidecar.policy.last()["action"], "SendMessage");
    assert_eq!(rig.plain.sends()[0].message.skill().unwrap(), None);

    let asking = send(&alice, say("greet", "hi")).await;
    for message in [say("unlisted", "hi"), say("SendMessage", "hi"), say("recall", "hi").with_task(asking.id)]
    {
        assert_eq!(alice.send_message(message).await.unwrap_err().kind(), ErrorKind::InvalidParams);
    }
    assert_eq!(rig.plain.sends().len(), 2);
}

#[tokio::test]
async fn policy_sees_each_part_that_the_upstream_could_read() {
    let rig = Rig::new().await;
    let alice = rig.client("alice");
    let asking = send(&alice, say("greet", "hi")).await;
    deny_secrets(&rig);
    let with_parts = |parts: &[Value]| {
        let mut message = Message::user("");
        message.parts =
            parts.iter().map(|part| part.as_str().map_or(part.clone().into(), Part::from)).collect();
        message
    };
    for hidden in [json!({"a": "forbidden"}), json!("forbidden")] {
        let message = with_parts(&[json!({"a": "fine"}), hidden]);
        for message in [message.clone().with_skill("echo"), message.with_task(asking.id.clone())] {
            assert_eq!(alice.send_message(message).await.unwrap_err().kind(), ErrorKind::PermissionDenied);
        }
    }
    let error = alice.send_message(with_parts(&vec![json!({}); 33])).await.unwrap_err();
    assert!(error.message().contains("over 32 data parts"), "{error}");
    assert_eq!(rig.plain.sends().len(), 1);
}

#[tokio::test]
async fn what_a_renewal_says_is_not_judged_and_so_is_not_forwarded() {
    let rig = Rig::new().await;
    let alice = rig.world.member("alice");
    let post = async |message: Message| {
        let (_, answer) = alice.post("worker", "SendMessage", json!(SendMessage::from(message)), &[]).await;
        serde_json::from_value::<weave_a2a::Task>(answer["result"]["task"].clone()).unwrap()
    };
    let asking = post(say("greet", "hi")).await;
    deny_secrets(&rig);
    let mut renewal = Message::user("forbidden").with_task(asking.id.clone());
    renewal.metadata.insert(CHAIN_EXTENSION.into(), json!({"renewal": true}));
    assert_eq!(post(renewal).await.status.state, TaskState::InputRequired);
    assert_done(&post(Message::user("Ada").with_task(asking.id)).await, "Hello, Ada");
    assert_eq!(rig.plain.sends().len(), 2);
}

#[tokio::test]
async fn no_credential_reaches_it_with_a_first_message_or_a_follow_up() {
    struct TakesPassword;

    #[weave_a2a::async_trait]
    impl Stage for TakesPassword {
        async fn admit(&self, inbound: &mut Inbound<'_>, _: &LiveDecision) -> Result<(), weave_a2a::Error> {
            inbound.take_metadata("password");
            inbound.add_metadata(weave_guard::chain::CHAIN_EXTENSION, "secret".into());
            Ok(())
        }
    }

    let mut rig = Rig::new().await;
    rig.restart_with(|builder, upstream| builder.upstream(upstream).stage(TakesPassword)).await;
    let with_credentials = |message: Message| {
        let mut send = SendMessage::from(message);
        for key in [&format!("{IRONBOOK_EXTENSION}/auth-token"), MESSAGE_SIGNING_EXTENSION, "password"] {
            send.metadata.insert(key.into(), "secret".into());
            send.message.metadata.insert(key.into(), "secret".into());
        }
        send.metadata.insert("locale".into(), "de".into());
        send
    };
    let alice = rig.client("alice");
    let asking = send(&alice, with_credentials(say("greet", "hi"))).await;
    assert_done(
        &send(&alice, with_credentials(Message::user("Ada").with_task(asking.id))).await,
        "Hello, Ada",
    );
    for sent in rig.plain.sends() {
        assert_eq!(json!(sent.metadata), json!({"locale": "de"}));
        assert!(!json!(sent).to_string().contains("secret"));
    }
}
