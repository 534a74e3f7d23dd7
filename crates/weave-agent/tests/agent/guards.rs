mod listing;
mod undecided;

use serde_json::{Value, json};
use weave_a2a::{Content, ErrorKind, ListTasks, Message, Part, TaskId};
use weave_agent::{CallError, Roster, Side};
use weave_authz::{AgentInfo, Direction, Mode, Verdict};

use crate::world::{World, ask, id, task};

fn every_operation(task: &TaskId) -> Vec<(&'static str, Value)> {
    let follow_up = json!({"message": Message::user("more").with_task(task.clone())});
    vec![
        ("SendMessage", follow_up.clone()),
        ("SendStreamingMessage", follow_up),
        ("GetTask", json!({"id": task})),
        ("CancelTask", json!({"id": task})),
        ("SubscribeToTask", json!({"id": task})),
        ("CreateTaskPushNotificationConfig", json!({"taskId": task, "url": "https://127.0.0.1/hook"})),
        ("GetTaskPushNotificationConfig", json!({"taskId": task, "id": "a"})),
        ("ListTaskPushNotificationConfigs", json!({"taskId": task})),
        ("DeleteTaskPushNotificationConfig", json!({"taskId": task, "id": "a"})),
    ]
}

#[tokio::test]
async fn the_caller_is_who_its_certificate_says() {
    let world = World::new();
    let _agent = world.member("worker").serve().await;
    let admin = id("admin-1").to_string();
    let mut message = ask("whoami", json!({"caller_spiffe_id": admin})).message;
    message.metadata.insert("caller_spiffe_id".into(), json!(admin));
    let headers = [("x-spiffe-id", admin.as_str()), ("x-forwarded-client-cert", admin.as_str())];

    let (_, answer) =
        world.member("mallory").post("worker", "SendMessage", json!({"message": message}), &headers).await;
    assert_eq!(answer["result"]["task"]["artifacts"][0]["parts"][0]["text"], id("mallory").as_str());
}

#[tokio::test]
async fn every_operation_but_the_card_is_refused_to_a_denied_caller() {
    let world = World::new();
    let (worker, alice) = (world.member("worker"), world.member("alice"));
    let _agent = worker.serve().await;
    let client = alice.outbound().client("worker").unwrap();
    let waiting = task(client.send_message(ask("greet", json!({}))).await);
    worker.policy.deny_all();

    let fresh = json!({"message": Message::user("hi")});
    let others = [
        ("SendMessage", fresh.clone()),
        ("SendStreamingMessage", fresh),
        ("ListTasks", json!({})),
        ("GetExtendedAgentCard", json!({})),
    ];
    for (method, params) in every_operation(&waiting.id).into_iter().chain(others) {
        let (status, answer) = alice.post("worker", method, params, &[]).await;
        let audited = worker.audit.records().pop().unwrap();
        assert_eq!((status, &answer["error"]["code"]), (403, &json!(-32000)), "{method}");
        assert_eq!(answer["error"]["message"], "closed today");
        assert_eq!(answer["error"]["data"][0]["metadata"]["decisionId"], audited["decision_id"]);
        assert_eq!((&audited["operation"], &audited["decision"]), (&json!(method), &json!("deny")));
    }
    assert_eq!(alice.outbound().client("worker").unwrap().card().await.unwrap().name, "test");

    worker.policy.allow_all();
    assert_eq!(client.list_tasks(ListTasks::default()).await.unwrap().tasks, [waiting]);
}

#[tokio::test]
async fn anothers_task_looks_exactly_like_none_whatever_policy_says() {
    let world = World::new();
    let (worker, bob) = (world.member("worker"), world.member("bob"));
    let _agent = worker.serve().await;
    let alices = task(
        world
            .member("alice")
            .outbound()
            .client("worker")
            .unwrap()
            .send_message(ask("greet", json!({})))
            .await,
    );

    for allowed in [true, false] {
        worker.policy.set(move |_| if allowed { Verdict::allow() } else { Verdict::denied() });
        for ((method, theirs), (_, missing)) in
            every_operation(&alices.id).into_iter().zip(every_operation(&TaskId::generate()))
        {
            let answer = bob.post("worker", method, theirs, &[]).await;
            assert_eq!(answer.1["error"]["code"], -32001, "{method}");
            assert_eq!(answer, bob.post("worker", method, missing, &[]).await);
        }
    }
}

#[tokio::test]
async fn the_callers_own_policy_stops_a_call_before_anything_is_sent() {
    let world = World::new();
    let (worker, alice) = (world.member("worker"), world.member("alice"));
    let _agent = worker.serve().await;
    alice.policy.deny_all();

    let error = alice.outbound().call::<_, String>("worker", "echo", "hi").await.unwrap_err();
    assert!(matches!(error, CallError::Denied { side: Side::Caller, .. }), "{error:?}");
    assert_eq!(alice.audit.records()[0]["direction"], "outbound");
    assert_eq!(worker.policy.asked(), [] as [Value; 0]);
}

#[tokio::test]
async fn outbound_policy_sees_the_default_capability_and_that_of_a_known_task() {
    let world = World::new();
    let alice = world.member("alice");
    let _agent = world.member("worker").serve().await;
    let client = alice.outbound().client("worker").unwrap();

    let echoed = task(client.send_message(Message::user("hi")).await);
    assert_eq!(alice.policy.last()["action"], "echo");
    client.get_task(echoed.id).await.unwrap();
    let asked = alice.policy.last();
    assert_eq!([&asked["operation"], &asked["action"], &asked["arguments"]], ["GetTask", "echo", "hi"]);
}

#[tokio::test]
async fn only_an_allow_passes_and_no_internal_detail_leaves() {
    let world = World::new();
    let worker = world.member("worker");
    let _agent = worker.serve().await;
    let outbound = world.member("alice").outbound();

    let mut reasons = std::collections::BTreeSet::new();
    for verdict in
        [Verdict::denied(), Verdict::undefined(), Verdict::failed("secret"), Verdict::unavailable("secret")]
    {
        worker.policy.set(move |_| verdict.clone());
        let error = outbound.call::<_, String>("worker", "echo", "hi").await.unwrap_err();
        assert!(!format!("{error:?}").contains("secret"));
        reasons.insert(match error {
            CallError::Denied { side: Side::Callee, reason, .. } => reason,
            CallError::Unreachable(undecided) => undecided.message().to_owned(),
            other => panic!("{other:?}"),
        });
    }
    assert_eq!(reasons.len(), 4);
}

#[tokio::test]
async fn no_mode_skips_peer_patterns_or_ownership() {
    for mode in [Mode::Strict, Mode::Permissive, Mode::Disabled] {
        let world = World::new();
        let mut worker = world.member("worker");
        worker.mode = mode;
        let _agent = worker.serve().await;
        let alice = world.member("alice").outbound();

        let error = alice.call::<_, bool>("worker", "admin", &()).await.unwrap_err();
        assert!(matches!(error, CallError::Denied { side: Side::Callee, .. }), "{mode:?}");
        let audited = worker.audit.records().pop().unwrap();
        assert_eq!([&audited["decision"], &audited["level"]], ["deny", "warning"]);

        for fitting in ["admin-1", "root"] {
            let client = world.member(fitting).outbound().client("worker").unwrap();
            let done = task(client.send_message(ask("admin", json!({}))).await);
            assert_eq!(done.output(), true);
            let error = alice.client("worker").unwrap().get_task(done.id).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::TaskNotFound);
        }
    }
}

#[tokio::test]
async fn calls_are_refused_while_audit_cannot_be_written() {
    let world = World::new();
    let worker = world.member("worker");
    let agent = worker.serve().await;
    let outbound = world.member("alice").outbound();

    *worker.audit.broken.lock() = true;
    assert!(matches!(
        outbound.call::<_, String>("worker", "echo", "hi").await,
        Err(CallError::Unreachable(error)) if error.kind() == ErrorKind::Unavailable
    ));
    assert!(agent.health().await.components["audit"].starts_with("unhealthy"));

    *worker.audit.broken.lock() = false;
    assert_eq!(
        outbound.client("worker").unwrap().list_tasks(ListTasks::default()).await.unwrap().total_size,
        0
    );
}

#[tokio::test]
async fn policy_sees_the_capability_and_the_input_that_the_handler_gets() {
    let world = World::new();
    let worker = world.member("worker");
    let _agent = worker.serve().await;
    let client = world.member("alice").outbound().client("worker").unwrap();

    let mut both = Message::user(json!({"decoy": true}));
    both.parts.push("the text".into());
    assert_eq!(client.send_message(both).await.unwrap_err().kind(), ErrorKind::InvalidParams);
    assert_eq!([&worker.policy.last()["action"], &worker.policy.last()["arguments"]], ["echo", "the text"]);

    let waiting = task(client.send_message(ask("greet", json!({"first": 1.0}))).await);
    client.get_task(waiting.id.clone()).await.unwrap();
    assert_eq!(worker.policy.last()["action"], "greet");
    assert_eq!(worker.policy.last()["arguments"], json!({"first": 1}));

    client.send_message(Message::user("Ada").with_task(waiting.id)).await.unwrap();
    let asked = worker.policy.last();
    assert_eq!(
        [&asked["action"], &asked["arguments"], &asked["communication"]["message_preview"]],
        ["greet", "Ada", "Ada"]
    );
    assert!(!json!(worker.audit.records()).to_string().contains("Ada"));
}

#[test]
fn a_name_comes_from_the_verified_id_and_a_peer_reserves_its_own() {
    let partner = "spiffe://partner.example/agent/x".parse().unwrap();
    let roster = Roster::new(id("me"))
        .with_own(AgentInfo::new("planner").with_description("Plans."))
        .with_peer(partner, AgentInfo::new("worker"))
        .with_standing(id("triage"), vec!["delegate".into()], Some(60));
    let input =
        |caller: &str| json!(roster.input(Direction::Inbound, caller.parse().unwrap(), id("me"), "GetTask"));

    for (caller, name) in [
        ("spiffe://partner.example/agent/x", "worker"),
        ("spiffe://example.org/agent/orchestrator", "orchestrator"),
        ("spiffe://example.org/agent/worker", "spiffe://example.org/agent/worker"),
        ("spiffe://partner.example/agent/orchestrator", "spiffe://partner.example/agent/orchestrator"),
        ("spiffe://example.org/user/orchestrator", "spiffe://example.org/user/orchestrator"),
    ] {
        assert_eq!(input(caller)["source_agent"]["name"], name);
    }
    let triage = input(id("triage").as_str());
    assert_eq!([&triage["capabilities"], &triage["trust"]], [&json!(["delegate"]), &json!(60)]);
    assert_eq!([&triage["target_agent"]["name"], &triage["target_agent"]["description"]], ["me", "Plans."]);
}

#[tokio::test]
async fn a_listing_leaves_out_tasks_of_a_capability_that_is_now_denied() {
    let world = World::new();
    let worker = world.member("worker");
    let _agent = worker.serve().await;
    let client = world.member("alice").outbound().client("worker").unwrap();
    let echoed = task(client.send_message(Message::user("hi")).await);
    client.send_message(ask("add", json!({"a": 1, "b": 2}))).await.unwrap();

    worker.policy.set(|input| if input.action() == "add" { Verdict::denied() } else { Verdict::allow() });
    let listed = client.list_tasks(ListTasks::default()).await.unwrap().tasks;
    assert_eq!(listed.iter().map(|task| &task.id).collect::<Vec<_>>(), [&echoed.id]);
}

#[tokio::test]
async fn no_arrangement_of_parts_hides_a_text_from_policy_at_either_end() {
    let as_data = vec![Part::new(Content::Data(json!("secret").into()))];
    let behind_a_decoy = vec![Part::from(json!({})), Part::from("secret")];
    for (side, parts) in
        [Side::Caller, Side::Callee].into_iter().flat_map(|side| [(side, &as_data), (side, &behind_a_decoy)])
    {
        let world = World::new();
        let (worker, alice) = (world.member("worker"), world.member("alice"));
        let _agent = worker.serve().await;
        let client = alice.outbound().client("worker").unwrap();
        let waiting = task(client.send_message(ask("greet", json!({}))).await);
        let policy = if side == Side::Caller { &alice.policy } else { &worker.policy };
        policy.set(|input| match (input.arguments(), input.message_preview()) {
            (Some(arguments), Some("secret")) if arguments == "secret" => Verdict::denied(),
            _ => Verdict::allow(),
        });

        for mut message in [Message::user("").with_skill("echo"), Message::user("").with_task(waiting.id)] {
            message.parts.clone_from(parts);
            assert_eq!(client.send_message(message).await.unwrap_err().kind(), ErrorKind::PermissionDenied);
        }
    }
}

#[tokio::test]
async fn a_denied_caller_that_probes_for_capabilities_is_refused_and_audited() {
    let world = World::new();
    let worker = world.member("worker");
    let _agent = worker.serve().await;
    worker.policy.deny_all();

    let error = world.member("alice").outbound().call::<_, ()>("worker", "zzz", &()).await.unwrap_err();
    assert!(matches!(error, CallError::Denied { .. }), "{error:?}");
    assert_eq!(worker.audit.records()[0]["action"], "zzz");
}
