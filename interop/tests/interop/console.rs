//! Chromium opens `weave console`, over a hub and agents that are processes of their own.

mod approvals;
mod runs;
mod tasks;
mod truth;

use std::{path::PathBuf, time::Duration};

use serde_json::{Value, json};
use weave::{
    Agent, Config,
    agent::{CallError, Capability, Outbound, RunningAgent},
    hub::HubClient,
};

use crate::harness::{Browser, Domain, Process, in_time};

const OPERATOR: &str = "spiffe://example.org/user/ada";
const MARKUP: &str = r#"<img src=x onerror=alert(1)><script>alert(2)</script><b>bold</b> &amp; "quoted""#;
const OPEN: &str = ".request:has(.badge:text-is('Awaits approval'))";
const BOXES: &str = "body, .card, .panel, .tile";
/// The browser has its turn while the call waits.
const CALL_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// A hub, and a browser on its console.
struct Fleet {
    browser: Browser,
    hub: Option<Process>,
    membership: Value,
    agents: Vec<Process>,
    _console: Process,
    domain: Domain,
}

impl Fleet {
    async fn open() -> Self {
        let domain = Domain::new();
        let sections = json!({"server": loopback(), "hub_server": {"operators": [OPERATOR]}});
        let mut hub = weave(domain.config("hub", sections), "hub");
        let address = hub.wait_for(|line| line.strip_prefix("listening on https://").map(String::from)).await;
        let membership = json!({"address": address});

        let sections = json!({"agent": {"spiffe_id": OPERATOR}, "hub": membership});
        let mut console = weave(domain.config("ada", sections), "console");
        let url = console.wait_for(|line| line.strip_prefix("console at ").map(String::from)).await;

        let mut browser = Browser::start();
        browser.open(url.split('#').next().unwrap()).await;
        browser.read("text=This tab has no valid token").await;
        browser.open(&url).await;
        browser.read("text=No calls yet").await;
        assert!(!browser.address().await.contains("token"));
        Self { browser, hub: Some(hub), membership, agents: Vec::new(), _console: console, domain }
    }

    /// Starts a reference agent, and waits until the open page lists it.
    async fn add(&mut self, name: &str, sections: Value) {
        let config = self.member(name, sections);
        self.agents.push(Process::start(Process::binary("reference-agent").arg(config)));
        self.await_listing(name).await;
    }

    /// Likewise for an agent in this process, whose capabilities are all durable.
    async fn start(
        &mut self,
        name: &str,
        sections: Value,
        capabilities: impl IntoIterator<Item = Capability>,
    ) -> RunningAgent {
        let agent = Agent::from_file(self.member(name, sections)).unwrap();
        let agent = capabilities.into_iter().fold(agent, |agent, one| agent.capability(one.durable()));
        let agent = agent.start().await.unwrap();
        self.await_listing(name).await;
        agent
    }

    fn member(&self, name: &str, mut sections: Value) -> PathBuf {
        (sections["server"], sections["hub"]) = (loopback(), self.membership.clone());
        self.domain.config(name, sections)
    }

    async fn await_listing(&mut self, name: &str) {
        self.browser.click("nav >> text=Agents").await;
        self.browser.read(&format!("article[aria-label={name}] >> text=Healthy")).await;
    }

    async fn client(&self) -> Outbound {
        let config = self.domain.config("client", json!({"hub": self.membership}));
        Config::from_file(config).unwrap().outbound().await.unwrap()
    }

    async fn operator(&self) -> HubClient {
        let sections = json!({"agent": {"spiffe_id": OPERATOR}, "hub": self.membership});
        Config::from_file(self.domain.config("operator", sections)).unwrap().hub_client().await.unwrap()
    }

    /// Has `agent` call a capability of `worker`, and gives the output.
    async fn relay(
        &self,
        agent: &'static str,
        capability: &'static str,
        input: Value,
    ) -> impl Future<Output = Result<Value, CallError>> + use<> {
        let outbound = self.client().await;
        let relay = json!({"target": "worker", "capability": capability, "input": input});
        let call = outbound.call(agent, "relay", &relay).timeout(CALL_TIMEOUT);
        let running = tokio::spawn(call.into_future());
        async { in_time(running).await.unwrap() }
    }
}

fn loopback() -> Value {
    json!({"host": "127.0.0.1", "port": 0})
}

fn weave(config: PathBuf, command: &str) -> Process {
    Process::start(Process::binary("weave").arg("--config").arg(config).arg(command))
}

#[tokio::test]
#[ignore = "needs Chromium; run by cargo xtask interop"]
async fn a_denied_call_is_found_markup_stays_text_and_a_caller_is_suspended() {
    let mut fleet = Fleet::open().await;
    fleet.add("worker", json!({})).await;
    fleet.add("outcast", json!({"agent": {"description": MARKUP}})).await;
    assert_eq!(fleet.browser.read("article[aria-label=outcast] .description").await, MARKUP);
    assert_eq!(fleet.browser.count("main :is(img, script, b)").await, 0);

    fleet.browser.click("nav >> text=Overview").await;
    fleet.relay("outcast", "echo", json!("hello")).await.await.unwrap_err();
    let browser = &mut fleet.browser;
    browser.click(".graph .denied[aria-label^='outcast to worker']").await;
    let denial = browser.read("tr:has-text('outcasts stay out')").await;
    for word in ["Denied", "by the callee", "outcast", "worker", "echo"] {
        assert!(denial.contains(word), "{word} is not in {denial}");
    }
    browser.click("tr:has-text('outcasts stay out') >> text=Open run").await;
    browser.read(".tree summary:has-text('outcast runs relay'):has-text('Failed')").await;
    browser.read(".tree summary:has-text('calls worker'):has-text('Denied')").await;

    browser.click("nav >> text=Agents").await;
    browser.click("article[aria-label=outcast] a").await;
    browser.fill("#reason", MARKUP).await;
    browser.press("#reason", "Enter").await;
    assert_eq!(browser.read(".suspend q").await, MARKUP);
    assert_eq!(browser.count("main :is(img, script, b)").await, 0);
    browser.click("text=Lift suspension").await;
    browser.read("#reason").await;
    assert_eq!(browser.close().await, json!([]));
}

#[tokio::test]
#[ignore = "needs Chromium; run by cargo xtask interop"]
async fn a_waiting_deploy_is_approved_and_another_is_sent_back_with_the_hub_down() {
    let mut fleet = Fleet::open().await;
    fleet.add("worker", json!({})).await;
    fleet.add("planner", json!({})).await;
    fleet.browser.click("nav >> text=Approvals").await;
    fleet.browser.read("text=Nothing waits for you").await;

    let output = fleet.relay("planner", "deploy", json!({"environment": "production"})).await;
    assert_eq!(fleet.browser.read(".action").await, "{\n  \"environment\": \"production\"\n}");
    let request = fleet.browser.read(".request").await;
    assert!(request.contains("planner") && request.contains("client"), "{request}");
    fleet.browser.press("button:text-is('Approve')", "Enter").await;
    fleet.browser.read(".request .badge:text-is('Approved')").await;
    assert_eq!(output.await.unwrap(), json!({"decision": "approved", "approver": OPERATOR}));

    fleet.browser.click("nav >> text=Runs").await;
    fleet.browser.click("a.run:text-is('relay')").await;
    fleet.browser.read(".tree summary:has-text('worker runs deploy'):has-text('Completed')").await;
    fleet.browser.read("[aria-label=Approvals] .answers li:has-text('Approved'):has-text('user/ada')").await;

    fleet.browser.click("nav >> text=Approvals").await;
    let disguised = "stag\u{200b}ing\u{202e}<b>\u{e0041}";
    let output = fleet.relay("planner", "deploy", json!({"environment": disguised})).await;
    let browser = &mut fleet.browser;
    assert_eq!(browser.read(".action .string").await, "\"stagU+200BingU+202E<b>U+E0041\"");
    browser.read("text=This action holds 3 invisible characters").await;

    fleet.hub = None;
    browser.read("text=The hub is down").await;
    browser.click("text=Request changes").await;
    browser.read("text=Say what to change").await;
    browser.fill("textarea", "Name a real environment").await;
    browser.click("button:text-is('Request changes')").await;
    browser.read(".request .badge:text-is('Changes requested')").await;
    assert_eq!(output.await.unwrap(), json!({"decision": "changes_requested", "approver": OPERATOR}));
    assert_eq!(browser.close().await, json!([]));
}
