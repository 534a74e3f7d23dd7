//! The Python and TypeScript clients, each in both revisions.

use std::{
    fs,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use futures::future::join_all;
use reqwest::{Url, redirect::Policy};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use weave::{
    Config,
    agent::{ApprovalDecision, Outbound, sidecar::SidecarAgent},
    client::plain_http,
    gateway::GatewayAgent,
    prelude::*,
};
use weave_dev::{DevIssuer, DevPerson};

use super::{agent, fixture, serve};
use crate::harness::{Domain, Process, eventually, id, in_time, provided, workspace_root};

const POLICY: &str = r#"package test
allow if input.action != "books"
allow if "finance" in input.user.groups
require_approval contains {"approvers": ["spiffe://example.org/user/*"]} if {
    [input.direction, input.action] in [["inbound", "refund"], ["outbound", "erase"]]
}
"#;

const CLIENTS: [(&str, &str); 5] =
    [("python", "legacy"), ("python", "auto"), ("node", "legacy"), ("node", "auto"), ("node", "tasks")];

struct Fleet {
    domain: Domain,
    shop: RunningAgent,
    refunds: Arc<AtomicUsize>,
}

impl Fleet {
    async fn start() -> Self {
        let (domain, refunds) = (Domain::new(), Arc::<AtomicUsize>::default());
        fs::write(domain.policy_file(), POLICY).unwrap();
        let counted = refunds.clone();
        let refund = Capability::new("refund", move |_: Context, _: NoInput| {
            let count = counted.fetch_add(1, SeqCst) + 1;
            async move { Ok(format!("refund {count}")) }
        });
        let greet = Capability::new("greet", |ctx: Context, _: NoInput| async move {
            ctx.progress("asking").await?;
            let first = ctx.ask("First name?").await?.text();
            Ok(json!({"name": [first, ctx.ask("Last name?").await?.text()], "user": ctx.user()}))
        });
        let books = Capability::new("books", |_: Context, _: NoInput| async { Ok("balanced") });
        let shop = agent(&domain, "shop", json!({"people": {"gateways": [id("gateway")]}}));
        Self {
            shop: shop.capability(refund).capability(greet).capability(books).start().await.unwrap(),
            domain,
            refunds,
        }
    }

    fn peers(&self) -> Value {
        json!({"shop": {"address": self.shop.local_addr()}})
    }

    /// A person with an SVID, who knows `agent` as `peer`.
    async fn person(&self, name: &str, agent: &RunningAgent) -> Outbound {
        let peer = json!({"spiffe_id": agent.id(), "address": agent.local_addr()});
        let sections = json!({"agent": {"spiffe_id": format!("spiffe://example.org/user/{name}")}, "peers": {"peer": peer}});
        Config::from_file(self.domain.config(name, sections)).unwrap().outbound().await.unwrap()
    }

    /// Calls `tool`, has `agent`'s request approved, and gives the text of the result.
    async fn approved(&self, client: &mut Process, mode: &str, tool: &str, agent: &RunningAgent) -> Value {
        let pending = client.ask(call(tool)).await;
        let is_pending = pending["content"][0]["text"].as_str().is_some_and(|it| it.starts_with("pending"));
        assert!(if mode == "tasks" { pending["status"] == "working" } else { is_pending }, "{pending}");
        let desk = self.person("approver", agent).await.approvals("peer").unwrap();
        let request = eventually(async || desk.list("").await.unwrap().approvals.pop()).await;
        desk.decide(ApprovalDecision::approve(request.id)).await.unwrap();
        let mut result = if mode == "tasks" {
            client.report().await["result"].take()
        } else {
            client.ask(call(tool)).await
        };
        result["content"][0]["text"].take()
    }
}

fn script(language: &str, mode: &str, url: &str) -> Command {
    let mut script = match language {
        "python" => Process::python("tools/http_client.py"),
        _ => provided("WEAVE_TEST_NODE"),
    };
    if language == "node" {
        script.arg(workspace_root().join("interop/node/mcp-client.js"));
    }
    script.args([mode, url]);
    script
}

fn call(tool: &str) -> Value {
    json!({"name": tool, "arguments": {}, "answers": ["First", "Last"]})
}

async fn listed(client: &mut Process, mode: &str) -> Value {
    let mut report = client.report().await;
    assert_eq!(report["version"], if mode == "legacy" { "2025-11-25" } else { "2026-07-28" }, "{report}");
    report["tools"].take()
}

/// Gives the person for whom the agent was called.
async fn greeted(client: &mut Process) -> Value {
    let mut result = client.ask(call("shop__greet")).await;
    assert_eq!(result["structuredContent"]["name"], json!(["First", "Last"]), "{result}");
    assert_eq!(result["questions"], json!(["First name?", "Last name?"]));
    // The TypeScript client adds a note of its own for each question.
    assert_eq!(result["notes"][0], "asking");
    result["structuredContent"]["user"].take()
}

#[tokio::test]
#[ignore = "needs the MCP SDKs; run by cargo xtask interop"]
async fn the_official_mcp_clients_use_tools_and_peers_at_an_egress() {
    let tests = CLIENTS.map(async |(language, mode)| {
        let (fleet, (sender, mut tokens)) = (Fleet::start().await, mpsc::unbounded_channel());
        let (tools, _tools) = serve(fixture::tool_server).await;
        let (upstream, _upstream) = serve(|url| fixture::upstream(url, sender)).await;
        let sections = json!({
            "sidecar": {"upstream": upstream, "egress": "127.0.0.1:0"},
            "ai": {"mcp_servers": {"fixture": {"url": tools}}},
            "peers": fleet.peers(),
        });
        let sidecar = agent(&fleet.domain, "guard", sections).start().await.unwrap();
        fleet.person("caller", &sidecar).await.call::<_, Value>("peer", "work", "Go").detach().await.unwrap();
        let (url, token) = (
            format!("http://{}/_mcp", sidecar.egress_addr().unwrap()),
            in_time(tokens.recv()).await.unwrap(),
        );

        let mut client = Process::start(script(language, mode, &format!("{url}/fixture")).arg(&token));
        assert_eq!(listed(&mut client, mode).await[1], "erase");
        assert_eq!(fleet.approved(&mut client, mode, "erase", &sidecar).await, "done");
        if mode == "tasks" {
            return;
        }
        assert_eq!(client.ask(call("test_tool_with_progress")).await["notes"], json!(["0%", "50%", "100%"]));

        let mut client = Process::start(script(language, mode, &url).arg(&token));
        let tools = listed(&mut client, mode).await.to_string();
        assert!(
            tools.contains("fixture__erase") && tools.contains("shop__greet") && !tools.contains("books"),
            "{tools}"
        );
        assert_eq!(
            client.ask(call("fixture__test_image_content")).await["content"][0]["mimeType"],
            "image/png"
        );
        assert!(client.ask(call("shop__books")).await["refused"].is_string());
        assert!(greeted(&mut client).await.is_null());
    });
    join_all(tests).await;
}

#[tokio::test]
#[ignore = "needs the MCP SDKs; run by cargo xtask interop"]
async fn the_official_mcp_clients_sign_in_at_a_gateway() {
    let tests = CLIENTS.map(async |(language, mode)| {
        let people = [DevPerson::new("support-1", &["support"]), DevPerson::new("finance-1", &["finance"])];
        let (fleet, issuer) = (Fleet::start().await, DevIssuer::start(people).await.unwrap());
        let corp = json!({"url": issuer.url(), "audience": DevIssuer::AUDIENCE});
        let sections =
            json!({"gateway": {"listen": "127.0.0.1:0", "issuers": {"corp": corp}}, "peers": fleet.peers()});
        let gateway = agent(&fleet.domain, "gateway", sections).start().await.unwrap();
        let url = format!("{}/_mcp", gateway.gateway_url().unwrap());

        let mut client =
            Process::start(script(language, mode, &url).args([issuer.url(), DevIssuer::CLIENT_ID]));
        let (person, tools) = match mode {
            "legacy" => ("support-1", json!(["shop__greet", "shop__refund"])),
            _ => ("finance-1", json!(["shop__books", "shop__greet", "shop__refund"])),
        };
        let asked = sign_in(&issuer, person, client.report().await["sign_in"].as_str().unwrap()).await;
        assert!(asked.query_pairs().any(|(name, value)| name == "resource" && value == url), "{asked}");
        assert_eq!(listed(&mut client, mode).await, tools);
        assert_eq!(fleet.approved(&mut client, mode, "shop__refund", &fleet.shop).await, "refund 1");
        if mode != "tasks" {
            assert_eq!(greeted(&mut client).await["subject"], issuer.claims(person)["sub"]);
        }
        assert_eq!(fleet.refunds.load(SeqCst), 1);
    });
    join_all(tests).await;
}

/// Does what a person does in a browser, and gives the address of the issuer's form.
async fn sign_in(issuer: &DevIssuer, person: &str, page: &str) -> Url {
    let browser = plain_http::client(false).redirect(Policy::limited(3)).build().unwrap();
    let form = browser.get(page).send().await.unwrap().error_for_status().unwrap().url().clone();
    let mut filled = form.clone();
    filled.query_pairs_mut().append_pair("login_hint", person).append_pair("password", &issuer.password());
    browser.get(filled).send().await.unwrap().error_for_status().unwrap();
    form
}
