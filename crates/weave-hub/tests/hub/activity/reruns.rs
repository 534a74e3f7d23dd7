//! A failed task that is run again keeps its span, so its record has to open once more.

use std::{sync::Arc, time::Duration};

use tokio::sync::Semaphore;
use weave_agent::{CallError, Capability, Context};
use weave_hub::CallState;

use super::*;
use crate::fleet::until;

#[tokio::test]
async fn a_task_that_is_run_again_is_shown_running_and_then_completed() {
    let tower = Tower::open().await;
    // The first attempt finds the bank closed, and the second waits to be let through.
    let (outages, bank) = (Arc::new(Semaphore::new(1)), Arc::new(Semaphore::new(0)));
    let gates = (outages, bank.clone());
    let pay = move |ctx: Context, _: Value| {
        let (outages, bank) = gates.clone();
        let work = async move {
            if outages.forget_permits(1) == 1 {
                return Err(weave_agent::Error::failed("the bank is closed"));
            }
            Ok(bank.acquire().await.is_ok())
        };
        async move { ctx.step("pay", |_| work).await }
    };
    let party = tower.fleet.party("back");
    let builder = (party.builder().capability(Capability::new("pay", pay).durable()))
        .operators(["spiffe://example.org/user/operator".parse().unwrap()]);
    let _back = party.start(weave_hub::Reporter::new(party.hub()).attach(builder)).await;
    let failed = tower.fleet.party("user/ada").outbound().call::<_, Value>("back", "pay", &json!({})).await;
    let Err(CallError::Failed(task)) = failed else { panic!("{failed:?}") };
    let shown = async |state| {
        let runs = async || tower.operator.runs(&RunQuery::default()).await.unwrap().runs;
        until(async || runs().await.first().is_some_and(|run| run.state == state)).await;
        let [run] = runs().await.try_into().unwrap();
        assert_eq!(run.calls, 1);
        run.root.ended_at
    };
    let failed_at = shown(CallState::Failed).await;

    // Longer than clocks may differ.
    tokio::time::sleep(Duration::from_millis(1100)).await;
    tower.fleet.operator().outbound().operator("back").unwrap().rerun(task.id).await.unwrap();
    assert_eq!(shown(CallState::Running).await, None);
    bank.add_permits(1);
    assert!(shown(CallState::Completed).await > failed_at);
}

#[tokio::test]
async fn only_a_later_record_undoes_a_failure_and_none_undoes_another_end() {
    let tower = Tower::open().await;
    let reporter = tower.reporter("b");
    let records = [
        ("failed", "endedAt", 5000, CallState::Failed),
        ("running", "openAt", 1000, CallState::Failed),
        ("running", "openAt", 5900, CallState::Failed),
        ("running", "openAt", 7000, CallState::Running),
        ("failed", "endedAt", 8000, CallState::Failed),
        ("completed", "endedAt", 8100, CallState::Completed),
        ("failed", "endedAt", 8000, CallState::Completed),
        ("running", "openAt", 20_000, CallState::Completed),
    ];
    for (state, field, millis, expected) in records {
        let time = json!(Timestamp::from_unix_millis(1_700_000_000_000 + millis));
        reporter.report([with(with(task("a", "b", 1, 1), "state", state), field, time)]).await;
        assert_eq!(tower.run(1).await.unwrap().summary.state, expected, "after {state} at {millis}");
    }
}
