//! What operators see of every owner's tasks, and what they do with them.

use futures::TryStreamExt;
use weave_a2a::ErrorKind;
use weave_agent::{
    Scope,
    operator::{EraseTasks, Erasure, Payload, ProblemKind, StepState, TaskFilter},
};

use super::*;

/// Pays once the gate is open, and tells finance if it cannot.
async fn refund(ctx: Context, effects: Effects) -> Result<Value> {
    approval(&ctx).await?;
    let effects = &effects;
    let paying = ctx.step("pay", |key| async move {
        effects.note(key);
        effects
            .gate
            .try_acquire()
            .map(|_| json!("secret receipt"))
            .map_err(|_| Error::failed("the bank is away"))
    });
    let paid = paying.await;
    if paid.is_err() {
        effects.step(&ctx, "tell finance").await?;
    }
    paid
}

fn is_denied<T>(outcome: Result<T, CallError>, why: &str) -> bool {
    matches!(outcome, Err(CallError::Denied { reason, .. }) if reason.contains(why))
}

fn refusal<T>(outcome: Result<T, CallError>) -> String {
    outcome.err().unwrap().to_string()
}

fn erasure(of: Erasure) -> EraseTasks {
    EraseTasks { of, force: false }
}

#[tokio::test]
async fn only_listed_operators_whom_policy_allows_see_tasks_and_payloads_take_a_further_right() {
    let stage = Stage::new();
    let effects = stage.effects.clone();
    let job = Capability::new("job", move |ctx, _: Value| refund(ctx, effects.clone())).durable();
    let reader = "spiffe://example.org/agent/*-reader".parse().unwrap();
    let _life = stage.live_as(stage.worker.builder().capability(job).payload_readers([reader])).await;
    let id = task(stage.client().send_message(ask("job", json!({"iban": "secret"}))).await).id;
    let of = |name| stage.world.member(name).outbound().operator("worker").unwrap();

    for outsider in [of("alice"), of("worker"), of("mere-reader")] {
        let why = "`tasks.operators`";
        assert!(is_denied(outsider.list(&TaskFilter::default()).await, why));
        assert!(is_denied(outsider.inspect("unknown".into()).await, why));
        assert!(is_denied(outsider.inspect_with_payloads(id.clone()).await, why));
        assert!(is_denied(outsider.cancel(id.clone()).await, why));
        assert!(is_denied(outsider.rerun(id.clone()).await, why));
        assert!(is_denied(outsider.erase(&erasure(Erasure::Task(id.clone()))).await, why));
    }
    assert!(is_denied(of("operator").inspect_with_payloads(id.clone()).await, "`tasks.payload_readers`"));
    let details = of("operator").inspect(id.clone()).await.unwrap();
    assert_eq!((details.task.waits_for.as_deref(), details.approvals.len()), (Some("approval"), 1));
    let steps = Vec::from_iter(details.steps.iter().map(|step| step.state));
    assert_eq!(
        (&*details.steps[1].name, steps),
        ("wait for approval #1", vec![StepState::Done, StepState::Started])
    );
    assert_eq!(
        stage.worker.policy.last()["arguments"],
        json!({"id": id, "capability": "job", "owner": super::id("alice")})
    );

    stage.effects.gate.add_permits(1);
    stage.approve().await;
    stage.ended(&id).await;
    assert!(!json!(of("operator").inspect(id.clone()).await.unwrap()).to_string().contains("secret"));
    let details = of("operator-reader").inspect_with_payloads(id.clone()).await.unwrap();
    assert_eq!(details.payloads.unwrap().input, Payload::Value(json!({"iban": "secret"})));
    assert_eq!(details.steps.last().unwrap().result, Some(Payload::Value(json!({"Ok": "secret receipt"}))));

    stage.worker.policy.deny_all();
    assert!(is_denied(of("operator").inspect(id).await, "closed today"));
}

#[tokio::test]
async fn a_list_holds_every_owners_tasks_once_and_can_be_narrowed() {
    let stage = Stage::new();
    let echo = Capability::new("echo", |_, _: Value| async { Ok(()) });
    let asking =
        Capability::new("job", |ctx: Context, _: NoInput| async move { ctx.ask("well?").await.map(drop) });
    let _life = stage.live_as(stage.worker.builder().capability(echo).capability(asking.durable())).await;
    let waiting = stage.submit().await;
    let bob = stage.world.member("bob").outbound().client("worker").unwrap();
    for _ in 0..300 {
        bob.send_message(ask("echo", json!({}))).await.unwrap();
    }
    let list = async |change: fn(&mut TaskFilter)| {
        let (mut filter, mut tasks) = (TaskFilter::default(), Vec::new());
        change(&mut filter);
        loop {
            let page = stage.operator().list(&filter).await.unwrap();
            tasks.extend(page.tasks.into_iter().map(|task| task.id));
            filter.page_token = page.next_page_token;
            if filter.page_token.is_empty() {
                return tasks;
            }
        }
    };
    let all = list(|_| ()).await;
    assert!(all.len() == 301 && all.is_sorted_by(|later, earlier| later > earlier));
    let only = std::slice::from_ref(&waiting);
    assert_eq!(list(|filter| filter.open = true).await, only);
    assert_eq!(list(|filter| filter.owner = Some(id("alice"))).await, only);
    assert_eq!(list(|filter| filter.capability = Some("job".into())).await, only);
    assert_eq!(list(|filter| filter.state = Some(TaskState::Completed)).await.len(), 300);
    assert_eq!(list(|filter| filter.problem = Some(ProblemKind::Stuck)).await, []);

    assert_eq!(stage.operator().cancel(waiting.clone()).await.unwrap().state, TaskState::Canceled);
    assert_eq!(stage.ended(&waiting).await.status.text(), "an operator has canceled the task");
}

#[tokio::test]
async fn a_failed_task_runs_again_from_its_failed_step_with_its_approval_and_its_key() {
    let stage = Stage::new();
    let _life = stage.live(refund).await;
    let (keyed, send) = (stage.client().with_idempotency_key("order-7"), || ask("job", json!({})));
    let id = task(keyed.send_message(send()).await).id;
    assert!(refusal(stage.operator().rerun(id.clone()).await).contains("only one that has failed"));
    stage.approve().await;
    assert_eq!(stage.ended(&id).await.status.text(), "the bank is away");
    let steps = stage.operator().inspect(id.clone()).await.unwrap().steps;
    assert_eq!(steps.iter().find(|step| step.state == StepState::Failed).unwrap().name, "step pay #1");

    // Nothing is done that the log does not hold.
    *stage.worker.audit.broken.lock() = true;
    stage.operator().rerun(id.clone()).await.unwrap_err();
    *stage.worker.audit.broken.lock() = false;
    stage.operator().rerun(id.clone()).await.unwrap();
    assert_eq!(stage.ended(&id).await.status.state, TaskState::Failed);
    stage.effects.gate.add_permits(1);
    stage.operator().rerun(id.clone()).await.unwrap();
    assert_eq!(stage.ended(&id).await.output(), "secret receipt");
    let key = stage.effects.all()[0].clone();
    assert_eq!(stage.effects.all(), [&key, "tell finance", &key, &key]);

    // A caller who repeats the send is not told of the failures as an end.
    let mut repeated = Task::default();
    let events: Vec<_> = keyed.send_streaming_message(send()).await.unwrap().try_collect().await.unwrap();
    repeated.extend(events.into_iter().map(|event| event.update));
    assert_eq!((repeated.status.state, repeated.output()), (TaskState::Completed, json!("secret receipt")));
    let actions = stage
        .worker
        .audit
        .everything()
        .into_iter()
        .filter(|record| record["event_type"] == "OPERATOR_ACTION");
    let outcomes = Vec::from_iter(actions.map(|record| record["details"]["outcome"].clone()));
    assert_eq!(outcomes, ["attempted", "failed", "attempted", "done", "attempted", "done"]);
}

#[tokio::test]
async fn what_was_asked_or_noted_after_the_failure_is_not_taken_for_what_the_rerun_asks() {
    let stage = Stage::new();
    let job = async |ctx: Context, effects: Effects| {
        let paid = ctx.step("pay", |_| async { Ok(effects.gate.try_acquire().map(drop)?) }).await;
        let what = if paid.is_ok() { "pay more" } else { "write off" };
        ctx.memory(Scope::Task).set("plan", what).await?;
        let answer = ctx.ask(what).await?.text();
        let approved = ctx.approval(Approval::of(what).approvers(id("finance").as_str())).await?;
        let plan: Option<String> = ctx.memory(Scope::Task).get("plan").await?;
        paid.map(|()| json!([plan, answer, approved.is_approved()]))
    };
    let _life = stage.live(job).await;
    let id = stage.submit().await;
    let reaches = async |state| until(async || stage.head(&id).await.state() == state).await;
    reaches(TaskState::InputRequired).await;
    stage.tell(&id, "old answer").await;
    stage.approve().await;
    assert_eq!(stage.ended(&id).await.status.state, TaskState::Failed);

    stage.effects.gate.add_permits(1);
    stage.operator().rerun(id.clone()).await.unwrap();
    reaches(TaskState::InputRequired).await;
    stage.parked(&id).await;
    stage.tell(&id, "new answer").await;
    reaches(TaskState::AuthRequired).await;
    stage.parked(&id).await;
    let approvals = stage.world.member("finance").outbound().approvals("worker").unwrap();
    let request = approvals.list("").await.unwrap().approvals.remove(0);
    assert_eq!(request.action, "pay more");
    approvals.decide(ApprovalDecision::reject(request.id)).await.unwrap();
    assert_eq!(stage.ended(&id).await.output(), json!(["pay more", "new answer", false]));
}

#[tokio::test]
async fn a_failure_that_the_handler_dealt_with_is_not_run_again() {
    let stage = Stage::new();
    let job = async |ctx: Context, effects: Effects| {
        let card = ctx.step("card", |_| async {
            effects.note("card");
            Err::<(), _>(Error::failed("expired"))
        });
        if card.await.is_err() {
            effects.step(&ctx, "transfer").await?;
        }
        effects.gate.try_acquire().map(|_| json!("paid")).map_err(|_| Error::failed("a bug"))
    };
    let _life = stage.live(job).await;
    let id = stage.submit().await;
    stage.ended(&id).await;
    stage.effects.gate.add_permits(1);
    stage.operator().rerun(id.clone()).await.unwrap();
    assert_eq!(stage.ended(&id).await.output(), "paid");
    assert_eq!(stage.effects.all(), ["card", "transfer"]);
}

#[tokio::test]
async fn a_task_that_a_lasting_refusal_has_ended_keeps_its_request_whether_decided_or_open() {
    for is_decided in [true, false] {
        let mut stage = Stage::new();
        stage.limits = stage.limits.refusal_grace(Duration::ZERO);
        let _life = stage.live(refund).await;
        let id = stage.submit().await;
        stage.parked(&id).await;
        stage.worker.policy.set(|input| {
            match input.operation() == "SendMessage" && input.arguments() == Some(&json!({})) {
                true => Verdict::denied(),
                false => Verdict::allow(),
            }
        });
        if is_decided {
            stage.approve().await
        } else {
            stage.tell(&id, "any news?").await
        }
        assert!(stage.ended(&id).await.status.text().starts_with("the task may not go on"));

        // The owner's right is checked again too.
        stage.operator().rerun(id.clone()).await.unwrap();
        assert_eq!(stage.ended(&id).await.status.state, TaskState::Failed);
        stage.worker.policy.allow_all();
        stage.effects.gate.add_permits(1);
        stage.operator().rerun(id.clone()).await.unwrap();
        if !is_decided {
            stage.approve().await;
        }
        assert_eq!(stage.ended(&id).await.output(), "secret receipt");
    }
}

#[tokio::test]
async fn an_erasure_takes_its_own_tasks_and_memory_and_leaves_their_keys_taken() {
    const SCOPES: [Scope; 4] = [Scope::Task, Scope::Context, Scope::Caller, Scope::Agent];
    let stage = Stage::new();
    let note = Capability::new("note", |ctx: Context, text: String| async move {
        for scope in SCOPES {
            ctx.memory(scope).set(&text, &true).await?;
        }
        Ok(())
    });
    let asking =
        Capability::new("job", |ctx: Context, _: NoInput| async move { ctx.ask("well?").await.map(drop) });
    let builder = stage.worker.builder().capability(note.durable()).capability(asking.durable());
    let records = builder.record_store().clone();
    let _life = stage.live_as(builder).await;
    let send = async |caller: &str, context: &str, text: &str| {
        let client =
            stage.world.member(caller).outbound().client("worker").unwrap().with_idempotency_key(text);
        client.send_message(Message::user(text).with_skill("note").with_context(context.into())).await
    };
    let kept = async |text: &str| {
        let all = records.scan("memory/", "", 1000).await.unwrap();
        let areas =
            all.iter().filter(|(key, _)| key.ends_with(text)).map(|(key, _)| key.split('/').nth(1).unwrap());
        areas.collect::<Vec<_>>().join(" ")
    };
    let one = task(send("alice", "talk", "first").await).id;
    for (caller, context, text) in
        [("alice", "talk", "second"), ("alice", "other", "third"), ("bob", "own", "bobs")]
    {
        send(caller, context, text).await.unwrap();
    }
    let erase = async |of| stage.operator().erase(&erasure(of)).await.map(|report| report.tasks);

    assert_eq!(erase(Erasure::Task(one.clone())).await.unwrap(), 1);
    assert_eq!(
        [kept("first").await, kept("second").await],
        ["agent caller context", "agent caller context task"]
    );
    assert_eq!(stage.client().get_task(one).await.unwrap_err().kind(), ErrorKind::TaskNotFound);
    assert!(send("alice", "talk", "first").await.unwrap_err().message().contains("has been erased"));
    assert_eq!(erase(Erasure::Context("talk".into())).await.unwrap(), 1);
    assert_eq!([kept("first").await, kept("third").await], ["agent caller", "agent caller context task"]);
    assert_eq!(stage.worker.policy.last()["arguments"], json!({"of": {"context": true}, "force": false}));
    let stored = format!("{:?}", records.scan("", "", 1000).await.unwrap());
    assert!(!stored.contains("talk") && stored.contains("other"));

    // Memory outlives the tasks that wrote it.
    stage.store.prune(Timestamp::now().after(Duration::from_secs(1)), 100).await.unwrap();
    let open = stage.submit().await;
    assert!(refusal(erase(Erasure::Origin(id("alice"))).await).contains(open.as_str()));
    assert_eq!(kept("third").await, "agent caller context task");
    let forced =
        stage.operator().erase(&EraseTasks { of: Erasure::Origin(id("alice")), force: true }).await.unwrap();
    assert_eq!((forced.tasks, forced.memory_values), (1, 5));
    assert_eq!([kept("third").await, kept("bobs").await], ["agent", "agent caller context task"]);
}
