//! What observers are told, and how a trace gets from agent to agent.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use weave_a2a::{Binding, TaskState, TraceContext};
use weave_agent::{
    Approval, ApprovalDecision, Capability, Context, NoInput, Observer, RunningAgent,
    observe::{CallBegan, CallEnded, Decided, RequestBegan, RequestEnded, Span, TaskEvent, TraceId},
};
use weave_tasks::MemoryStore;

use crate::{
    durable::Cable,
    world::{Member, World, ask, id, next, task, until},
};

/// Keeps each event as a line that starts with its agent's name.
#[derive(Default)]
pub(crate) struct Diary {
    events: Mutex<Vec<(String, Span)>>,
    open: Mutex<i64>,
    samples_nothing: bool,
}

impl Diary {
    /// The span of the first event with this line, once there is one.
    pub(crate) async fn span(&self, line: &str) -> Span {
        until(async || !self.spans(line).is_empty()).await;
        self.spans(line)[0]
    }

    pub(crate) fn spans(&self, line: &str) -> Vec<Span> {
        self.events.lock().iter().filter(|(said, _)| said == line).map(|(_, span)| *span).collect()
    }

    /// Each of these is the child of the one before it, and the first is `root`'s.
    pub(crate) async fn assert_descent(&self, root: &TraceContext, lines: &[&str]) {
        let mut parent = root.span_id();
        for line in lines {
            let child = || self.spans(line).into_iter().find(|span| span.trace_id == root.trace_id());
            until(async || child().is_some()).await;
            let span = child().unwrap();
            assert_eq!(span.parent_id, Some(parent), "{line}");
            parent = span.span_id;
        }
    }

    fn note(&self, agent: &weave_id::SpiffeId, what: String, span: Span) {
        let line = format!("{} {what}", agent.agent_name().unwrap());
        println!("{line}: {span:?}");
        self.events.lock().push((line, span));
    }
}

impl Observer for Diary {
    fn samples(&self, _: TraceId) -> bool {
        !self.samples_nothing
    }

    fn decided(&self, event: &Decided<'_>) {
        let verb = if event.allowed { "allowed".into() } else { format!("refused ({})", event.reason) };
        let capability = if event.is_known { event.capability } else { "?" };
        self.note(event.agent, format!("{verb} {:?} {capability}", event.direction), event.span);
    }

    fn request_began(&self, _: &RequestBegan<'_>) {
        *self.open.lock() += 1;
    }

    fn request_ended(&self, event: &RequestEnded<'_>) {
        *self.open.lock() -= 1;
        let subject = event.capability.unwrap_or(event.operation);
        self.note(event.agent, format!("served {subject}: {}", event.outcome.label()), event.span);
    }

    fn task_began(&self, event: &TaskEvent<'_>) {
        let chain: Vec<_> =
            event.chain.iter().chain([event.caller]).filter_map(|id| id.agent_name()).collect();
        self.note(event.agent, format!("began {} for {}", event.capability, chain.join(">")), event.span);
    }

    fn task_changed(&self, event: &TaskEvent<'_>) {
        let why = if event.awaits_approval { " for approval" } else { "" };
        self.note(event.agent, format!("has {} {}{why}", event.capability, event.state), event.span);
    }

    fn task_ended(&self, event: &TaskEvent<'_>) {
        self.note(event.agent, format!("ended {} {}", event.capability, event.state), event.span);
    }

    fn call_began(&self, _: &CallBegan<'_>) {
        *self.open.lock() += 1;
    }

    fn call_ended(&self, event: &CallEnded<'_>) {
        *self.open.lock() -= 1;
        let subject = event.capability.unwrap_or(event.operation);
        self.note(event.agent, format!("called {subject}: {}", event.outcome.label()), event.span);
    }
}

fn trace() -> Capability {
    Capability::new("trace", |ctx: Context, _: NoInput| async move { Ok(json!(ctx.trace())) })
}

async fn observed(member: &Member, diary: &Arc<Diary>) -> RunningAgent {
    let onward = Capability::new("onward", |ctx: Context, target: String| async move {
        Ok(ctx.call::<_, Value>(&target, "trace", &()).await?)
    });
    let builder = member.builder().capabilities(member.capabilities()).capability(trace()).capability(onward);
    member.start(builder.observer(diary.clone())).await
}

fn context(output: Value) -> TraceContext {
    serde_json::from_value(output).unwrap()
}

#[tokio::test]
async fn one_trace_runs_through_two_agents_on_every_binding() {
    let (world, diary) = (World::new(), Arc::<Diary>::default());
    let _agents = [observed(&world.member("a"), &diary).await, observed(&world.member("b"), &diary).await];
    let alice = world.member("alice").outbound();
    let bindings = [
        Binding::JsonRpc,
        Binding::Rest,
        Binding::JsonRpcV0_3,
        #[cfg(feature = "grpc")]
        Binding::Grpc,
    ];
    for binding in bindings {
        let root = TraceContext::generate().with_state("vendor=1");
        let client = alice.client_with("a", binding).unwrap().with_trace(root.clone());
        let last = context(task(client.send_message(ask("onward", json!("b"))).await).output());
        assert_eq!((last.trace_id(), last.tracestate()), (root.trace_id(), Some("vendor=1")), "{binding:?}");
        assert!(last.is_sampled());
        assert!(diary.spans("b ended trace COMPLETED").iter().any(|span| span.span_id == last.span_id()));
    }
    until(async || *diary.open.lock() == 0).await;
}

#[tokio::test]
async fn each_event_is_the_child_of_what_led_to_it() {
    let (world, diary, root) = (World::new(), Arc::<Diary>::default(), TraceContext::generate());
    let b = world.member("b");
    let _agents = [observed(&world.member("a"), &diary).await, observed(&b, &diary).await];
    let send = json!(ask("onward", json!("b")));
    world.member("alice").post("a", "SendMessage", send, &[("traceparent", &root.traceparent())]).await;

    let path =
        ["a served onward: ok", "a ended onward COMPLETED", "a called trace: ok", "b served trace: ok"];
    for (length, last) in [
        (1, "a allowed Inbound onward"),
        (1, "a began onward for alice"),
        (3, "a allowed Outbound trace"),
        (4, "b allowed Inbound trace"),
        (4, "b began trace for alice>a"),
    ] {
        diary.assert_descent(&root, &[&path[..length], &[last]].concat()).await;
    }
    let audited = b.audit.records().into_iter().find(|record| record["event_type"] == "AUTH_CHECK").unwrap();
    assert_eq!(audited["trace_id"], root.trace_id().to_string());
    assert_eq!(audited["span_id"], diary.span("b served trace: ok").await.span_id.to_string());
    assert!(!b.policy.last().to_string().contains(&root.trace_id().to_string()));
}

#[tokio::test]
async fn with_no_observer_a_good_traceparent_is_kept_and_a_bad_one_starts_a_new_trace() {
    let (world, root) = (World::new(), TraceContext::generate());
    let (worker, alice) = (world.member("worker"), world.member("alice"));
    let _agent = worker.start(worker.builder().capability(trace())).await;
    let seen = async |headers: &[(&str, &str)]| {
        let (_, answer) = alice.post("worker", "SendMessage", json!(ask("trace", json!({}))), headers).await;
        context(answer["result"]["task"]["artifacts"][0]["parts"][0]["text"].clone())
    };
    let good = root.traceparent();
    let kept = seen(&[("traceparent", &good), ("tracestate", "a=1"), ("tracestate", "b=2")]).await;
    assert_eq!((kept.trace_id(), kept.tracestate()), (root.trace_id(), Some("a=1,b=2")));
    let stateless = seen(&[("traceparent", &good), ("tracestate", "<b>")]).await;
    assert_eq!((stateless.trace_id(), stateless.tracestate()), (root.trace_id(), None));

    for parents in [vec![], vec![&good[1..]], vec![&*good, &*good], vec!["not a trace"]] {
        let headers: Vec<_> = parents
            .into_iter()
            .map(|parent| ("traceparent", parent))
            .chain([("tracestate", "a=1")])
            .collect();
        let new = seen(&headers).await;
        assert!(
            new.trace_id() != root.trace_id() && new.tracestate().is_none() && new.is_sampled(),
            "{new:?}"
        );
    }
}

#[tokio::test]
async fn an_agent_that_does_not_sample_a_trace_says_so_to_those_it_calls() {
    let (world, second) = (World::new(), Arc::<Diary>::default());
    let first = Arc::new(Diary { samples_nothing: true, ..Diary::default() });
    let _agents = [observed(&world.member("a"), &first).await, observed(&world.member("b"), &second).await];
    let last: Value = world.member("alice").outbound().call("a", "onward", "b").await.unwrap();
    assert!(!context(last).is_sampled());
    assert!(!second.span("b served trace: ok").await.is_sampled);
    assert!(!second.span("b served GetAgentCard: ok").await.is_sampled);
}

#[tokio::test]
async fn refusals_and_hang_ups_are_told_and_a_made_up_capability_is_marked() {
    let (world, diary) = (World::new(), Arc::<Diary>::default());
    let worker = world.member("worker");
    let agent = observed(&worker, &diary).await;
    let client = world.member("alice").outbound().client("worker").unwrap();

    client.send_message(ask("made-up", json!({}))).await.unwrap_err();
    diary.span("worker allowed Inbound ?").await;
    diary.span("worker served SendMessage: error").await;

    client.send_message(ask("admin", json!({}))).await.unwrap_err();
    diary.span("worker refused (the caller fits none of the capability's peer patterns) Inbound admin").await;
    diary.span("worker served admin: denied").await;

    let mut events = client.send_streaming_message(ask("gated", json!(1))).await.unwrap();
    let gated = next(&mut events).await.unwrap().unwrap().update.task_id().unwrap().clone();
    assert_eq!(*diary.open.lock(), 1);
    drop(events);
    diary.span("worker served gated: abandoned").await;
    client.cancel_task(gated).await.unwrap();
    assert_eq!(diary.spans("worker ended gated CANCELED"), diary.spans("worker began gated for alice"));

    worker.policy.deny_all();
    agent.call::<_, String>("elsewhere", "echo", "hi").await.unwrap_err();
    let call = diary.span("worker called echo: denied").await;
    assert_eq!(diary.span("worker refused (closed today) Outbound echo").await.parent_id, Some(call.span_id));
    assert_eq!(*diary.open.lock(), 0);
}

#[tokio::test]
async fn a_task_keeps_its_span_across_an_approval_and_a_restart() {
    let (world, diary) = (World::new(), Arc::<Diary>::default());
    let (worker, store) = (world.member("worker"), Arc::<MemoryStore>::default());
    let _b = observed(&world.member("b"), &diary).await;
    let start = async || {
        let deploy = Capability::new("deploy", |ctx: Context, _: NoInput| async move {
            ctx.approval(Approval::of("launch").approvers("spiffe://example.org/agent/reviewer")).await?;
            Ok(ctx.call::<_, Value>("b", "trace", &()).await?)
        });
        let builder = worker.builder().task_log(Cable::to(&store)).observer(diary.clone());
        worker.start(builder.capability(deploy.durable())).await
    };
    let (first, root) = (start().await, TraceContext::generate().with_state("vendor=1"));
    let send = json!(ask("deploy", json!({})));
    let headers = [("traceparent", &*root.traceparent()), ("tracestate", "vendor=1")];
    let (_, answer) = world.member("alice").post("worker", "SendMessage", send, &headers).await;
    let waiting: weave_a2a::Task = serde_json::from_value(answer["result"]["task"].clone()).unwrap();
    let span = diary.span("worker has deploy AUTH_REQUIRED for approval").await;
    first.stop().await;

    let _second = start().await;
    let request = waiting.status.message.as_ref().unwrap().metadata["approvalId"].as_str().unwrap();
    let desk = world.member("reviewer").outbound().approvals("worker").unwrap();
    desk.decide(ApprovalDecision::approve(request)).await.unwrap();
    for line in ["began deploy for alice", "has deploy WORKING", "ended deploy COMPLETED"] {
        diary.span(&format!("worker {line}")).await;
        assert_eq!(diary.spans(&format!("worker {line}")), [span], "{line}");
    }
    let path = ["worker served deploy: ok", "worker ended deploy COMPLETED", "worker called trace: ok"];
    diary.assert_descent(&root, &[&path[..], &["b served trace: ok"]].concat()).await;
    let decisions = diary.spans("worker allowed Inbound deploy");
    assert!(decisions.iter().any(|again| again.parent_id == Some(span.span_id)), "{decisions:?}");

    let done = world
        .member("alice")
        .outbound()
        .client(id("worker").as_str())
        .unwrap()
        .get_task(waiting.id)
        .await
        .unwrap();
    assert_eq!(
        (done.status.state, context(done.output()).tracestate()),
        (TaskState::Completed, Some("vendor=1"))
    );
}

#[tokio::test]
async fn an_observer_that_panics_harms_neither_the_call_nor_the_next_observer() {
    struct Clumsy;
    impl Observer for Clumsy {
        fn decided(&self, _: &Decided<'_>) {
            unimplemented!()
        }

        fn task_ended(&self, _: &TaskEvent<'_>) {
            unimplemented!()
        }
    }
    let (world, diary) = (World::new(), Arc::<Diary>::default());
    let worker = world.member("worker");
    let builder = worker.builder().capabilities(worker.capabilities());
    let _agent = worker.start(builder.observer(Arc::new(Clumsy)).observer(diary.clone())).await;
    let echo: String = world.member("alice").outbound().call("worker", "echo", "hi").await.unwrap();
    assert_eq!((&*echo, diary.spans("worker ended echo COMPLETED").len()), ("hi", 1));
}
