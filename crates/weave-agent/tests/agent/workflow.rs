//! Graphs of calls: their order, checks, retries, stops and replays.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::{Value, json};
use weave_a2a::{ListTasks, TaskState};
use weave_agent::{
    CallError, Capability, Context, Error, NoInput, Node, NodeEvent, RunningAgent, Side, Workflow,
    WorkflowError, WorkflowEvent,
};
use weave_authz::Verdict;

use crate::world::{Member, PATIENCE, World, ask, task, until};

const BRIEFLY: Duration = Duration::from_millis(10);
/// Long enough for a durable task to park.
const A_WHILE: Duration = Duration::from_secs(2);

/// `front` runs workflows whose nodes call `back`.
struct Stage {
    world: World,
    front: Member,
    back: Member,
    events: Arc<Mutex<Vec<WorkflowEvent>>>,
    runs: Arc<AtomicUsize>,
    error: Arc<Mutex<Option<WorkflowError>>>,
    agents: Mutex<Vec<RunningAgent>>,
}

fn node(name: &str, capability: &str) -> Node {
    Node::new(name, "back", capability).backoff(BRIEFLY)
}

fn echo(name: &str) -> Node {
    node(name, "echo").input(name)
}

impl Stage {
    async fn new() -> Self {
        let world = World::new();
        let (front, back) = (world.member("front"), world.member("back"));
        let (tickets, tries) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
        let extras = vec![
            Capability::new("ticket", move |_, _: NoInput| {
                std::future::ready(Ok(tickets.fetch_add(1, SeqCst)))
            }),
            Capability::new("flaky", move |_, failures: usize| {
                let is_up = tries.fetch_add(1, SeqCst) >= failures;
                async move { is_up.then_some("up").ok_or_else(|| Error::failed("secret-detail")) }
            }),
            Capability::new("decline", |_, _: NoInput| async { Err::<(), _>(Error::rejected("no")) }),
            Capability::new("chatty", |ctx: Context, notes: u32| async move {
                for _ in 0..notes {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    ctx.progress("busy").await?;
                }
                Ok("done")
            }),
        ];
        let agent = back.start(back.builder().capabilities(back.capabilities()).capabilities(extras)).await;
        let agents = Mutex::new(vec![agent]);
        Self {
            world,
            front,
            back,
            events: Arc::default(),
            runs: Arc::default(),
            error: Arc::default(),
            agents,
        }
    }

    /// Runs the workflow in a durable task that reports each event, and gives the outputs of `wanted`.
    async fn run(&self, workflow: Workflow, wanted: &'static [&'static str]) -> Result<Value, WorkflowError> {
        let (events, runs, error) = (self.events.clone(), self.runs.clone(), self.error.clone());
        let job = Capability::new("job", move |ctx: Context, _: NoInput| {
            let (workflow, events, error) = (workflow.clone(), events.clone(), error.clone());
            runs.fetch_add(1, SeqCst);
            events.lock().clear();
            async move {
                let report = |event: WorkflowEvent| {
                    let (ctx, line) = (ctx.clone(), event.to_string());
                    events.lock().push(event);
                    async move { ctx.progress(line).await.unwrap() }
                };
                let mut values = Vec::<Value>::new();
                match workflow.run_with(&ctx, report).await {
                    Ok(outputs) => {
                        values.extend(wanted.iter().map(|name| outputs.get::<Value>(name).unwrap()))
                    }
                    Err(failure) => *error.lock() = Some(failure),
                }
                Ok(json!({"values": values}))
            }
        });
        let ended = self.submit(job.durable()).await;
        assert_eq!(ended.status.state, TaskState::Completed, "{}", ended.status.text());
        self.error.lock().take().map_or_else(|| Ok(ended.output()["values"].clone()), Err)
    }

    async fn submit(&self, job: Capability) -> weave_a2a::Task {
        let agent = self.front.start(self.front.builder().capability(job)).await;
        self.agents.lock().push(agent);
        let client = self.world.member("alice").outbound().client("front").unwrap();
        task(tokio::time::timeout(PATIENCE, client.send_message(ask("job", json!({})))).await.unwrap())
    }

    fn lines(&self) -> Vec<String> {
        let events = self.events.lock();
        let is_update =
            |event: &&WorkflowEvent| matches!(event.kind, NodeEvent::Progress(_) | NodeEvent::Chunk { .. });
        events.iter().filter(|event| !is_update(event)).map(ToString::to_string).collect()
    }

    async fn children(&self, state: TaskState) -> usize {
        let client = self.front.outbound().client("back").unwrap();
        let tasks = client.list_tasks(ListTasks::default()).await.unwrap().tasks;
        tasks.iter().filter(|task| task.status.state == state).count()
    }

    fn deny_arguments(&self, refused: Value) {
        self.front.policy.set(move |input| {
            match input.action() == "echo" && input.arguments() == Some(&refused) {
                true => Verdict::denied(),
                false => Verdict::allow(),
            }
        });
    }
}

#[tokio::test]
async fn branches_run_side_by_side_and_a_join_runs_once_on_their_outputs() {
    let stage = Stage::new().await;
    let join = node("join", "echo")
        .after(["left", "right", "left"])
        .input_from(|done| Ok(done.get::<String>("left")? + &done.get::<String>("right")?));
    let workflow = Workflow::new()
        .node(join)
        .node(node("left", "gated").input(&2))
        .node(node("right", "gated").input(&1));
    let opening = async {
        until(async || stage.children(TaskState::Working).await == 2).await;
        stage.back.gate.add_permits(3);
    };
    let (outputs, ()) = tokio::join!(stage.run(workflow, &["join"]), opening);
    assert_eq!(outputs.unwrap(), json!(["1,2,1,"]));
    assert_eq!(stage.lines()[4..], ["join started", "join finished"]);
    assert_eq!(stage.children(TaskState::Completed).await, 3);

    let chunk = |event: &WorkflowEvent| match &event.kind {
        NodeEvent::Chunk { last, .. } if event.node == "left" => Some(*last),
        _ => None,
    };
    assert_eq!(stage.events.lock().iter().filter_map(chunk).collect::<Vec<_>>(), [false, true]);
}

#[tokio::test]
async fn no_more_nodes_run_at_once_than_the_concurrency() {
    let stage = Stage::new().await;
    stage.run(Workflow::new().node(echo("a")).node(echo("b")).concurrency(1), &[]).await.unwrap();
    assert_eq!(stage.lines(), ["a started", "a finished", "b started", "b finished"]);
}

#[tokio::test]
async fn a_faulty_graph_is_refused_with_its_fault_before_anything_is_sent() {
    let stage = Stage::new().await;
    let sound = || Workflow::new().node(echo("a"));
    let cycle =
        sound().node(echo("b").after(["c"])).node(echo("c").after(["d"])).node(echo("d").after(["a", "c"]));
    for (workflow, fault) in [
        (sound().node(echo("a")), "two nodes named \"a\""),
        (sound().node(echo("b").after(["z"])), "\"b\" comes after \"z\", which does not exist"),
        (sound().node(echo("b").after(["b"])), "cycle: b after b"),
        (cycle, "cycle: c after d after c"),
        ((0..256).fold(sound(), |all, n| all.node(echo(&n.to_string()))), "at most 256 nodes"),
        (sound().concurrency(0), "from 1 to 64"),
        (sound().node(echo("b").retries(11)), "at most 10 retries"),
        (sound().node(Node::new("b", "not a name", "echo")), "\"b\" may not start"),
    ] {
        let error = stage.run(workflow, &[]).await.unwrap_err().to_string();
        assert!(error.contains(fault), "{error}");
    }
    assert!(stage.back.policy.asked().is_empty());
}

#[tokio::test]
async fn policy_judges_every_node_first_and_an_unknown_input_as_null_or_by_its_stand_in() {
    let stage = Stage::new().await;
    stage.deny_arguments(Value::Null);
    let last = node("b", "echo").after(["a"]).input_from(|done| done.get::<String>("a"));
    let error = stage.run(Workflow::new().node(echo("a")).node(last.clone()), &[]).await.unwrap_err();
    assert!(
        matches!(error, WorkflowError::Refused { node, source: CallError::Denied { .. }, .. } if node == "b")
    );
    assert!(stage.back.policy.asked().is_empty());

    let workflow = Workflow::new().node(echo("a")).node(last.input("stand-in"));
    assert_eq!(stage.run(workflow, &["b"]).await.unwrap(), json!(["a"]));
}

#[tokio::test]
async fn policy_is_asked_again_with_the_real_input() {
    let stage = Stage::new().await;
    stage.deny_arguments(json!("a!"));
    let last =
        node("b", "echo").after(["a"]).input_from(|done| Ok(done.get::<String>("a")? + "!")).retries(3);
    let error = stage.run(Workflow::new().node(echo("a")).node(last), &[]).await.unwrap_err();
    let WorkflowError::Failed { attempts: 1, source: CallError::Denied { side: Side::Caller, .. }, .. } =
        error
    else {
        panic!("{error:?}")
    };
    assert_eq!(stage.children(TaskState::Completed).await, 1);
}

#[tokio::test]
async fn a_node_reads_only_the_outputs_of_those_that_it_comes_after() {
    let stage = Stage::new().await;
    let last = node("c", "echo").after(["b"]).input_from(|done| done.get::<String>("a"));
    let workflow = Workflow::new().node(echo("a")).node(echo("b").after(["a"])).node(last);
    assert!(matches!(stage.run(workflow, &[]).await, Err(WorkflowError::Input { node, .. }) if node == "c"));
}

#[tokio::test]
async fn a_failed_task_is_retried_with_growing_pauses_and_a_refusal_never() {
    let stage = Stage::new().await;
    let outputs = stage.run(Workflow::new().node(node("a", "flaky").input(&2).retries(2)), &["a"]).await;
    assert_eq!(outputs.unwrap(), json!(["up"]));
    assert_eq!(stage.lines(), ["a started", "a retries in 10ms", "a retries in 20ms", "a finished"]);

    for refused in [node("a", "admin"), node("a", "add").input("no terms"), node("a", "decline")] {
        let error = stage.run(Workflow::new().node(refused.retries(2)), &[]).await.unwrap_err();
        assert!(matches!(error, WorkflowError::Failed { attempts: 1, .. }), "{error:?}");
    }
}

#[tokio::test]
async fn a_failed_node_cancels_its_siblings_and_its_name_reaches_the_caller() {
    let stage = Stage::new().await;
    let workflow = Workflow::new()
        .node(node("slow", "gated").input(&1))
        .node(node("bad", "flaky").input(&9).retries(1))
        .node(echo("later").after(["slow"]));
    let job = Capability::new("job", move |ctx: Context, _: NoInput| {
        let workflow = workflow.clone();
        async move { workflow.run(&ctx).await?.get::<String>("later") }
    });
    let reason = stage.submit(job).await.status.text();
    assert!(reason.starts_with("workflow node \"bad\" failed at attempt 2"), "{reason}");
    assert!(!reason.contains("secret-detail"));
    assert_eq!(stage.children(TaskState::Canceled).await, 1);
    assert_eq!(stage.children(TaskState::Completed).await, 0);
}

#[tokio::test]
async fn a_silent_task_is_canceled_and_one_that_reports_may_outlast_the_limit() {
    let stage = Stage::new().await;
    let silent = node("a", "gated").input(&1).inactivity_timeout(Duration::from_millis(100)).retries(1);
    let error = stage.run(Workflow::new().node(silent), &[]).await.unwrap_err();
    assert!(matches!(error, WorkflowError::Failed { attempts: 2, source: CallError::Inactive(_), .. }));
    assert_eq!(stage.children(TaskState::Canceled).await, 2);

    // Halfway the stream is taken away, and the rest is heard by asking for the task.
    let chatty = node("a", "chatty").input(&50).inactivity_timeout(Duration::from_secs(2));
    let notes =
        || stage.events.lock().iter().filter(|event| matches!(event.kind, NodeEvent::Progress(_))).count();
    let revoking = async {
        until(async || notes() >= 25).await;
        stage.front.policy.set(|input| match input.operation() {
            "SendStreamingMessage" => Verdict::denied(),
            _ => Verdict::allow(),
        });
    };
    let (outputs, ()) = tokio::join!(stage.run(Workflow::new().node(chatty), &["a"]), revoking);
    assert_eq!(outputs.unwrap(), json!(["done"]));
    assert!(stage.front.policy.asked().iter().any(|input| input["operation"] == "GetTask"));
}

#[tokio::test]
async fn after_parking_a_run_resumes_and_equal_nodes_keep_their_own_results() {
    let stage = Stage::new().await;
    let seen = Arc::new(Mutex::new(Vec::new()));
    let noted = seen.clone();
    let flaky =
        node("flaky", "flaky").after(["x", "y"]).retries(1).backoff(A_WHILE).input_from(move |done| {
            noted.lock().push([done.get::<u32>("x")?, done.get("y")?]);
            Ok(1)
        });
    let workflow = Workflow::new().node(node("x", "ticket")).node(node("y", "ticket")).node(flaky);
    // What has finished is not judged again.
    let revoking = async {
        until(async || !seen.lock().is_empty()).await;
        stage.front.policy.set(|input| match input.action() {
            "ticket" => Verdict::denied(),
            _ => Verdict::allow(),
        });
    };
    let (outputs, ()) = tokio::join!(stage.run(workflow, &["flaky"]), revoking);
    assert_eq!(outputs.unwrap(), json!(["up"]));
    assert_eq!(stage.runs.load(SeqCst), 2);
    let seen = seen.lock().clone();
    assert_eq!(seen[0], seen[1]);
    assert_ne!(seen[0][0], seen[0][1]);
    assert_eq!((stage.children(TaskState::Completed).await, stage.children(TaskState::Failed).await), (3, 1));
}

#[tokio::test]
async fn a_failure_that_stopped_a_call_and_a_pause_replays_as_it_happened() {
    let stage = Stage::new().await;
    let workflow = Workflow::new()
        .node(node("slow", "gated").input(&1))
        .node(node("pausing", "flaky").input(&9).retries(1).backoff(PATIENCE * 2))
        .node(node("delay", "chatty").input(&3))
        .node(node("bad", "decline").after(["delay"]));
    let errors = Arc::new(Mutex::new(Vec::new()));
    let noted = errors.clone();
    let job = Capability::new("job", move |ctx: Context, _: NoInput| {
        let (workflow, noted) = (workflow.clone(), noted.clone());
        async move {
            let error = workflow.run(&ctx).await.unwrap_err();
            noted.lock().push(error.to_string());
            ctx.sleep(A_WHILE).await
        }
    });
    let ended = stage.submit(job.durable()).await;
    assert_eq!(ended.status.state, TaskState::Completed, "{}", ended.status.text());
    assert_eq!(*errors.lock(), ["workflow node \"bad\" failed at attempt 1"; 2]);
    assert_eq!(stage.children(TaskState::Canceled).await, 1);
}

#[tokio::test]
async fn forwarded_progress_does_not_take_the_place_of_later_reports_in_a_replay() {
    let stage = Stage::new().await;
    let job = Capability::new("job", |ctx: Context, _: NoInput| async move {
        let workflow = Workflow::new().node(node("talk", "chatty").input(&3));
        workflow.run_with(&ctx, async |event| ctx.progress(event.to_string()).await.unwrap()).await?;
        ctx.sleep(A_WHILE).await?;
        ctx.progress("awake").await
    });
    let ended = stage.submit(job.durable()).await;
    let said = Vec::from_iter(ended.history.iter().map(|message| message.text()));
    assert_eq!(said.iter().filter(|text| *text == "awake").count(), 1, "{said:?}");
}
