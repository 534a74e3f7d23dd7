//! What the console says when agents stop, lists grow long, the hub goes away and the hand slips.

use weave::hub::StandingChange;

use super::*;
use crate::harness::id;

const UNTRUE: &str = "text=/No longer open|Nothing waits for you/";

impl Fleet {
    /// Leaves `count` requests waiting at the worker.
    async fn deploy(&self, count: usize) {
        let outbound = self.client().await;
        for number in 0..count {
            let input = json!({"environment": format!("site-{number}")});
            let waiting = outbound.call::<_, Value>("worker", "deploy", &input).await;
            assert!(matches!(waiting, Err(CallError::Waiting(_))), "{waiting:?}");
        }
    }

    async fn with_worker() -> Self {
        let mut fleet = Self::open().await;
        fleet.add("worker", json!({})).await;
        fleet
    }
}

#[tokio::test]
#[ignore = "needs Chromium; run by cargo xtask interop"]
async fn a_request_stays_open_while_its_agent_is_stopped() {
    let mut fleet = Fleet::with_worker().await;
    fleet.deploy(1).await;
    fleet.browser.click("nav >> text=Approvals").await;
    fleet.browser.read(OPEN).await;

    fleet.agents.remove(0).interrupt();
    fleet.browser.read("text=/cannot be read|No longer open/").await;
    assert_eq!((fleet.browser.count(OPEN).await, fleet.browser.count(UNTRUE).await), (1, 0));
    fleet.browser.reload().await;
    let shown = fleet.browser.read(".empty").await;
    assert!(shown.contains("Some may be waiting"), "{shown}");
    fleet.browser.click("nav >> text=Overview").await;
    assert!(fleet.browser.read(".tile:has-text('Approvals')").await.contains("some cannot be read"));

    fleet.add("worker", json!({})).await;
    fleet.browser.click("nav >> text=Approvals").await;
    fleet.browser.click("button:text-is('Approve')").await;
    fleet.browser.read(".request .badge:text-is('Approved')").await;
    assert_eq!(fleet.browser.close().await, json!([]));
}

#[tokio::test]
#[ignore = "needs Chromium; run by cargo xtask interop"]
async fn a_request_comes_back_when_its_agents_suspension_is_lifted() {
    let mut fleet = Fleet::with_worker().await;
    fleet.deploy(1).await;
    let hub = fleet.operator().await;
    hub.set_standing(&StandingChange::of(id("worker")).suspend("review")).await.unwrap();
    fleet.browser.read("article[aria-label=worker] >> text=Suspended").await;
    fleet.browser.click("nav >> text=Approvals").await;
    fleet.browser.reload().await;
    fleet.browser.read(".notice:has-text('is suspended')").await;
    assert_eq!(fleet.browser.count(UNTRUE).await, 0);

    hub.set_standing(&StandingChange::of(id("worker")).resume()).await.unwrap();
    fleet.browser.read(OPEN).await;
    assert_eq!(fleet.browser.close().await, json!([]));
}

#[tokio::test]
#[ignore = "needs Chromium; run by cargo xtask interop"]
async fn an_old_call_of_a_quiet_agent_comes_after_the_newer_ones_of_a_busy_agent() {
    let mut fleet = Fleet::with_worker().await;
    fleet.add("quiet", json!({})).await;
    let outbound = fleet.client().await;
    let echo = async |agent| outbound.call::<_, String>(agent, "echo", "hi").await.unwrap();
    echo("quiet").await;
    fleet.browser.click("nav >> text=Runs").await;
    fleet.browser.read("tr:has-text('quiet')").await;
    for _ in 0..60 {
        echo("worker").await;
    }
    let browser = &mut fleet.browser;
    for page in ["Runs", "Decisions"] {
        browser.click(&format!("nav >> text={page}")).await;
        browser.read(&format!("h1:text-is('{page}')")).await;
        browser.read(".pager >> text=Next").await;
        assert_eq!(browser.count("tr:has-text('quiet')").await, 0, "{page}");
        browser.click(".pager >> text=Next").await;
        browser.read("tr:last-child:has-text('quiet')").await;
    }
    assert_eq!(browser.close().await, json!([]));
}

#[tokio::test]
#[ignore = "needs Chromium; run by cargo xtask interop"]
async fn every_request_is_counted_and_can_be_answered() {
    let mut fleet = Fleet::with_worker().await;
    fleet.deploy(10).await;
    fleet.browser.click("nav >> text=Approvals").await;
    fleet.browser.read(".tally:text-is('10')").await;
    fleet.deploy(200).await;
    let browser = &mut fleet.browser;
    browser.read(".tally:text-is('210')").await;
    for first in (1..200).step_by(25) {
        browser.read(&format!("text={first} to {} of 210 requests", first + 24)).await;
        assert_eq!((browser.count(OPEN).await, browser.count(UNTRUE).await), (25, 0));
        browser.click("text=Next page").await;
    }
    browser.read("text=201 to 210 of 210 requests").await;
    assert!(browser.read(".request >> nth=-1").await.contains("site-199"));
    browser.click(".request >> nth=-1 >> button:text-is('Approve')").await;
    browser.read(".tally:text-is('209')").await;
    assert_eq!(browser.close().await, json!([]));
}

#[tokio::test]
#[ignore = "needs Chromium; run by cargo xtask interop"]
async fn a_rejected_run_says_so_and_every_page_outlasts_the_hub() {
    let mut fleet = Fleet::with_worker().await;
    fleet.deploy(2).await;
    let browser = &mut fleet.browser;
    browser.click("nav >> text=Approvals").await;
    for (button, outcome) in [("Reject", "Rejected"), ("Approve", "Approved")] {
        browser.click(&format!("{OPEN} button:text-is('{button}')")).await;
        browser.read(&format!(".request .badge:text-is('{outcome}')")).await;
    }
    let answered = async |browser: &mut Browser| {
        for (page, row) in [("Runs", "tr:has-text('Completed')"), ("Decisions", "tr"), ("Overview", "li")] {
            browser.click(&format!("nav >> text={page}")).await;
            browser.read(&format!("h1:text-is('{page}')")).await;
            for outcome in ["Rejected", "Approved"] {
                browser.read(&format!("{row}:has-text('deploy') .badge:text-is('{outcome}')")).await;
            }
        }
    };
    answered(browser).await;

    fleet.hub = None;
    browser.read("text=The hub is down").await;
    answered(browser).await;
    assert_eq!(browser.close().await, json!([]));
}

#[tokio::test]
#[ignore = "needs Chromium; run by cargo xtask interop"]
async fn a_page_that_was_left_is_kept_with_the_hub_down() {
    let mut fleet = Fleet::with_worker().await;
    fleet.browser.click("nav >> text=Runs").await;
    fleet.browser.read("text=No runs").await;
    fleet.hub = None;
    fleet.browser.read("text=The hub is down").await;
    fleet.browser.click("nav >> text=Agents").await;
    fleet.browser.read(":is(.card, .empty:has-text('cannot be shown'))").await;
    assert_eq!(fleet.browser.count("article[aria-label=worker]").await, 1);
    fleet.browser.read("text=Last read").await;
    assert_eq!(fleet.browser.close().await, json!([]));
}

#[tokio::test]
#[ignore = "needs Chromium; run by cargo xtask interop"]
async fn a_second_click_does_not_press_the_button_that_took_the_place_of_the_first() {
    let mut fleet = Fleet::with_worker().await;
    let hub = fleet.operator().await;
    let grants = ["read-1", "read-2", "read-3", "read-4"];
    let change = grants.into_iter().fold(StandingChange::of(id("worker")), StandingChange::grant);
    hub.set_standing(&change).await.unwrap();
    let browser = &mut fleet.browser;
    browser.click("article[aria-label=worker] a").await;

    browser.click_twice("[aria-label='Revoke read-1']").await;
    browser.fill("#reason", "review").await;
    browser.click_twice("button:text-is('Suspend')").await;
    // A later change shows when all that the clicks sent has been handled.
    browser.fill("#grant", "write").await;
    browser.press("#grant", "Enter").await;
    browser.read("[aria-label='Revoke write']").await;

    let standing = hub.watch_standing("").await.unwrap().standings.remove(0);
    assert_eq!(standing.capabilities, ["read-2", "read-3", "read-4", "write"]);
    assert!(standing.is_suspended());
    browser.click("[aria-label='Revoke read-2']").await;
    browser.click("text=Lift suspension").await;
    browser.read("#reason").await;
    assert_eq!(browser.count("[aria-label^=Revoke]").await, 3);
    assert_eq!(browser.close().await, json!([]));
}
