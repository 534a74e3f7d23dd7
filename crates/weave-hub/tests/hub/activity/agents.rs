//! Real agents, each with a reporter.

use std::sync::Arc;

use weave_agent::{AgentBuilder, Approval, ApprovalDecision, CallError, Capability, Context, Decision};
use weave_authz::Verdict;
use weave_hub::{CallState, DecisionOutcome, Reporter, TaskLogLine};
use weave_id::User;
use weave_tasks::SqliteStore;

use super::*;
use crate::fleet::{Party, until};

const SECRET: &str = "the-launch-code";

struct Reporting {
    party: Party,
    reporter: Reporter,
    agent: RunningAgent,
}

async fn start(fleet: &Fleet, name: &str) -> Reporting {
    start_with(fleet, name, |builder| builder).await
}

/// `echo` logs a line, `deploy` waits for approval, and `relay` calls `back` with its input's `to`.
async fn start_with(
    fleet: &Fleet,
    name: &str,
    change: impl FnOnce(AgentBuilder) -> AgentBuilder,
) -> Reporting {
    let party = fleet.party(name);
    let reporter = Reporter::new(party.hub());
    let log = reporter.clone();
    let echo = move |ctx: Context, input: Value| {
        let (task, trace) = (ctx.task_id().to_string(), ctx.trace().trace_id().to_string());
        log.log(TaskLogLine::new("info", "echoing", task, trace));
        async move { Ok(input) }
    };
    let deploy = |ctx: Context, input: Value| async move {
        let approval = Approval::of(&input).approvers("spiffe://example.org/user/operator");
        Ok(ctx.approval(approval).await?.is_approved())
    };
    let relay = |ctx: Context, input: Value| async move {
        Ok(ctx.call::<_, Value>("back", input["to"].as_str().unwrap(), &input).await?)
    };
    let builder = (party.builder())
        .capability(Capability::new("echo", echo))
        .capability(Capability::new("deploy", deploy).durable())
        .capability(Capability::new("relay", relay));
    let agent = party.start(reporter.attach(change(builder))).await;
    Reporting { party, reporter, agent }
}

async fn ask(fleet: &Fleet, agent: &str, capability: &str, to: &str) -> Result<Value, CallError> {
    let outbound = fleet.party("user/ada").outbound();
    outbound.call(agent, capability, &json!({"to": to, "code": SECRET})).await
}

impl Tower {
    async fn latest(&self) -> Option<RunTree> {
        self.operator.run(self.traces(RunQuery::default()).await.first()?).await.unwrap()
    }

    async fn awaiting(&self) -> Vec<weave_id::SpiffeId> {
        self.operator.watch(None).await.unwrap().awaiting_approval
    }
}

#[tokio::test]
async fn a_run_across_agents_is_one_tree_with_no_payload_and_no_hub_traffic() {
    let tower = Tower::open().await;
    let (front, back) = (start(&tower.fleet, "front").await, start(&tower.fleet, "back").await);
    assert_eq!(ask(&tower.fleet, "front", "relay", "echo").await.unwrap()["code"], SECRET);
    let own = HubClient::new(front.agent.outbound(), "hub").unwrap();
    own.discover(&Default::default()).await.unwrap();
    // Stopping sends the rest, so there is nothing to wait for.
    front.agent.stop().await;
    back.agent.stop().await;

    let run = tower.latest().await.unwrap();
    assert_eq!(shape(&run), [(0, "front"), (1, "front"), (2, "back")]);
    assert_eq!((run.summary.calls, run.summary.denials, &run.summary.root.caller), (2, 0, &id("user/ada")));
    for (node, capability) in run.nodes.iter().zip(["relay", "echo", "echo"]) {
        assert_eq!((node.call.state, node.call.capability.as_str()), (CallState::Completed, capability));
        assert!(node.call.ended_at.unwrap() >= node.call.started_at);
        assert_eq!(node.decisions[0].outcome, DecisionOutcome::Allowed);
    }
    assert_eq!(run.nodes[2].logs[0].message, "echoing");

    let edges = tower.operator.edges().await.unwrap().edges;
    let ends: Vec<_> = edges.into_iter().map(|edge| (edge.caller, edge.callee, edge.calls)).collect();
    assert_eq!(ends, [(id("front"), id("back"), 1), (id("user/ada"), id("front"), 1)]);
    let decisions = tower.operator.decisions(&DecisionQuery::default()).await.unwrap().decisions;
    assert!(!decisions.is_empty() && decisions.iter().all(|decision| decision.callee != id("hub")));
    for (_, value) in tower.fleet.records.scan("activity/", "", 1000).await.unwrap() {
        assert!(!String::from_utf8_lossy(&value).contains(SECRET));
    }
}

#[tokio::test]
async fn a_denial_shows_on_the_edge_in_the_run_and_with_its_reason() {
    let tower = Tower::open().await;
    let (front, back) = (start(&tower.fleet, "front").await, start(&tower.fleet, "back").await);
    back.party.policy.set(|input| match input.operation() {
        "ReportRecords" => Verdict::allow(),
        _ => Verdict::denied().with_reason("not on <b>Fridays</b>"),
    });
    ask(&tower.fleet, "front", "relay", "echo").await.unwrap_err();
    front.agent.stop().await;
    back.agent.stop().await;

    let edge = tower.edge("front", "back").await.unwrap();
    assert_eq!((edge.calls, edge.failures, edge.denials), (1, 0, 1));
    assert_eq!(tower.edge("user/ada", "front").await.unwrap().failures, 1);
    let run = tower.latest().await.unwrap();
    let states: Vec<_> = run.nodes.iter().map(|node| (node.depth, node.call.state)).collect();
    assert_eq!(states, [(0, CallState::Failed), (1, CallState::Denied), (2, CallState::Denied)]);
    let denials = DecisionQuery::default().outcome(DecisionOutcome::Denied);
    let denials = tower.operator.decisions(&denials).await.unwrap().decisions;
    assert_eq!(denials, run.nodes[2].decisions);
    assert_eq!(denials[0].reason, "not on <b>Fridays</b>");
    assert!(back.party.audit.records().iter().any(|record| record["decision_id"] == *denials[0].decision_id));
}

#[tokio::test]
async fn a_task_that_waits_for_approval_is_found_through_the_hub() {
    let tower = Tower::open().await;
    let _agents = (start(&tower.fleet, "front").await, start(&tower.fleet, "back").await);
    let approve = async {
        let mut news = tower.operator.watch(None).await.unwrap();
        while news.awaiting_approval.is_empty() {
            news = tower.operator.watch(Some(&news)).await.unwrap();
        }
        assert!(news.approvals && news.awaiting_approval == [id("back")]);
        let is_shown =
            |run: RunTree| run.summary.state == CallState::AwaitingApproval && run.nodes.len() == 3;
        until(async || tower.latest().await.is_some_and(is_shown)).await;
        assert_eq!(shape(&tower.latest().await.unwrap()), [(0, "front"), (1, "front"), (2, "back")]);

        let desk = tower.fleet.operator().outbound().approvals("back").unwrap();
        desk.decide(ApprovalDecision::approve(&desk.list("").await.unwrap().approvals[0].id)).await.unwrap();
    };
    let both = async { tokio::join!(ask(&tower.fleet, "front", "relay", "deploy"), approve) };
    assert_eq!(tokio::time::timeout(PATIENCE, both).await.unwrap().0.unwrap(), true);

    until(async || tower.awaiting().await.is_empty()).await;
    let is_done = |run: RunTree| run.nodes.iter().all(|node| node.call.state == CallState::Completed);
    until(async || tower.latest().await.is_some_and(is_done)).await;
    assert_eq!(tower.latest().await.unwrap().summary.approvals, [Decision::Approved]);
    let decisions = tower.operator.decisions(&DecisionQuery::default()).await.unwrap().decisions;
    let answers: Vec<_> = decisions.iter().filter_map(|decision| decision.answer).collect();
    assert_eq!(answers, [Decision::Approved]);
}

#[tokio::test]
async fn a_run_shows_its_person_and_who_approved() {
    let tower = Tower::open().await;
    let pay = |ctx: Context, input: Value| async move {
        Ok(ctx.approval(Approval::of(&input).approvers("group:corp/finance")).await?.is_approved())
    };
    let _back = start_with(&tower.fleet, "back", |builder| {
        let gateway = id("gateway").as_str().parse().unwrap();
        builder.gateways([gateway]).capability(Capability::new("pay", pay).durable())
    })
    .await;
    let signed_in = |subject: &str, name: &str, group: &str| {
        let user = User::new("corp", subject).unwrap().with_name(Some(name.into())).with_groups([group]);
        tower.fleet.party("gateway").outbound().for_user(user)
    };
    let asked = signed_in("1", "Sam", "support").call::<_, bool>("back", "pay", &json!({})).await;
    assert!(matches!(asked, Err(CallError::Waiting(_))), "{asked:?}");
    let desk = signed_in("2", "Fay", "finance").approvals("back").unwrap();
    desk.decide(ApprovalDecision::approve(&desk.list("").await.unwrap().approvals[0].id)).await.unwrap();

    let query = RunQuery::default().search("sam fay").state(CallState::Completed);
    until(async || tower.traces(query.clone()).await.len() == 1).await;
    let run = tower.latest().await.unwrap();
    assert_eq!(json!(run.summary.user), json!({"issuer": "corp", "subject": "1", "name": "Sam"}));
    assert_eq!(run.nodes[0].call.user.as_ref().unwrap().subject, "1");
    let answers = run.nodes[0].decisions.iter().filter(|decision| decision.answer.is_some());
    let answers: Vec<_> = answers.map(|decision| json!([decision.answer, decision.user])).collect();
    assert_eq!(answers, [json!(["approved", {"issuer": "corp", "subject": "2", "name": "Fay"}])]);
}

#[tokio::test]
async fn a_decision_that_failed_is_listed_and_is_no_denial() {
    let tower = Tower::open().await;
    let back = start(&tower.fleet, "back").await;
    back.party.policy.set(|input| match input.operation() {
        "ReportRecords" => Verdict::allow(),
        _ => Verdict::policy_error("division by zero"),
    });
    ask(&tower.fleet, "back", "echo", "").await.unwrap_err();
    back.agent.stop().await;

    assert_eq!(tower.edge("user/ada", "back").await.unwrap().denials, 0);
    assert_eq!(tower.latest().await.unwrap().summary.denials, 0);
    assert_eq!(tower.decision_ids(DecisionQuery::default().outcome(DecisionOutcome::Failed)).await.len(), 1);
}

#[tokio::test]
async fn a_waiting_task_stays_announced_while_its_agent_is_stopped() {
    let (tower, folder) = (Tower::open().await, tempfile::tempdir().unwrap());
    let store = Arc::new(SqliteStore::open(folder.path().join("back.db")).await.unwrap());
    let back = start_with(&tower.fleet, "back", |builder| builder.task_log(store.clone())).await;
    tokio::select! {
        answer = ask(&tower.fleet, "back", "deploy", "") => assert!(matches!(answer, Err(CallError::Waiting(_)))),
        () = until(async || !tower.awaiting().await.is_empty()) => {}
    }
    until(async || tower.awaiting().await == [id("back")]).await;
    back.agent.stop().await;
    assert_eq!(tower.awaiting().await, [id("back")]);

    let _back = start_with(&tower.fleet, "back", |builder| builder.task_log(store)).await;
    until(async || tower.awaiting().await == [id("back")]).await;
}

#[tokio::test]
async fn with_the_hub_down_calls_go_on_and_a_flood_of_logs_is_dropped_and_counted() {
    let Tower { fleet, hub, .. } = Tower::open().await;
    drop(hub);
    let back = start(&fleet, "back").await;
    for _ in 0..3 {
        ask(&fleet, "back", "echo", "").await.unwrap();
    }
    for _ in 0..3000 {
        back.reporter.log(TaskLogLine::new("info", "x".repeat(4000), "task", trace(1)));
    }
    let dropped = back.reporter.dropped();
    assert!((2000..3000).contains(&dropped), "{dropped}");

    let tower = Tower::with(fleet, RecordLimits::default()).await;
    until(async || tower.dropped("back").await.is_some_and(|lost| lost.at_agent == dropped)).await;
    assert_eq!(tower.edge("user/ada", "back").await.unwrap().calls, 3);
    assert_eq!(tower.traces(RunQuery::default()).await.len(), 3);
}

#[tokio::test]
async fn a_hub_that_never_answers_holds_up_neither_calls_nor_the_stop() {
    struct Frozen(Arc<tokio::sync::Notify>);

    #[weave_a2a::async_trait]
    impl weave_agent::Operations for Frozen {
        fn methods(&self) -> &'static [&'static str] {
            &["ReportRecords"]
        }

        async fn serve(&self, _: weave_agent::Asker<'_>, _: CustomRequest) -> Result<Value, Error> {
            self.0.notify_one();
            std::future::pending().await
        }
    }

    let (fleet, asked) = (Fleet::new(), Arc::new(tokio::sync::Notify::new()));
    let hub = fleet.party("hub");
    let _hub = hub.start(hub.builder().operations(Frozen(asked.clone()))).await;
    let back = start(&fleet, "back").await;
    let work = async {
        ask(&fleet, "back", "echo", "").await.unwrap();
        asked.notified().await;
        assert_eq!(ask(&fleet, "back", "echo", "").await.unwrap()["code"], SECRET);
        back.agent.stop().await;
    };
    tokio::time::timeout(PATIENCE, work).await.unwrap();
}
