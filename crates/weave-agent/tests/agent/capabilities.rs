use std::time::Duration;

use serde_json::{Value, json};
use weave_a2a::{Content, ErrorKind, ListTasks, Message, Part, Reply, TaskState, WEAVE_EXTENSION};
use weave_agent::{Capability, Error, NoInput, StartError};

use crate::world::{World, ask, id, task};

fn named(name: &str) -> Capability {
    Capability::new(name, |_, _: NoInput| async { Ok(()) })
}

#[tokio::test]
async fn input_that_does_not_fit_names_its_field_and_makes_no_task() {
    let world = World::new();
    let _agent = world.member("worker").serve().await;
    let client = world.member("alice").outbound().client("worker").unwrap();

    for (capability, input, field) in [
        ("add", json!({"a": 1}), "input.b"),
        ("add", json!({"a": "one", "b": 2}), "input.a"),
        ("add", json!({"a": 1.5, "b": 2}), "input.a"),
        ("add", json!({"a": 1, "b": u64::MAX}), "input.b"),
        ("add", json!({"a": 1, "b": 9_007_199_254_740_994.0}), "input.b"),
        ("add", json!([1, 2]), "input"),
        ("add", json!("1 + 2"), "input.a"),
        ("echo", json!({"text": "hi"}), "input"),
        ("subtract", json!({}), "message.metadata.skillId"),
    ] {
        let error = client.send_message(ask(capability, input.clone())).await.unwrap_err();
        assert_eq!((error.kind(), error.field()), (ErrorKind::InvalidParams, Some(field)), "{input}");
    }
    assert_eq!(client.list_tasks(ListTasks::default()).await.unwrap().total_size, 0);
}

#[tokio::test]
async fn integers_keep_all_64_bits_and_whole_doubles_count_as_integers() {
    let world = World::new();
    let _agent = world.member("worker").serve().await;
    let outbound = world.member("alice").outbound();

    let add = async |input| outbound.call::<Value, Value>("worker", "add", &input).await.unwrap();
    assert_eq!(add(json!({"a": i64::MAX - 1, "b": 1})).await, json!({"sum": i64::MAX}));
    assert_eq!(add(json!({"a": 2.0, "b": 3.0})).await, json!({"sum": 5}));
}

#[tokio::test]
async fn a_follow_up_cannot_name_another_capability() {
    let world = World::new();
    let _agent = world.member("worker").serve().await;
    let alice = world.member("alice");
    let waiting =
        task(alice.outbound().client("worker").unwrap().send_message(ask("greet", json!({}))).await);
    assert_eq!(
        (waiting.status.state, waiting.status.text().as_str()),
        (TaskState::InputRequired, "Who are you?")
    );

    let (client, answer) =
        (alice.outbound().client("worker").unwrap(), Message::user("Ada").with_task(waiting.id));
    let error = client.send_message(answer.clone().with_skill("echo")).await.unwrap_err();
    assert_eq!(error.field(), Some("message.metadata.skillId"));
    assert_eq!(task(client.send_message(answer).await).output(), "Hello, Ada");
}

#[tokio::test]
async fn an_error_or_a_panic_fails_its_task_alone_and_keeps_its_text() {
    let world = World::new();
    let _agent = world.member("worker").serve().await;
    let client = world.member("alice").outbound().client("worker").unwrap();
    let bystander = task(client.send_message(ask("greet", json!({}))).await);

    for panics in [false, true] {
        let failed = task(client.send_message(ask("fail", json!(panics))).await);
        assert_eq!(
            (failed.status.state, failed.status.text().as_str()),
            (TaskState::Failed, "internal error")
        );
        assert!(!json!(failed).to_string().contains("secret-detail"));
    }
    assert_eq!(
        task(client.send_message(Message::user("Ada").with_task(bystander.id)).await).output(),
        "Hello, Ada"
    );
}

#[tokio::test]
async fn a_capability_can_reject_time_out_or_answer_directly() {
    let world = World::new();
    let worker = world.member("worker");
    let builder = (worker.builder())
        .capability(Capability::new("picky", |_, _: NoInput| async {
            Err::<(), _>(Error::rejected("not today"))
        }))
        .capability(
            Capability::new("slow", |_, _: NoInput| std::future::pending::<Result<(), Error>>())
                .timeout(Duration::from_millis(10)),
        )
        .capability(named("quick").direct_reply(|_| Some(Message::agent("at once"))));
    let _agent = worker.start(builder).await;
    let client = world.member("alice").outbound().client("worker").unwrap();

    let rejected = task(client.send_message(ask("picky", json!({}))).await).status;
    assert_eq!((rejected.state, rejected.text().as_str()), (TaskState::Rejected, "not today"));
    assert_eq!(
        task(client.send_message(ask("slow", json!({}))).await).status.text(),
        "the task did not end by its deadline"
    );
    assert!(
        matches!(client.send_message(ask("quick", json!({}))).await, Ok(Reply::Message(reply)) if reply.text() == "at once")
    );
    assert_eq!(
        client.send_message(Message::user("hi")).await.unwrap_err().field(),
        Some("message.metadata.skillId")
    );
}

#[tokio::test]
async fn an_agent_with_a_doubtful_capability_does_not_start() {
    let worker = World::new().member("worker");
    let start = async |capabilities: Vec<Capability>| {
        worker.builder().capabilities(capabilities).start().await.unwrap_err()
    };

    assert!(
        matches!(start(vec![named("a"), named("a")]).await, StartError::DuplicateCapability(name) if name == "a")
    );
    for capabilities in [
        vec![named("a").peer("example.org/*")],
        vec![named("ListTasks")],
        vec![named("")],
        vec![named("a").as_default(), named("b").as_default()],
    ] {
        assert!(matches!(start(capabilities).await, StartError::InvalidCapability { .. }));
    }
}

#[tokio::test]
async fn the_card_gives_the_id_the_schemas_and_the_public_url() {
    let world = World::new();
    let worker = world.member("worker");
    let builder =
        worker.builder().capabilities(worker.capabilities()).public_url("https://worker.internal:8443/");
    let _agent = worker.start(builder).await;
    let outbound = world.member("alice").outbound();

    let card = outbound.client("worker").unwrap().card().await.unwrap();
    assert_eq!(card.supported_interfaces[0].url, "https://worker.internal:8443/");
    let extension = card.extension(WEAVE_EXTENSION).unwrap();
    assert!(!extension.required);
    assert_eq!(extension.params["spiffeId"], id("worker").as_str());
    assert_eq!(extension.params["skills"]["add"]["inputSchema"]["required"], json!(["a", "b"]));
    // The card's host is not dialled: the address comes from the resolver alone.
    assert_eq!(outbound.call::<_, String>("worker", "echo", "hi").await.unwrap(), "hi");

    let with_path = worker.builder().public_url("https://gateway.internal/worker").start().await;
    assert!(matches!(with_path, Err(StartError::PublicUrl(_))));
}

#[tokio::test]
async fn a_part_that_the_capability_would_not_read_is_refused() {
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    struct Filter {
        name: Option<String>,
    }
    let filter = |name| Capability::new(name, |_, filter: Filter| async { Ok(filter.name) });
    let world = World::new();
    let worker = world.member("worker");
    let builder = (worker.builder().capabilities(worker.capabilities()))
        .capability(filter("purge"))
        .capability(filter("annotate").input_modes(["application/json", "text/plain"]))
        .capability(Capability::new("tally", |_, _: std::collections::BTreeMap<String, u8>| async { Ok(()) }))
        .capability(Capability::new("unit", |_, (): ()| async { Ok(()) }));
    let _agent = worker.start(builder).await;
    let client = world.member("alice").outbound().client("worker").unwrap();

    for (capability, parts, unread) in [
        ("purge", json!([{"text": "only the old ones"}]), Some(0)),
        ("purge", json!([{"text": "{\"name\": \"old\"}"}]), Some(0)),
        ("purge", json!([{"data": {}}, {"text": "only the old ones"}]), Some(1)),
        ("purge", json!([{"data": {}}, {"data": {"name": "old"}}]), Some(1)),
        ("tally", json!([{"text": "one each"}]), Some(0)),
        ("echo", json!([{"data": {"a": 1}}, {"text": "hi"}]), Some(0)),
        ("greet", json!([{"text": "hi"}, {"data": {"a": 1}}]), Some(0)),
        ("unit", json!([{"data": {"a": 1}}]), Some(0)),
        ("annotate", json!([{"data": {}}, {"data": {"name": "old"}}]), Some(1)),
        // Nothing is lost with these.
        ("purge", json!([{"text": " "}, {"data": {"name": "old"}}, {"data": {}}]), None),
        ("echo", json!([{"text": "one"}, {"text": "two"}]), None),
        ("whoami", json!([{"text": "who am I?"}]), None),
        ("annotate", json!([{"data": {}}, {"text": "a note"}]), None),
    ] {
        let mut message = Message::user("").with_skill(capability);
        message.parts = serde_json::from_value(parts.clone()).unwrap();
        let refusal = client.send_message(message).await.err();
        assert_eq!(
            refusal.map(|error| (error.kind(), error.field().unwrap().to_owned())),
            unread.map(|index| (ErrorKind::InvalidParams, format!("message.parts[{index}]"))),
            "{capability} {parts}"
        );
    }
}

#[tokio::test]
async fn a_file_passes_only_if_the_capability_declares_its_type() {
    let world = World::new();
    let worker = world.member("worker");
    let builder = worker
        .builder()
        .capabilities(worker.capabilities())
        .capability(named("look").input_modes(["image/*"]));
    let _agent = worker.start(builder).await;
    let client = world.member("alice").outbound().client("worker").unwrap();

    for (capability, media_type, passes) in [
        ("look", "IMAGE/png; a=b", true),
        ("look", "audio/ogg", false),
        ("look", "", false),
        ("echo", "image/png", false),
        // These would fit the media type that the input implies, but nothing reads them.
        ("echo", "text/plain", false),
        ("whoami", "application/json", false),
        ("greet", "image/png", false),
    ] {
        let file = Part::new(Content::Raw("bytes".into())).with_file("a", media_type);
        let refusal = client.send_message(Message::user(file).with_skill(capability)).await.err();
        assert_eq!(
            refusal.map(|error| error.kind()),
            (!passes).then_some(ErrorKind::ContentTypeNotSupported)
        );
    }
    assert_eq!(client.list_tasks(ListTasks::default()).await.unwrap().total_size, 1);
}

#[tokio::test]
async fn a_0_3_client_that_reads_only_events_gets_its_error_as_one() {
    use http_body_util::BodyExt;

    let world = World::new();
    let _agent = world.member("worker").serve().await;
    let body = json!({"jsonrpc": "2.0", "id": 1, "method": "tasks/resubscribe", "params": {"id": "none"}});
    let request = http::Request::post("/")
        .header("content-type", "application/json")
        .header("accept", "text/event-stream");
    let request = request.body(body.to_string().into()).unwrap();
    let answer = world
        .member("alice")
        .transport()
        .send(&id("worker"), request, weave_transport::Repeat::Safe)
        .await
        .unwrap();

    assert_eq!(answer.headers()["content-type"], "text/event-stream");
    let events = answer.into_body().collect().await.unwrap().to_bytes();
    let event: Value = serde_json::from_slice(events.strip_prefix(b"data:").unwrap()).unwrap();
    assert_eq!(event["error"]["code"], -32001);
}
