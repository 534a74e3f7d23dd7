//! Calls that outlive the task that made them, and the later tasks that follow them.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use parking_lot::Mutex;
use serde_json::{Value, json};
use weave_a2a::{
    Call, Error, Handler, Message, Reply, Request, Response, Task, TaskId,
    TaskState::{self, AuthRequired, Canceled, Completed, Failed, Working},
    TaskStatus, async_trait,
};
use weave_agent::{CHAIN_EXTENSION, CallError, Capability, Context, awaits_renewal};
use weave_client::children::Children;
use weave_guard::chain::about_renewal;
use weave_tasks::{Limits, awaits_person};

use super::{
    foreign::serve_declaring,
    line::{Line, Link},
};
use crate::world::{PATIENCE, ask, id, task, until};

/// Does to a task at `target` what its input says. An error is its output.
fn clerk(target: &'static str) -> Capability {
    Capability::new("job", move |ctx: Context, (verb, input): (String, Value)| async move {
        let follow = || ctx.follow(target, input.as_str().unwrap());
        let call = || ctx.call::<_, Value>(target, input[0].as_str().unwrap(), &input[1]);
        let outcome: Result<Value, CallError> = match &*verb {
            "output" => follow().output().await,
            "glance" => follow().output().timeout(Duration::from_millis(100)).await,
            "get" => follow().get().await.map(|task| json!(task.status.state)),
            "cancel" => follow().cancel().await.map(|task| json!(task.status.state)),
            "call" => call().await,
            "narrowly" => call().only(["echo"]).depth(2).budget(7).detach().await.map(|it| json!(it.task_id)),
            _ => call().detach().await.map(|detached| json!(detached.task_id)),
        };
        if verb == "detach and stay" {
            ctx.ask("And now?").await?;
        }
        Ok(outcome.unwrap_or_else(|error| json!({"error": error.to_string()})))
    })
}

async fn run(line: &Line, verb: &str, input: Value) -> Value {
    line.ended(&line.submit(verb, input).await).await.output()
}

fn refund() -> Value {
    json!(["deploy", {"order": "A-17"}])
}

#[tokio::test]
async fn a_later_task_of_the_same_owner_follows_it_under_the_same_policy_input() {
    for job in [|| clerk("back").durable(), || clerk("back")] {
        let line = Line::new().await;
        let front = line.start_with(PATIENCE, job()).await;
        let child = run(&line, "detach", refund()).await;
        line.child_is(AuthRequired).await;
        drop(front);

        let _front = line.start_with(PATIENCE, job()).await;
        assert_eq!(run(&line, "get", child.clone()).await, json!(AuthRequired));
        assert!(run(&line, "glance", child.clone()).await["error"].is_string());
        let waits = async |follower: &TaskId| {
            let alice = line.alice();
            until(async || awaits_person(&alice.get_task(follower.clone()).await.unwrap().status)).await;
        };
        let impatient = line.submit("output", child.clone()).await;
        waits(&impatient).await;
        line.alice().cancel_task(impatient).await.unwrap();

        let follower = line.submit("output", child).await;
        waits(&follower).await;
        line.approve().await;
        assert_eq!(line.ended(&follower).await.output(), true);
        for input in line.front.policy.asked().iter().filter(|input| input["direction"] == "outbound") {
            assert_ne!(input["operation"], "CancelTask");
            let seen = json!([input["action"], input["arguments"], input["chain"]]);
            assert_eq!(seen, json!(["deploy", {"order": "A-17"}, [id("alice")]]));
        }
    }
}

#[tokio::test]
async fn a_replay_gets_the_same_task_and_only_a_follower_cancels_it() {
    let line = Line::new().await;
    let front = line.start_with(PATIENCE, clerk("back").durable()).await;
    let alice = line.alice();
    let stay = async || task(alice.send_message(ask("job", json!(["detach and stay", refund()]))).await).id;
    let (canceled, replayed) = (stay().await, stay().await);
    alice.cancel_task(canceled).await.unwrap();
    drop(front);

    let _front = line.start_with(PATIENCE, clerk("back").durable()).await;
    let child = task(line.alice().send_message(Message::user("go on").with_task(replayed)).await).output();
    until(async || line.children().await == [AuthRequired; 2]).await;
    for _ in 0..2 {
        assert_eq!(run(&line, "cancel", child.clone()).await, json!(Canceled));
    }
    assert_eq!(line.children().await, [Canceled, AuthRequired]);
}

#[tokio::test]
async fn to_another_owner_it_looks_like_none_and_a_follower_needs_its_capability() {
    let line = Line::new().await;
    let _front = line.start_with(PATIENCE, clerk("back")).await;
    let child = run(&line, "detach", refund()).await;
    line.child_is(AuthRequired).await;
    let relay = line.world.member("relay");
    let pass = Capability::new("pass", |ctx: Context, input: Value| async move {
        Ok(ctx.call::<_, Value>("front", "job", &input).await?)
    });
    let _relay = relay.start(relay.builder().capability(pass)).await;
    let [alice, bob] = ["alice", "bob"].map(|name| line.world.member(name).outbound());
    let none = run(&line, "get", json!("no-such-task")).await;
    assert_eq!(none, json!({"error": "task not found"}));

    for input in ["get", "output", "cancel"].map(|verb| json!([verb, child])) {
        assert_eq!(bob.call::<_, Value>("front", "job", &input).await.unwrap(), none);
        assert_eq!(alice.call::<_, Value>("relay", "pass", &input).await.unwrap(), none);
        let narrow = alice.call::<_, Value>("front", "job", &input).only(["echo"]).await.unwrap();
        assert!(narrow.to_string().contains("does not allow this capability"), "{narrow}");
    }
    let operations: Vec<_> =
        line.back.policy.asked().iter().map(|input| input["operation"].clone()).collect();
    assert!(!operations.contains(&json!("GetTask")) && !operations.contains(&json!("CancelTask")));
}

#[tokio::test]
async fn a_crash_before_its_id_is_saved_neither_starts_it_twice_nor_leaves_it_behind() {
    for is_durable in [true, false] {
        let job = || if is_durable { clerk("back").durable() } else { clerk("back") };
        let line = Line::new().await;
        let front = line.start_with(PATIENCE, job()).await;
        run(&line, "call", json!(["echo", "connect"])).await;
        line.link.send_replace(Link::OneWay);
        let parent = line.submit("detach", refund()).await;
        line.child_is(AuthRequired).await;
        drop(front);

        line.link.send_replace(Link::Up);
        let _front = line.start_with(PATIENCE, job()).await;
        let parent = line.ended(&parent).await;
        if is_durable {
            assert_eq!(run(&line, "get", parent.output()).await, json!(AuthRequired));
        }
        let left = if is_durable { AuthRequired } else { Canceled };
        until(async || line.children().await == [left, Completed]).await;
    }
}

#[tokio::test]
async fn a_follower_renews_a_chain_that_has_expired() {
    let line = Line::new().await;
    let _front = line.start_with(PATIENCE, clerk("late")).await;
    let late = line.world.member("late");
    let gate = late.gate.clone();
    let onward = Capability::new("onward", move |ctx: Context, _: Value| {
        let gate = gate.clone();
        async move {
            gate.acquire().await?.forget();
            Ok(ctx.call::<_, String>("back", "echo", "paid").await?)
        }
    });
    let _late = late.start(late.builder().capability(onward)).await;
    let alice = line.world.member("alice");
    alice.provider.set(line.world.ca.credentials(&id("alice"), Duration::from_secs(6)).unwrap());
    let expiry = alice.identity.svid().unwrap().expires_at();
    let child: Value =
        alice.outbound().call("front", "job", &json!(["detach", ["onward", {}]])).await.unwrap();
    until(async || SystemTime::now() > expiry).await;

    late.gate.add_permits(1);
    let direct = line.front.outbound().client("late").unwrap();
    let child_id = TaskId::from(child.as_str().unwrap());
    until(async || awaits_renewal(&direct.get_task(child_id.clone()).await.unwrap().status)).await;
    assert_eq!(run(&line, "output", child).await, "paid");
    assert_eq!(line.back.policy.last()["chain"], json!([id("alice"), id("front")]));
}

/// Has one task, whose status the test sets, and keeps the rights in the last link of each chain.
#[derive(Default)]
struct Puppet {
    status: Mutex<TaskStatus>,
    rights: Mutex<Vec<Value>>,
}

impl Puppet {
    fn set(&self, state: TaskState, message: Option<Message>) {
        *self.status.lock() = TaskStatus::new(state, message);
    }
}

#[async_trait]
impl Handler<()> for Puppet {
    async fn handle(&self, _: Call<()>, request: Request) -> Result<Response, Error> {
        let task = |status| Task::new("t".into(), "c".into(), status);
        let Some(send) = request.as_send() else {
            return Ok(Response::Task(task(self.status.lock().clone())));
        };
        let link = send.metadata[CHAIN_EXTENSION]["links"].as_array().unwrap().last().unwrap();
        let claims = URL_SAFE_NO_PAD.decode(link.as_str().unwrap().split('.').nth(1).unwrap()).unwrap();
        self.rights.lock().push(serde_json::from_slice::<Value>(&claims).unwrap()["rights"].take());
        Ok(Response::Reply(Reply::Task(task(TaskStatus::new(Working, None)))))
    }
}

async fn with_puppet() -> (Line, Arc<Puppet>, impl Sized) {
    let (line, puppet) = (Line::new().await, Arc::<Puppet>::default());
    let member = line.world.member("puppet");
    let serving = serve_declaring(&line.world, &member, false, &[CHAIN_EXTENSION], puppet.clone()).await;
    let front = line.start_with(PATIENCE, clerk("puppet").durable()).await;
    (line, puppet, (serving, front))
}

#[tokio::test]
async fn it_gets_its_calls_rights_with_no_deadline_and_a_renewal_gives_no_more() {
    let (line, puppet, _running) = with_puppet().await;
    let child = run(&line, "narrowly", refund()).await;
    puppet.set(AuthRequired, Some(about_renewal(Message::agent("Renew, please."))));
    assert_eq!(run(&line, "get", child).await, json!(Working));
    let rights = json!({"depth": 2, "capabilities": ["deploy", "echo"], "budget": 7});
    assert_eq!(*puppet.rights.lock(), [rights.clone(), rights]);
}

#[tokio::test]
async fn a_task_that_failed_and_is_run_again_can_be_followed_to_its_output() {
    for verb in ["detach", "call"] {
        let (line, puppet, _running) = with_puppet().await;
        puppet.set(Failed, Some(Message::agent("The bank is away.")));
        run(&line, verb, refund()).await;
        assert!(run(&line, "output", json!("t")).await.to_string().contains("The bank is away."));
        puppet.set(Working, None);
        assert_eq!(run(&line, "get", json!("t")).await, json!(Working));
        puppet.set(Completed, Some(Message::agent("paid")));
        assert_eq!(run(&line, "output", json!("t")).await, "paid");
    }
}

#[tokio::test]
async fn a_caller_past_its_quota_of_records_detaches_no_more() {
    let mut line = Line::new().await;
    line.limits = line.limits.max_bytes_per_owner(Some(40 << 10));
    let _front = line.start_with(PATIENCE, clerk("back")).await;
    assert!(run(&line, "detach", json!(["deploy", {"notes": "x".repeat(11 << 10)}])).await.is_string());
    assert!(run(&line, "detach", refund()).await.to_string().contains("quota of 10240 bytes"));
    assert_eq!(line.children().await.len(), 1);
}

#[tokio::test]
async fn erasing_a_task_removes_its_calls_records_and_no_others() {
    let line = Line::new().await;
    let _front = line.start_with(PATIENCE, clerk("back").durable()).await;
    let kept = run(&line, "detach", refund()).await;
    let before = line.records().await;
    let (alice, input) = (line.world.member("alice").outbound(), json!(["detach", ["deploy", "a secret"]]));
    let child: Value = alice.call("front", "job", &input).budget(100).await.unwrap();
    let stored = format!("{:?}", line.records().await);
    assert!(stored.contains("a secret") && stored.contains("budget/"), "{stored}");

    let latest = line.alice().list_tasks(Default::default()).await.unwrap().tasks.remove(0);
    let children = Children::new(line.records.clone(), &id("front"), &Limits::default());
    children.erase(&[line.origin(&latest.id).await]).await.unwrap();
    assert_eq!(line.records().await, before);
    assert_eq!(run(&line, "get", child).await, json!({"error": "task not found"}));
    assert!(run(&line, "get", kept).await.is_string());
}
