//! Keycloak, a hub, a gateway, the Rust agent `desk`, and the Python agents `payments` and `assistant` behind sidecars.

use std::{
    collections::HashMap,
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};

use super::assistant::Assistant;
use crate::harness::{Browser, Caller, Domain, Keycloak, Process, free_address, id, workspace_root};

/// The client of Keycloak's whose tokens the gateway takes.
pub(super) const SIGN_IN: &str = "weave-sign-in";

const AGENTS: [&str; 5] = ["hub", "payments", "desk", "gateway", "assistant"];

pub(super) struct Company {
    pub(super) keycloak: Keycloak,
    /// The gateway's, for people.
    pub(super) url: String,
    running: HashMap<&'static str, Process>,
    commands: HashMap<&'static str, Command>,
    _python: Process,
    pub(super) assistant: Assistant,
    pub(super) domain: Domain,
}

impl Company {
    pub(super) async fn start() -> Self {
        let (keycloak, domain) = (Keycloak::start().await, Domain::new());
        fs::copy(workspace_root().join("interop/keycloak/company.rego"), domain.policy_file()).unwrap();
        let mut python = Process::python("paying_agent.py");
        let mut python = Process::start_logged(python.arg(ledger(&domain)), &log(&domain, "python"));
        let upstream = format!("http://{}", python.report().await["address"].as_str().unwrap());
        let assistant = Assistant::start(&domain, &keycloak).await;

        // An agent that is killed comes back at its address.
        let (addresses, for_people) =
            (HashMap::from(AGENTS.map(|name| (name, free_address()))), free_address());
        fs::write(domain.folder().join("client-secret"), Keycloak::CLIENT_SECRET).unwrap();
        fs::write(domain.folder().join("sealing-key"), "only for this test, and so not random at all")
            .unwrap();
        let exchange = json!({"client_id": "weave", "client_secret_file": "client-secret", "audiences": {"calendar": {}}});
        let issuer =
            json!({"url": keycloak.url, "audience": "weave", "client_id": SIGN_IN, "exchange": exchange});
        let operators = json!(["group:corp/operators"]);
        let gateway = json!({"listen": for_people, "sealing_key_file": "sealing-key", "issuers": {"corp": issuer}, "console": {"operators": operators}});
        let commands = [
            ("hub", json!({"hub_server": {"operators": operators}})),
            ("payments", json!({"sidecar": {"upstream": upstream}})),
            ("desk", json!({})),
            ("assistant", assistant.sections.clone()),
            ("gateway", json!({"gateway": gateway})),
        ]
        .map(|(name, sections)| {
            (name, command(name, domain.config(name, in_fleet(name, sections, &addresses))))
        });

        let (url, commands) = (format!("http://{for_people}"), commands.into());
        let mut company =
            Self { keycloak, url, running: HashMap::new(), commands, _python: python, assistant, domain };
        for name in AGENTS {
            company.restart(name).await;
        }
        company
    }

    /// Kills the agent with SIGKILL, if it runs, and starts it.
    pub(super) async fn restart(&mut self, name: &'static str) {
        self.running.remove(name);
        let mut process =
            Process::start_logged(self.commands.get_mut(name).unwrap(), &log(&self.domain, name));
        let sign = match name {
            "desk" => r#""listening""#,
            "gateway" => &self.url,
            _ => "listening on https://",
        };
        process.wait_for(|line| line.contains(sign).then_some(())).await;
        self.running.insert(name, process);
    }

    /// Stops the agents as Ctrl-C does, so that they write out what they hold.
    pub(super) fn stop(&mut self) {
        for name in AGENTS.iter().rev() {
            self.running.remove(name).unwrap().interrupt();
        }
    }

    pub(super) async fn access_token(&self, person: &str) -> String {
        self.keycloak.tokens_of(person, SIGN_IN).await["access_token"].as_str().unwrap().into()
    }

    /// The official Python client, which calls `desk` with that person's token.
    pub(super) async fn client(&self, person: &str) -> Caller {
        let mut client = Process::python("a2a_client.py");
        client.args([&format!("{}/desk", self.url), "JSONRPC"]);
        Caller::of(Process::start(client.env("BEARER_TOKEN", self.access_token(person).await)))
    }

    /// A browser of the person's own, which opens `address` and signs in on the way.
    pub(super) async fn browser(&self, person: &str, address: &str) -> Browser {
        let mut browser = Browser::start();
        browser.open(address).await;
        browser.click("a:text-is('Sign in')").await;
        self.keycloak.sign_in(&mut browser, person).await;
        browser
    }

    /// Runs `weave` as a person whose tokens are kept in `home`.
    pub(super) fn weave(&self, home: &Path, arguments: &[&str]) -> Process {
        let mut weave = Process::binary("weave");
        weave.env("WEAVE_TOKEN_FILE", home.join("tokens.json")).env("WEAVE_GATEWAY", &self.url);
        Process::start_logged(weave.current_dir(home).args(arguments), &log(&self.domain, "terminal"))
    }

    /// What the Python agent has paid, each with the headers that it was sent.
    pub(super) fn payments(&self) -> Vec<Value> {
        entries(&ledger(&self.domain))
    }
}

pub(super) fn entries(ledger: &Path) -> Vec<Value> {
    fs::read_to_string(ledger).unwrap_or_default().lines().map(|line| line.parse().unwrap()).collect()
}

fn in_fleet(name: &str, mut sections: Value, addresses: &HashMap<&str, SocketAddr>) -> Value {
    sections["server"] = json!({"host": "127.0.0.1", "port": addresses[name].port()});
    sections["people"] = json!({"gateways": [id("gateway")]});
    // As much as can be is written down, for the search for tokens.
    sections["observability"] = json!({"logging": {"level": "debug"}});
    sections["authorization"] =
        json!({"policy_files": ["policy.rego"], "audit": {"include_arguments": true}});
    if name != "hub" {
        sections["hub"] = json!({"address": addresses["hub"]});
        // The gateway is left out, so that the hub must tell where it is.
        for peer in ["desk", "payments", "assistant"].into_iter().filter(|peer| *peer != name) {
            sections["peers"][peer] = json!({"spiffe_id": id(peer), "address": addresses[peer]});
        }
    }
    sections
}

fn command(name: &str, config: PathBuf) -> Command {
    let mut command = Process::binary(if name == "desk" { "reference-agent" } else { "weave" });
    match name {
        "desk" => command.arg(config),
        "payments" | "assistant" => command.arg("--config").arg(config).arg("sidecar"),
        _ => command.arg("--config").arg(config).arg(name),
    };
    command
}

fn ledger(domain: &Domain) -> PathBuf {
    domain.folder().join("ledger.jsonl")
}

pub(super) fn log(domain: &Domain, name: &str) -> PathBuf {
    domain.folder().join(format!("{name}.log"))
}
