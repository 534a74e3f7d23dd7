//! Each place where A2A lets an agent put its answer.

use serde_json::{Value, json};
use weave_agent::{CallError, Capability, Context, NoInput, Node, Workflow};

use super::foreign::{Player, said, serve};
use crate::world::World;

fn task(state: &str, history: Value) -> Value {
    let status = json!({"state": format!("TASK_STATE_{state}")});
    json!({"task": {"id": "t", "contextId": "c", "status": status, "history": history}})
}

fn status(state: &str, message: Value) -> Value {
    let status = json!({"state": format!("TASK_STATE_{state}"), "message": message});
    json!({"statusUpdate": {"taskId": "t", "contextId": "c", "status": status}})
}

fn chunk(id: &str, parts: Value, append: bool) -> Value {
    let artifact = json!({"artifactId": id, "parts": parts});
    json!({"artifactUpdate": {"taskId": "t", "contextId": "c", "artifact": artifact, "append": append}})
}

fn ending(events: &[Value], last_words: Value) -> Value {
    let (first, last) = (task("WORKING", json!([])), status("COMPLETED", last_words));
    [first].into_iter().chain(events.iter().cloned()).chain([last]).collect()
}

/// What the agent does, and the value that it comes to.
pub(crate) fn cases() -> Vec<(&'static str, Value, Value)> {
    let (text, data) = (|text: &str| json!({"text": text}), |n: u8| json!({"data": {"n": n}}));
    let thought = json!({"text": "hmm", "metadata": {"adk_thought": true}});
    let bytes = json!({"raw": "AAEC", "filename": "a.bin", "mediaType": "application/octet-stream"});
    let link = json!({"url": "https://files.example/a.pdf"});
    let one = |parts| ending(&[chunk("a", parts, false)], Value::Null);
    let two = |first, id, append| {
        ending(&[chunk("a", first, false), chunk(id, json!([text("two")]), append)], Value::Null)
    };
    let asked = json!({"messageId": "q", "role": "ROLE_USER", "parts": [text("well?")]});
    let (early, late) = (said(json!([text("early")])), said(json!([text("42")])));
    vec![
        ("status text", ending(&[], late.clone()), json!("42")),
        ("status data", ending(&[], said(json!([data(1)]))), json!({"n": 1})),
        ("direct", json!([{"message": said(json!([thought, data(1), link]))}]), json!([{"n": 1}, link])),
        ("history", json!([task("COMPLETED", json!([asked, early, late]))]), json!("42")),
        ("history before the question", json!([task("COMPLETED", json!([early, asked]))]), Value::Null),
        ("last working status", ending(&[status("WORKING", late.clone())], Value::Null), json!("42")),
        ("bytes", one(json!([bytes])), bytes.clone()),
        ("link", one(json!([link])), link.clone()),
        ("two data parts", one(json!([data(1), data(2)])), json!([{"n": 1}, {"n": 2}])),
        ("text beside data", one(json!([text("a"), text("b"), data(1)])), json!(["ab", {"n": 1}])),
        ("an empty last chunk", one(json!([data(1), text("")])), json!({"n": 1})),
        ("empty text", one(json!([text("")])), json!("")),
        ("thought", one(json!([thought, text("42")])), json!("42")),
        ("two artifacts", two(json!([text("one")]), "b", false), json!(["one", "two"])),
        ("appended", two(json!([text("one")]), "a", true), json!("onetwo")),
        ("replaced", two(json!([text("one")]), "a", false), json!("two")),
        ("an artifact of thoughts", ending(&[chunk("a", json!([thought]), false)], late), json!("42")),
        (
            "words beside a file",
            ending(&[chunk("a", json!([link]), false)], said(json!([text("42")]))),
            json!([link, "42"]),
        ),
        (
            "a text file",
            one(json!([{"text": "a,b", "filename": "r.csv"}, text("Here")])),
            json!(["a,b", "Here"]),
        ),
        ("a remark", ending(&[chunk("a", json!([data(1)]), false)], early), json!({"n": 1})),
        (
            "a file in the status",
            ending(&[chunk("a", json!([data(1)]), false)], said(json!([data(1), link]))),
            json!([{"n": 1}, link]),
        ),
    ]
}

#[tokio::test]
async fn a_call_a_tasks_call_and_a_workflow_each_get_the_whole_answer() {
    let mut wrong = Vec::new();
    for streams in [true, false] {
        let world = World::new();
        let _player = serve(&world, &world.member("player"), streams, Player::default()).await;
        let call = Capability::new("call", |ctx: Context, events: Value| async move {
            Ok(json!({"got": ctx.call::<_, Value>("player", "play", &events).await?}))
        });
        let flow = Capability::new("flow", |ctx: Context, events: Value| async move {
            let workflow = Workflow::new().node(Node::new("only", "player", "play").input(&events));
            Ok(json!({"got": workflow.run(&ctx).await?.get::<Value>("only")?}))
        });
        let front = world.member("front");
        let _front = front.start(front.builder().capability(call.durable()).capability(flow)).await;
        let alice = world.member("alice").outbound();
        for (case, events, answer) in cases() {
            for (agent, capability) in [("player", "play"), ("front", "call"), ("front", "flow")] {
                let got: Value = alice.call(agent, capability, &events).await.unwrap();
                if *(if agent == "front" { &got["got"] } else { &got }) != answer {
                    wrong.push(format!("{case}, by {capability}, streaming {streams}: {got}"));
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[tokio::test]
async fn a_type_that_cannot_hold_the_answer_is_an_error() {
    let world = World::new();
    let _player = serve(&world, &world.member("player"), false, Player::default()).await;
    let alice = world.member("alice").outbound();
    for (case, events, _) in cases().into_iter().filter(|(.., answer)| !answer.is_string()) {
        let got = alice.call::<_, String>("player", "play", &events).await;
        assert!(matches!(got, Err(CallError::Output { .. })), "{case}: {got:?}");
    }
}

#[tokio::test]
async fn a_weave_agents_progress_is_not_its_answer() {
    let world = World::new();
    let quiet =
        Capability::new("quiet", |ctx: Context, _: NoInput| async move { ctx.progress("half").await });
    let call = Capability::new("call", |ctx: Context, _: NoInput| async move {
        Ok(json!({"got": ctx.call::<_, Value>("worker", "quiet", &json!({})).await?}))
    });
    let worker = world.member("worker");
    let _worker = worker.start(worker.builder().capability(quiet).capability(call)).await;
    let got: Value = world.member("alice").outbound().call("worker", "call", &json!({})).await.unwrap();
    assert_eq!(got, json!({"got": null}));
}
