//! An approver searches the inbox, follows a request's address, shares a request with others and uses a phone.

use weave::{
    User,
    agent::{Approval, ApprovalDecision, Approvals},
    prelude::Context,
};

use super::*;
use crate::harness::{eventually, id};

const COLLEAGUE: &str = "spiffe://example.org/user/colleague";

impl Fleet {
    /// An agent in this process, whose `pay` waits for as many users as its input's `quorum` says.
    async fn payer(&mut self, name: &str) -> RunningAgent {
        let pay = Capability::new("pay", |ctx: Context, order: Value| async move {
            let approval = Approval::of(&order).title("A payment").approvers("spiffe://example.org/user/*");
            let quorum = serde_json::from_value(order["quorum"].clone()).unwrap_or(1);
            Ok(ctx.approval(approval.quorum(quorum)).await?.is_approved())
        });
        let people = json!({"gateways": [id("client")]});
        self.start(name, json!({"people": people}), [pay]).await
    }

    async fn colleague(&self, agent: &str) -> Approvals {
        let sections = json!({"agent": {"spiffe_id": COLLEAGUE}, "hub": self.membership});
        let config = Config::from_file(self.domain.config("colleague", sections)).unwrap();
        config.outbound().await.unwrap().approvals(agent).unwrap()
    }
}

async fn ask(client: &Outbound, agent: &str, order: Value) {
    let waiting = client.call::<_, Value>(agent, "pay", &order).await;
    assert!(matches!(waiting, Err(CallError::Waiting(_))), "{waiting:?}");
}

/// The orders on the page, once it shows `count` of them.
async fn orders(browser: &mut Browser, count: u64) -> Vec<String> {
    eventually(async || (browser.count(".request").await == count).then_some(())).await;
    let mut orders = Vec::new();
    for index in 0..count {
        orders.push(browser.read(&format!(".action .string >> nth={index}")).await.replace('"', ""));
    }
    orders
}

// The agents must go on while the test's thread writes to the browser.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium; run by cargo xtask interop"]
async fn requests_come_oldest_first_are_searched_and_keep_their_drafts() {
    let mut fleet = Fleet::open().await;
    let _agents = [fleet.payer("north").await, fleet.payer("south").await];
    let client = fleet.client().await;
    let person = User::new("corp", "17").unwrap().with_name(Some(format!("Support {MARKUP}")));
    ask(&client, "south", json!({"order": "Lamp"})).await;
    ask(&client.for_user(person), "north", json!({"order": "Desk"})).await;
    ask(&client, "south", json!({"order": "Chair"})).await;

    let browser = &mut fleet.browser;
    browser.click("nav >> text=Approvals").await;
    assert_eq!(orders(browser, 3).await, ["Lamp", "Desk", "Chair"]);
    assert_eq!(browser.read(".approver bdi").await, format!("Support {MARKUP}"));
    assert_eq!(browser.count("main :is(img, script, b)").await, 0);
    assert_eq!(browser.count(".facts div:has(dt:text-is('Asked')) time").await, 3);

    browser.choose("[name=agent]", "south").await;
    assert_eq!(orders(browser, 2).await, ["Lamp", "Chair"]);
    browser.fill("[name=search]", "SUPPORT desk").await;
    browser.press("[name=search]", "Enter").await;
    browser.read("text=No request fits").await;
    browser.choose("[name=agent]", "All agents").await;
    assert_eq!(orders(browser, 1).await, ["Desk"]);

    let draft = "Name the invoice\nand its date";
    browser.fill("textarea", draft).await;
    browser.click("text=Open run").await;
    browser.read("h1:text-is('Run of pay')").await;
    browser.go_back().await;
    assert_eq!(browser.value("textarea").await, draft);
    assert_eq!(browser.value("[name=search]").await, "SUPPORT desk");

    browser.click("text=Open request").await;
    browser.read("h1:text-is('Approval')").await;
    browser.reload().await;
    assert_eq!(orders(browser, 1).await, ["Desk"]);
    assert_eq!(browser.value("textarea").await, draft);
    browser.click("button:text-is('Request changes')").await;
    browser.read(".request .badge:text-is('Changes requested')").await;

    // The address outlasts the request, and one that names none says so.
    browser.reload().await;
    browser.read(".votes li:has-text('Changes requested'):has-text('user/ada')").await;
    let address = browser.address().await;
    browser.open(&format!("{address}0")).await;
    browser.read("text=No such request waits for you").await;
    browser.click("text=All approvals").await;
    assert_eq!(orders(browser, 2).await, ["Lamp", "Chair"]);
    assert_eq!(browser.value("textarea").await, "");
    assert_eq!(browser.close().await, json!([]));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium; run by cargo xtask interop"]
async fn a_quorum_shows_who_has_answered_and_a_late_approver_is_told_what_was_decided() {
    let mut fleet = Fleet::open().await;
    let _agent = fleet.payer("north").await;
    let (client, colleague) = (fleet.client().await, fleet.colleague("north").await);
    let oldest = async || colleague.list("").await.unwrap().approvals.remove(0).id;
    ask(&client, "north", json!({"order": "Desk", "quorum": 2})).await;

    let browser = &mut fleet.browser;
    browser.click("nav >> text=Approvals").await;
    browser.read("text=0 of 2").await;
    browser.click("button:text-is('Approve')").await;
    browser.read("text=You have approved. It waits for 1 more person.").await;
    browser.reload().await;
    browser.read(&format!("{OPEN}:has-text('1 of 2') .votes li:has-text('user/ada')")).await;
    browser.read("button:text-is('Approve')[aria-disabled]").await;
    assert_eq!(browser.count(".tally").await, 0);
    colleague.decide(ApprovalDecision::approve(oldest().await)).await.unwrap();
    browser.read(".request.settled:has-text('2 of 2') .votes li:has-text('user/colleague')").await;

    ask(&client, "north", json!({"order": "Lamp"})).await;
    let request = oldest().await;
    browser.read(OPEN).await;
    // With no word from the hub, the page still offers the request after it has ended.
    fleet.hub = None;
    browser.read("text=The hub is down").await;
    colleague.decide(ApprovalDecision::reject(request)).await.unwrap();
    browser.click(&format!("{OPEN} button:text-is('Approve')")).await;
    let told = browser.read(".notice:has-text('Your answer came too late. Rejected')").await;
    assert!(told.contains("user/colleague"), "{told}");
    assert_eq!(browser.close().await, json!([]));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium; run by cargo xtask interop"]
async fn a_request_with_long_names_fits_a_phone_and_is_answered_there() {
    let (mut fleet, name) = (Fleet::open().await, "reconciliation".repeat(4));
    let _agent = fleet.payer(&name).await;
    let person = User::new("corp", "x".repeat(200)).unwrap();
    ask(&fleet.client().await.for_user(person), &name, json!({"order": "y".repeat(300)})).await;

    let browser = &mut fleet.browser;
    browser.resize(360).await;
    for (link, shown) in [
        ("nav >> text=Approvals", OPEN),
        ("text=Open request", "h1:text-is('Approval')"),
        ("button:text-is('Approve')", ".votes li"),
    ] {
        browser.click(link).await;
        browser.read(shown).await;
        assert_eq!(browser.overflowing(BOXES).await, json!([]), "{link}");
    }
    assert_eq!(browser.close().await, json!([]));
}
