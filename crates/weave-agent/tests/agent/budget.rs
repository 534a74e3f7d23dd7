//! The ledger, and the budgets of tasks and their children.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use bytes::Bytes;
use futures::future::join_all;
use serde_json::{Value, json};
use weave_a2a::{TaskId, async_trait};
use weave_agent::{
    Account, BudgetError, CallError, Capability, Context, Ledger, NoInput, RunningAgent, Side,
};
use weave_tasks::{MemoryRecords, Records, StoreError, log::Written, records::Record};

use crate::world::{Member, World};

/// Records that give way before every operation, so that writers interleave, and that fail when told to.
#[derive(Default)]
pub(crate) struct Shaky {
    records: MemoryRecords,
    pub(crate) is_down: AtomicBool,
    answers_to_lose: AtomicUsize,
}

impl Shaky {
    async fn reach(&self) -> Result<&MemoryRecords, StoreError> {
        tokio::task::yield_now().await;
        if self.is_down.load(SeqCst) {
            Err(StoreError::Unavailable("down".into()))
        } else {
            Ok(&self.records)
        }
    }
}

#[async_trait]
impl Records for Shaky {
    async fn get(&self, key: &str) -> Result<Option<Bytes>, StoreError> {
        self.reach().await?.get(key).await
    }

    async fn swap(&self, key: &str, old: Option<Bytes>, new: Option<Record>) -> Result<Written, StoreError> {
        assert!(new.as_ref().is_some_and(|new| new.expires_at.is_some() && new.value.len() < 512));
        let written = self.reach().await?.swap(key, old, new).await;
        match self.answers_to_lose.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1)) {
            Ok(_) => Err(StoreError::Unavailable("lost".into())),
            Err(_) => written,
        }
    }

    async fn scan(
        &self,
        prefix: &str,
        after: &str,
        limit: usize,
    ) -> Result<Vec<(String, Bytes)>, StoreError> {
        self.reach().await?.scan(prefix, after, limit).await
    }
}

fn replicas() -> (Arc<Shaky>, [Ledger; 4]) {
    let records = Arc::new(Shaky::default());
    (records.clone(), std::array::from_fn(|_| Ledger::new(records.clone())))
}

fn account(limit: u64) -> Account {
    Account::task(&TaskId::generate(), limit)
}

#[tokio::test]
async fn concurrent_spends_over_replicas_use_exactly_the_budget() {
    for (limit, expected) in [(375, 37), (1000, 100)] {
        let ((_, ledgers), accounts) = (replicas(), [Account::daily("model", limit), account(5000)]);
        let spend =
            async |n: usize| ledgers[n % 4].reserve(&accounts, &n.to_string(), 10).await?.settle(10).await;
        let outcomes = join_all((0..100).map(spend)).await;
        let refusals: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
        assert!(refusals.iter().all(|error| matches!(error, BudgetError::Exhausted { .. })), "{refusals:?}");
        assert_eq!(100 - refusals.len() as u64, expected);
        assert_eq!(ledgers[0].remaining(&accounts[0]).await.unwrap(), limit - expected * 10);
        assert_eq!(ledgers[0].remaining(&accounts[1]).await.unwrap(), 5000 - expected * 10);
    }
}

#[tokio::test]
async fn a_reservation_that_loses_the_race_for_one_account_leaves_the_other_uncharged() {
    let ((_, ledgers), accounts) = (replicas(), [account(1000), account(30)]);
    let reserve = async |n: usize| ledgers[n % 4].reserve(&accounts, &n.to_string(), 10).await.is_ok();
    assert_eq!(join_all((0..20).map(reserve)).await.into_iter().filter(|&won| won).count(), 3);
    assert_eq!(ledgers[0].remaining(&accounts[0]).await.unwrap(), 970);
}

#[tokio::test]
async fn a_key_is_charged_once_and_settled_once_however_much_came_between() {
    let ((_, ledgers), accounts) = (replicas(), [account(100)]);
    let remaining = async || ledgers[3].remaining(&accounts[0]).await.unwrap();
    for reserved in join_all(ledgers.iter().map(|ledger| ledger.reserve(&accounts, "job", 60))).await {
        drop(reserved.unwrap());
    }
    assert_eq!(remaining().await, 40);
    for (round, actual) in [25, 0].into_iter().enumerate() {
        for n in 0..10 {
            ledgers[0].reserve(&accounts, &format!("{round} {n}"), 1).await.unwrap();
        }
        ledgers[1].reserve(&accounts, "job", 60).await.unwrap().settle(actual).await.unwrap();
    }
    assert_eq!(remaining().await, 55);
    assert!(matches!(ledgers[0].reserve(&accounts, "job", 5).await, Err(BudgetError::KeyReused)));
}

#[tokio::test]
async fn spending_more_than_was_reserved_is_charged_in_full() {
    let ((_, [ledger, ..]), accounts) = (replicas(), [account(100)]);
    ledger.reserve(&accounts, "job", 10).await.unwrap().settle(u64::MAX).await.unwrap();
    let refused = ledger.reserve(&accounts, "next", 1).await;
    assert!(matches!(refused, Err(BudgetError::Exhausted { remaining: 0, .. })));
}

#[tokio::test]
async fn a_lost_answer_charges_once_and_an_outage_allows_nothing() {
    let ((records, [ledger, ..]), accounts) = (replicas(), [account(100)]);
    records.answers_to_lose.store(1, SeqCst);
    ledger.reserve(&accounts, "job", 60).await.unwrap();
    assert_eq!(ledger.remaining(&accounts[0]).await.unwrap(), 40);

    records.is_down.store(true, SeqCst);
    let (reserved, remaining) =
        tokio::join!(ledger.reserve(&accounts, "next", 1), ledger.remaining(&accounts[0]));
    assert!(matches!((reserved, remaining), (Err(BudgetError::Store(_)), Err(BudgetError::Store(_)))));
}

async fn serve(member: &Member, capability: Capability) -> RunningAgent {
    member.start(member.builder().capability(capability)).await
}

fn left() -> Capability {
    Capability::new("left", |ctx: Context, _: NoInput| async move { ctx.budget_remaining().await })
}

/// The budget that a child is given, or `"denied"`.
async fn child(ctx: &Context, asked: Option<u32>) -> weave_agent::Result<Value> {
    let call = ctx.call("leaf", "left", &());
    match if let Some(cents) = asked { call.budget(cents.into()).await } else { call.await } {
        Err(CallError::Denied { side: Side::Caller, .. }) => Ok(json!("denied")),
        other => Ok(other?),
    }
}

#[tokio::test]
async fn a_relays_children_together_get_no_more_than_it_has() {
    let world = World::new();
    let relay = world.member("relay");
    let _leaf = serve(&world.member("leaf"), left()).await;
    let split = Capability::new("split", |ctx: Context, _: NoInput| async move {
        let (first, second) = tokio::try_join!(child(&ctx, Some(70)), child(&ctx, Some(70)))?;
        let mut both = [first, second];
        both.sort_by_key(Value::is_string);
        Ok(json!([both, child(&ctx, None).await?, child(&ctx, None).await?]))
    });
    let _relay = serve(&relay, split).await;
    let alice = world.member("alice").outbound();

    let given: Value = alice.call("relay", "split", &()).budget(100).await.unwrap();
    assert_eq!(given, json!([[70, "denied"], 15, 8]));
    assert!(json!(relay.audit.records()).to_string().contains("has 30 cents left, and 70 are needed"));

    let unlimited: Value = alice.call("relay", "split", &()).await.unwrap();
    assert_eq!(unlimited, json!([[70, 70], null, null]));
}

#[tokio::test]
async fn the_nodes_of_a_workflow_get_even_shares() {
    let world = World::new();
    let _leaf = serve(&world.member("leaf"), left()).await;
    let flow = Capability::new("flow", |ctx: Context, _: NoInput| async move {
        let nodes = ["a", "b", "c"].map(|name| weave_agent::Node::new(name, "leaf", "left"));
        let workflow = nodes.into_iter().fold(weave_agent::Workflow::new(), weave_agent::Workflow::node);
        let outputs = workflow.concurrency(1).run(&ctx).await?;
        Ok(json!([outputs.get::<u64>("a")?, outputs.get::<u64>("c")?, ctx.budget_remaining().await?]))
    });
    let _relay = serve(&world.member("relay"), flow).await;
    let given: Value = world.member("alice").outbound().call("relay", "flow", &()).budget(100).await.unwrap();
    assert_eq!(given, json!([25, 25, 25]));
}

#[tokio::test]
async fn a_child_that_was_never_started_costs_nothing() {
    let world = World::new();
    let _leaf = serve(&world.member("leaf"), left()).await;
    let try_others = Capability::new("try", |ctx: Context, _: NoInput| async move {
        for (target, capability) in [("nobody", "left"), ("leaf", "missing")] {
            ctx.call::<_, Value>(target, capability, &()).await.unwrap_err();
        }
        ctx.budget_remaining().await
    });
    let _relay = serve(&world.member("relay"), try_others).await;
    let left: u64 = world.member("alice").outbound().call("relay", "try", &()).budget(100).await.unwrap();
    assert_eq!(left, 100);
}

#[tokio::test]
async fn a_task_spends_within_both_its_own_budget_and_a_daily_account() {
    let world = World::new();
    let spend = Capability::new("spend", |ctx: Context, cents: u64| async move {
        let reservation = ctx.reserve_with(&[Account::daily("model", 100)], cents).await?;
        ctx.settle(reservation, cents / 2).await?;
        ctx.budget_remaining().await
    });
    let _worker = serve(&world.member("worker"), spend).await;
    let alice = world.member("alice").outbound();
    let spend =
        async |cents: u64, budget| alice.call::<_, u64>("worker", "spend", &cents).budget(budget).await;

    assert!(spend(80, 79).await.unwrap_err().to_string().contains("the budget does not cover"));
    assert_eq!(spend(80, 90).await.unwrap(), 50);
    assert!(spend(61, 90).await.unwrap_err().to_string().contains("the budget does not cover"));
    assert_eq!(spend(60, 90).await.unwrap(), 60);
}

#[tokio::test]
async fn a_replay_neither_reserves_nor_funds_a_child_again() {
    let world = World::new();
    let _leaf = serve(&world.member("leaf"), left()).await;
    let runs = Arc::new(AtomicUsize::new(0));
    let counted = runs.clone();
    let job = Capability::new("job", move |ctx: Context, _: NoInput| {
        counted.fetch_add(1, SeqCst);
        async move {
            let reservation = ctx.reserve(30).await?;
            let (before, given) = (ctx.budget_remaining().await?, child(&ctx, None).await?);
            ctx.sleep(Duration::from_secs(3)).await?;
            ctx.settle(reservation, 10).await?;
            Ok(json!([before, given, ctx.budget_remaining().await?]))
        }
    });
    let _worker = serve(&world.member("worker"), job.durable()).await;

    let seen: Value = world.member("alice").outbound().call("worker", "job", &()).budget(100).await.unwrap();
    assert_eq!(seen, json!([70, 35, 55]));
    assert!(runs.load(SeqCst) > 1, "the task was never replayed");
}
