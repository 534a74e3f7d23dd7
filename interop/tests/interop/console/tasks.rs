//! An operator finds an agent's tasks, looks into them, runs one again and cancels another.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use weave::{
    agent::{Approval, RetryPolicy},
    prelude::{Context, Error},
};

use super::*;

impl Fleet {
    /// An agent in this process. Its `pay` fails once and then asks for approval, its `nag` is stuck on a step,
    /// and its `relay` calls the worker's `nag`.
    async fn serve(&mut self, name: &str, tasks: Value) -> RunningAgent {
        let has_failed = Arc::new(AtomicBool::new(false));
        let pay = Capability::new("pay", move |ctx: Context, order: Value| {
            let is_open = has_failed.swap(true, Ordering::Relaxed);
            async move {
                let reserved = is_open.then_some(MARKUP.to_owned()).ok_or_else(|| Error::failed(MARKUP));
                ctx.step("reserve", |_| async { reserved }).await?;
                Ok(ctx.approval(Approval::of(&order).approvers(OPERATOR)).await?.is_approved())
            }
        });
        let nag = Capability::new("nag", |ctx: Context, _: Value| async move {
            let policy = RetryPolicy::default().first_pause(CALL_TIMEOUT);
            ctx.step_with_retry("<b>knock</b>", policy, |_| async { Err::<(), _>(Error::failed("busy")) })
                .await
        });
        let relay = Capability::new("relay", |ctx: Context, input: Value| async move {
            Ok(ctx.call::<_, Value>("worker", "nag", &input).timeout(CALL_TIMEOUT).await?)
        });
        self.start(name, json!({"tasks": tasks}), [pay, nag, relay]).await
    }
}

async fn open_tasks(browser: &mut Browser, agent: &str) {
    browser.click("nav >> text=Agents").await;
    browser.click(&format!("article[aria-label={agent}] a")).await;
    browser.click("a.button:text-is('Tasks')").await;
}

/// These pages change only when asked to.
async fn refresh_until(browser: &mut Browser, at: &str) {
    let done = async {
        while browser.count(at).await == 0 {
            browser.click("button:text-is('Refresh')").await;
            browser.read("button:text-is('Refresh'):not([aria-disabled])").await;
        }
    };
    in_time(done).await;
}

// The agents must go on while the test's thread writes to the browser.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium; run by cargo xtask interop"]
async fn a_failed_task_is_run_again_a_stuck_one_is_canceled_and_refusals_say_what_to_do() {
    let mut fleet = Fleet::open().await;
    let _agents = [
        fleet.serve("worker", json!({"operators": [OPERATOR], "payload_readers": [OPERATOR]})).await,
        fleet.serve("planner", json!({"operators": [OPERATOR]})).await,
        fleet.serve("stranger", json!({})).await,
    ];
    let (client, order) = (fleet.client().await, json!({"cents": 9_007_199_254_740_993_u64, "note": MARKUP}));
    let browser = &mut fleet.browser;
    open_tasks(browser, "stranger").await;
    assert!(browser.read(".empty:has-text('You may not see')").await.contains("tasks.operators"));

    open_tasks(browser, "worker").await;
    browser.read("text=No task is open").await;
    browser.click(".choices >> text=Failed").await;
    browser.read("text=No task has failed").await;
    client.call::<_, Value>("worker", "pay", &order).await.unwrap_err();
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert_eq!(browser.count("tbody tr").await, 0, "the page asked by itself");
    refresh_until(browser, "tr:has-text('client'):has-text('Failed')").await;
    browser.click("a.run:text-is('pay')").await;
    browser.read("[aria-label=Steps] tr:has-text('reserve'):has-text('Failed')").await;
    assert_eq!(browser.count("pre").await, 0);

    browser.click("button:text-is('Run again')").await;
    browser.click("button:text-is('Yes, run it again')").await;
    browser.read("text=The task was started again").await;
    refresh_until(browser, &format!("[aria-label=Approvals] tr:has-text('{OPERATOR}')")).await;
    browser.click("text=Show payloads").await;
    assert_eq!(browser.read("[aria-label=Payloads] pre").await, format!("{order:#}"));
    assert_eq!(browser.count("main :is(img, script, b)").await, 0);
    browser.click("text=Open run").await;
    browser.read(".tree summary:has-text('Awaits approval')").await;
    browser.click("text=Open approvals").await;
    browser.click("button:text-is('Approve')").await;
    browser.click("nav >> text=Runs").await;
    browser.click("tr:has-text('Completed') a.run:text-is('pay')").await;
    browser.click(".tree summary").await;
    browser.click(".tree a.run").await;
    browser.read("[aria-label=State]:has-text('Completed'):has-text('Reruns')").await;
    assert_eq!(browser.count(":is(pre, button:text-is('Run again'), button.danger)").await, 0);

    let relaying =
        tokio::spawn(client.call::<_, Value>("planner", "relay", &order).timeout(CALL_TIMEOUT).into_future());
    open_tasks(browser, "worker").await;
    browser.click(".choices >> text=Stuck").await;
    refresh_until(browser, "tr:has-text('Stuck'):has-text('retry'):has-text('planner')").await;
    open_tasks(browser, "planner").await;
    browser.click("a.run:text-is('relay')").await;
    browser.click("text=Show payloads").await;
    assert!(browser.read(".notice.bad").await.contains("tasks.payload_readers"));
    browser.click("[aria-label='Open calls'] a.run").await;
    assert!(browser.read(".notice:has-text('Stuck')").await.contains("<b>knock</b>"));
    browser.click("text=Cancel task").await;
    browser.click("button:text-is('No')").await;
    browser.click("button:text-is('Refresh')").await;
    browser.read("button:text-is('Refresh'):not([aria-disabled])").await;
    browser.click("text=Cancel task").await;
    browser.click("button:text-is('Yes, cancel it')").await;
    browser.read("[aria-label=State] .badge:text-is('Canceled')").await;
    assert!(matches!(in_time(relaying).await.unwrap(), Err(CallError::Failed(_))));
    assert_eq!(browser.close().await, json!([]));
}
