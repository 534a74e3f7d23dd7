//! The chain: what it proves, what breaks it, and how it is renewed.

use std::time::{Duration, UNIX_EPOCH};

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use serde_json::{Value, json};
use weave_a2a::{ListTasks, Message, Task, TaskState, Timestamp};
use weave_agent::{CHAIN_EXTENSION, CallError, Capability, Context, NoInput, RunningAgent, awaits_renewal};
use weave_authz::{Mode, Verdict};
use weave_identity::Svid;

use crate::world::{Member, World, id, until};

/// `hop` takes a route: it waits, then calls the first agent with the rest, or says who asked if none is left.
async fn serve(member: &Member) -> RunningAgent {
    let hop = Capability::new("hop", |ctx: Context, (route, wait): (Vec<String>, u64)| async move {
        let Some((next, rest)) = route.split_first() else {
            return Ok(
                json!({"caller": ctx.caller(), "chain": ctx.chain(), "attested_by": ctx.chain_attested_by()}),
            );
        };
        if rest.is_empty() {
            ctx.sleep(Duration::from_secs(wait)).await?;
        }
        Ok(ctx.call::<_, Value>(next, "hop", &(rest, wait)).timeout(Duration::from_secs(200)).await?)
    });
    let again = Capability::new("loop", |ctx: Context, _: NoInput| async move {
        Ok(ctx.call::<_, Value>(ctx.agent_id().as_str(), "loop", &()).await?)
    });
    member
        .start(
            member.builder().capabilities(member.capabilities()).capability(hop.durable()).capability(again),
        )
        .await
}

fn plain_hop(route: &[&str], wait: u64) -> Value {
    json!({"message": Message::user(json!([route, wait])).with_skill("hop")})
}

fn task_of((_, answer): (u16, Value)) -> Task {
    serde_json::from_value(answer["result"]["task"].clone()).unwrap_or_else(|_| panic!("{answer}"))
}

#[tokio::test]
async fn the_end_of_two_relays_sees_the_true_chain_and_its_policy_judges_the_origin() {
    let world = World::new();
    let [first, second, end, alice] = ["first", "second", "end", "alice"].map(|name| world.member(name));
    let _agents = (serve(&first).await, serve(&second).await, serve(&end).await);
    let seen = |attested_by: Value| json!({"caller": id("second"), "chain": [id("alice"), id("first")], "attested_by": attested_by});
    let route = (["second", "end"], 0);

    assert_eq!(alice.outbound().call::<_, Value>("first", "hop", &route).await.unwrap(), seen(Value::Null));
    assert_eq!(end.policy.last()["chain"], seen(Value::Null)["chain"]);
    let plain = task_of(alice.post("first", "SendMessage", plain_hop(&route.0, 0), &[]).await);
    assert_eq!(plain.output(), seen(json!(id("first"))));
    assert_eq!(end.policy.last()["chain_attested_by"], json!(id("first")));

    end.policy
        .set(|input| if input.chain().contains(&id("alice")) { Verdict::denied() } else { Verdict::allow() });
    let failure = alice.outbound().call::<_, Value>("first", "hop", &route).await.unwrap_err();
    let denial = end.audit.records().pop().unwrap();
    assert_eq!(denial["decision"], "deny");
    assert!(matches!(failure, CallError::Failed(_)));
    assert!(failure.to_string().contains(denial["decision_id"].as_str().unwrap()), "{failure}");
    first.outbound().call::<_, Value>("second", "hop", &(["end"], 0)).await.unwrap();
}

#[tokio::test]
async fn a_loop_a_narrowed_capability_and_a_deadline_each_stop_the_chain() {
    let world = World::new();
    let (worker, end) = (world.member("worker"), world.member("end"));
    let _agents = (serve(&worker).await, serve(&end).await);
    let alice = world.member("alice").outbound();
    let failure = |result| match result {
        Err::<Value, _>(CallError::Failed(task)) => task.status.text(),
        other => panic!("{other:?}"),
    };

    assert!(failure(alice.call("worker", "loop", &()).await).contains("depth limit"));
    assert_eq!(
        worker.policy.asked().iter().filter(|input| input["chain"].as_array().unwrap().len() > 8).count(),
        0
    );
    assert!(failure(alice.call("worker", "hop", &(["end"], 0)).depth(0).await).contains("depth limit"));
    assert!(failure(alice.call("worker", "relay", "end").only(["echo"]).await).contains("does not allow"));
    assert_eq!(end.policy.asked(), [] as [Value; 0]);
    alice.call::<_, Value>("worker", "relay", "end").only(["whoami"]).await.unwrap();

    let soon = Timestamp::now().after(Duration::from_secs(1));
    assert!(failure(alice.call("worker", "gated", &1).deadline(soon).await).contains("deadline"));
}

pub(crate) fn digest(text: &str) -> String {
    URL_SAFE_NO_PAD.encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, text.as_bytes()))
}

/// A link written from the specification alone, with `changes` laid over its claims.
pub(crate) fn link(signer: &Svid, audience: &str, before: Option<&str>, changes: Value) -> String {
    let request =
        r#"{"contextId":null,"idempotencyKey":"k","parts":[{"text":"hi"}],"skillId":"echo","taskId":null}"#;
    let mut claims = json!({
        "iss": signer.id(),
        "aud": id(audience),
        "exp": signer.expires_at().duration_since(UNIX_EPOCH).unwrap().as_secs(),
        "req": digest(request),
        "prev": before.map(digest),
        "rights": {"depth": if before.is_some() { 2 } else { 3 }, "capabilities": ["echo"], "budget": 10},
    });
    let mut header = json!({"alg": signer.jws_algorithm(), "typ": "weave-chain+jwt", "x5c": [STANDARD.encode(&signer.chain()[0])]});
    for (path, value) in changes.as_object().into_iter().flatten() {
        match path.split_once('.') {
            Some(("header", name)) => header[name] = value.clone(),
            Some((_, right)) => claims["rights"][right] = value.clone(),
            None => claims[path] = value.clone(),
        }
    }
    let signed = [header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{signed}.{}", signer.sign_jws(signed.as_bytes()).unwrap())
}

async fn present(caller: &Member, links: &[String], text: &str, key: &str) -> (u16, Value) {
    let send = json!({"message": Message::user(text).with_skill("echo"), "metadata": {CHAIN_EXTENSION: {"links": links}}});
    caller.post("worker", "SendMessage", send, &[("idempotency-key", key)]).await
}

#[tokio::test]
async fn every_kind_of_bad_chain_is_refused_with_a_reason_and_audited_even_with_policy_off() {
    let world = World::new();
    let (mut worker, relay) = (world.member("worker"), world.member("relay"));
    worker.mode = Mode::Disabled;
    let _agent = worker.serve().await;
    let svid = |world: &World, name| world.member(name).identity.svid().unwrap();
    let (alice, ours, stranger) =
        (svid(&world, "alice"), svid(&world, "relay"), svid(&World::new(), "alice"));
    let first = link(&alice, "relay", None, json!({}));
    let after = |before: String| vec![before.clone(), link(&ours, "worker", Some(&before), json!({}))];
    let ours_with = |changes| vec![first.clone(), link(&ours, "worker", Some(&first), changes)];
    let good = after(first.clone());
    let (signed, _) = first.rsplit_once('.').unwrap();

    for (links, reason) in [
        (after(format!("{signed}.{}", ours.sign_jws(signed.as_bytes()).unwrap())), "wrong signature"),
        (after(link(&stranger, "relay", None, json!({}))), "not trusted"),
        (after(link(&ours, "relay", None, json!({"iss": id("alice")}))), "another issuer"),
        (after(link(&alice, "relay", None, json!({"header.typ": "JOSE"}))), "another type"),
        (after(link(&alice, "other", None, json!({}))), "not signed by the agent"),
        (after(link(&alice, "relay", None, json!({"exp": 1}))), "expired"),
        (after(link(&alice, "relay", None, json!({"exp": i64::MAX}))), "outlive"),
        (vec![good[1].clone(), good[0].clone()], "does not follow"),
        (good[1..].to_vec(), "does not follow"),
        (good[..1].to_vec(), "not signed by the caller"),
        (ours_with(json!({"aud": id("other")})), "another agent"),
        (ours_with(json!({"attests": id("admin")})), "only a first link"),
        (ours_with(json!({"user": {"issuer": "corp", "subject": "a"}})), "only a first link"),
        (
            vec![link(&ours, "worker", None, json!({"user": {"issuer": "corp", "subject": "a"}}))],
            "people.gateways",
        ),
        (
            vec![link(&ours, "worker", None, json!({"attests": "spiffe://people.invalid/corp/a"}))],
            "attests a person",
        ),
        (ours_with(json!({"rights.depth": 3})), "widens"),
        (ours_with(json!({"rights.budget": 11})), "widens"),
        (ours_with(json!({"rights.budget": null})), "widens"),
        (ours_with(json!({"rights.capabilities": ["echo", "admin"]})), "widens"),
        (ours_with(json!({"rights.region": "EU"})), "malformed"),
        (ours_with(json!({"rights.capabilities": []})), "does not allow"),
        (ours_with(json!({"rights.deadline": "2001-01-01T00:00:00Z"})), "deadline"),
        (ours_with(json!({"req": "x".repeat(20_000)})), "bytes"),
        (vec![first.clone(); 17], "links"),
        (vec![], "links"),
        (vec!["a.b.c".into()], "malformed"),
    ] {
        let (status, answer) = present(&relay, &links, "hi", "k").await;
        let message = answer["error"]["message"].as_str().unwrap_or_default();
        assert!(status == 403 && message.contains(reason), "{reason}: {answer}");
        assert_eq!(worker.audit.records().pop().unwrap()["reason"], message);
    }
    let tasks = async || {
        relay.outbound().client("worker").unwrap().list_tasks(ListTasks::default()).await.unwrap().total_size
    };
    assert_eq!(tasks().await, 0);

    // A good chain makes one task. Replayed, it finds that task or is refused.
    let made = task_of(present(&relay, &good, "hi", "k").await);
    assert_eq!(task_of(present(&relay, &good, "hi", "k").await).id, made.id);
    let stale = after(link(&alice, "relay", None, json!({"exp": 1})));
    assert_eq!(task_of(present(&relay, &stale, "hi", "k").await).id, made.id);
    for (caller, text, key) in
        [(&relay, "other", "k"), (&relay, "hi", "other"), (&world.member("thief"), "hi", "k")]
    {
        assert_eq!(present(caller, &good, text, key).await.0, 403);
    }
    assert_eq!(tasks().await, 1);
    assert!(!json!(made).to_string().contains(&first));

    let bobs = after(link(&svid(&world, "bob"), "relay", None, json!({})));
    assert_ne!(task_of(present(&relay, &bobs, "hi", "k").await).id, made.id, "keys are split by origin");
}

#[tokio::test]
async fn an_expired_chain_cannot_borrow_the_origin_of_a_task_that_its_key_once_spoke_to() {
    let world = World::new();
    let [worker, relay, alice] = ["worker", "relay", "alice"].map(|name| world.member(name));
    let wait = Capability::new("echo", |_, _: String| std::future::pending::<weave_agent::Result<()>>());
    let _agent = worker.start(worker.builder().capability(wait)).await;
    let [alice, ours] = [&alice, &relay].map(|member| member.identity.svid().unwrap());
    let send = async |message: Message, links: Value, key| {
        let metadata = if links.is_null() { json!({}) } else { json!({CHAIN_EXTENSION: {"links": links}}) };
        let send =
            json!({"message": message, "metadata": metadata, "configuration": {"returnImmediately": true}});
        relay.post("worker", "SendMessage", send, &[("idempotency-key", key)]).await
    };
    let hi = || Message::user("hi").with_skill("echo");

    let first = link(&alice, "relay", None, json!({}));
    let alices =
        task_of(send(hi(), json!([first, link(&ours, "worker", Some(&first), json!({}))]), "k").await);
    task_of(send(Message::user("more").with_task(alices.id), Value::Null, "mine").await);
    let (status, answer) = send(hi(), json!([link(&ours, "worker", None, json!({"exp": 1}))]), "mine").await;
    assert!(status == 403 && answer.to_string().contains("expired"), "{answer}");
}

#[tokio::test]
async fn a_follow_up_cannot_bring_another_origin_or_attest_one_that_signed() {
    let world = World::new();
    let [worker, relay, alice, bob] = ["worker", "relay", "alice", "bob"].map(|name| world.member(name));
    let wait =
        Capability::new("echo", |ctx: Context, _: String| async move { Ok(ctx.ask("?").await?.text()) });
    let _agent = worker.start(worker.builder().capability(wait)).await;
    let [alice, bob, ours] = [&alice, &bob, &relay].map(|member| member.identity.svid().unwrap());
    let signed_by = |origin: &Svid, changes: Value| {
        let first = link(origin, "relay", None, json!({}));
        vec![first.clone(), link(&ours, "worker", Some(&first), changes)]
    };
    let task = task_of(present(&relay, &signed_by(&alice, json!({})), "hi", "k").await).id;

    let request = json!({
        "contextId": null, "idempotencyKey": "next", "parts": [{"text": "on"}], "skillId": null, "taskId": task,
    });
    let req = digest(&request.to_string());
    let follow_up = async |links: Vec<String>| {
        let message = Message::user("on").with_task(task.clone());
        let send = json!({"message": message, "metadata": {CHAIN_EXTENSION: {"links": links}}});
        relay.post("worker", "SendMessage", send, &[("idempotency-key", "next")]).await
    };
    for (links, reason) in [
        (signed_by(&bob, json!({"req": req})), "not the chain that the task began with"),
        (vec![link(&ours, "worker", None, json!({"req": req, "attests": id("alice")}))], "attests an origin"),
    ] {
        let (status, answer) = follow_up(links).await;
        assert!(status == 403 && answer.to_string().contains(reason), "{answer}");
    }
    assert_eq!(task_of(follow_up(signed_by(&alice, json!({"req": req}))).await).output(), "on");
}

#[tokio::test]
async fn a_relay_cannot_multiply_a_budget_by_passing_it_on_many_times() {
    let world = World::new();
    let [worker, relay, alice] = ["worker", "relay", "alice"].map(|name| world.member(name));
    let spend =
        Capability::new("echo", |ctx: Context, _: String| async move { ctx.reserve(6).await.map(drop) });
    let _agent = worker.start(worker.builder().capability(spend)).await;
    let [alice, ours] = [&alice, &relay].map(|member| member.identity.svid().unwrap());
    let spend = async |grant: Value, key: &str| {
        let request = json!({
            "contextId": null, "idempotencyKey": key, "parts": [{"text": "hi"}], "skillId": "echo", "taskId": null,
        });
        let first = link(&alice, "relay", None, grant);
        let second = link(&ours, "worker", Some(&first), json!({"req": digest(&request.to_string())}));
        task_of(present(&relay, &[first, second], "hi", key).await).status.state
    };

    assert_eq!(spend(json!({"purse": "one"}), "a").await, TaskState::Completed);
    assert_eq!(spend(json!({"purse": "one"}), "b").await, TaskState::Failed);
    assert_eq!(spend(json!({"purse": "one", "req": "a renewal"}), "c").await, TaskState::Failed);
    assert_eq!(spend(json!({"purse": "two"}), "d").await, TaskState::Completed);
}

#[tokio::test(flavor = "multi_thread")]
async fn with_ten_second_certificates_a_relayed_task_that_waits_a_minute_still_calls_onward() {
    let world = World::new();
    let members = ["first", "second", "end", "alice"].map(|name| world.member(name));
    let rotate = || {
        for member in &members {
            member.provider.set(world.ca.credentials(member.identity.id(), Duration::from_secs(10)).unwrap());
        }
    };
    rotate();
    let [first, second, end, alice] = &members;
    let _agents = (serve(first).await, serve(second).await, serve(end).await);
    let route = ["second", "end"];

    let outbound = alice.outbound();
    let attached = outbound.call::<_, Value>("first", "hop", &(route, 61)).timeout(Duration::from_secs(200));
    let plain = async {
        let mut send = plain_hop(&route, 45);
        send["configuration"] = json!({"returnImmediately": true});
        let task = task_of(alice.post("first", "SendMessage", send, &[]).await).id;
        let get = async || outbound.client("first").unwrap().get_task(task.clone()).await.unwrap();
        tokio::time::sleep(Duration::from_secs(40)).await;
        until(async || awaits_renewal(&get().await.status)).await;
        let any = json!({"message": Message::user("still here").with_task(task.clone()), "configuration": {"returnImmediately": true}});
        alice.post("first", "SendMessage", any, &[]).await;
        until(async || get().await.status.state == TaskState::Completed).await;
        get().await.output()
    };
    let rotating = async {
        loop {
            tokio::time::sleep(Duration::from_secs(4)).await;
            rotate();
        }
    };
    let (attached, plain) = tokio::select! { both = async { tokio::join!(attached.into_future(), plain) } => both, never = rotating => never };
    assert_eq!([&attached.unwrap()["chain"], &plain["chain"]], [&json!([id("alice"), id("first")]); 2]);
    assert_eq!(plain["attested_by"], json!(id("first")));
}
