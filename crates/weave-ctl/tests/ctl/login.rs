//! `weave login`, and the commands that then go through a real `weave gateway`.

mod calls;
mod operators;
mod signing_in;
mod tokens;

use std::{fs, path::PathBuf, time::Duration};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::{Child, ChildStderr, Command},
    time::{sleep, timeout},
};
use url::Url;
use weave::{agent::RunningAgent, prelude::*};
use weave_dev::{DevCa, DevIssuer, DevPerson};

use crate::fixture::{PATIENCE, REVIEWER, Ran, WORKER, config, finish, run, weave};

const GATEWAY: &str = "spiffe://example.org/agent/gateway";
const ARCHIVE: &str = "spiffe://example.org/agent/archive";
/// A subject is any text.
const ODD_NAME: &str = "auth|a b/\u{1b}[2J";
const TICKS: u32 = 40;

const PASSWORD: &str = "of these tests";
const POLICY: &str = r#"package test
default allow := false
allow if input.action != "guarded"
allow if "finance" in input.user.groups
deny_reason := "only for finance"
"#;

/// Two agents in this process, behind a gateway with the issuer `corp`.
struct Company {
    dir: TempDir,
    ca: DevCa,
    issuer: DevIssuer,
    worker: RunningAgent,
    _archive: RunningAgent,
    url: String,
    _gateway: Child,
}

/// A `weave login` that waits for its person.
pub(crate) struct Waiting {
    process: Child,
    stderr: BufReader<ChildStderr>,
    said: String,
    page: Url,
}

impl Company {
    async fn start() -> Self {
        Self::with(|_| {}).await
    }

    /// `edit` gets the gateway's config.
    async fn with(edit: impl FnOnce(&mut Value)) -> Self {
        Self::under(DevCa::new("example.org".parse().unwrap()).unwrap(), edit).await
    }

    async fn under(ca: DevCa, edit: impl FnOnce(&mut Value)) -> Self {
        let dir = TempDir::new().unwrap();
        fs::write(dir.path().join("policy.rego"), POLICY).unwrap();
        let save = |settings: &Value| {
            let path = dir.path().join(format!("{}.json", settings["agent"]["name"].as_str().unwrap()));
            fs::write(&path, settings.to_string()).map(|()| path).unwrap()
        };
        let mut peers = json!({});
        let mut serve = async |id: &str| {
            let mut settings = config(&ca, dir.path(), id);
            settings["server"] = json!({"host": "127.0.0.1", "port": 0});
            settings["tasks"] = json!({"store": "memory", "operators": [REVIEWER]});
            (settings["people"], settings["peers"]) = (json!({"gateways": [GATEWAY]}), peers.clone());
            let agent = Agent::from_file(save(&settings)).unwrap();
            let agent = capabilities().into_iter().fold(agent, Agent::capability).start().await.unwrap();
            peers[id.rsplit('/').next().unwrap()] = json!({"spiffe_id": id, "address": agent.local_addr()});
            agent
        };
        let (archive, worker) = (serve(ARCHIVE).await, serve(WORKER).await);

        let issuer = issuer().await;
        let mut settings = config(&ca, dir.path(), GATEWAY);
        settings["server"] = json!({"host": "127.0.0.1", "port": 0});
        (settings["tasks"], settings["peers"]) = (json!({"store": "memory"}), peers);
        settings["gateway"] = json!({"listen": "127.0.0.1:0", "issuers": {"corp": section(&issuer)}});
        edit(&mut settings);
        let log = fs::File::create(dir.path().join("gateway.log")).unwrap();
        let mut gateway =
            weave(&["gateway", "--json", "--config"]).arg(save(&settings)).stderr(log).spawn().unwrap();
        let (mut lines, mut said) = (BufReader::new(gateway.stdout.as_mut().unwrap()), String::new());
        while !said.ends_with("\n}\n") {
            let read = timeout(PATIENCE, lines.read_line(&mut said)).await.unwrap().unwrap();
            assert_ne!(read, 0, "{said}");
        }
        let url =
            serde_json::from_str::<Value>(&said).unwrap()["gateway_url"].as_str().expect(&said).to_owned();
        Self { dir, ca, issuer, worker, _archive: archive, url, _gateway: gateway }
    }

    /// Each person has a home folder of their own.
    fn home(&self, person: &str) -> PathBuf {
        self.dir.path().join(person.replace(|c: char| !c.is_ascii_alphanumeric(), "-"))
    }

    fn token_file(&self, person: &str) -> PathBuf {
        self.home(person).join(".config/weave/tokens.json")
    }

    /// Their latest sign-in, as it is kept.
    fn kept(&self, person: &str) -> Value {
        let mut file: Value = serde_json::from_slice(&fs::read(self.token_file(person)).unwrap()).unwrap();
        file["logins"].as_array_mut().unwrap().pop().unwrap_or_default()
    }

    fn keep(&self, person: &str, login: &Value) {
        fs::write(self.token_file(person), json!({"logins": [login]}).to_string()).unwrap();
    }

    fn command(&self, person: &str, arguments: &[&str]) -> Command {
        let mut command = weave(arguments);
        command.current_dir(&self.dir).env("HOME", self.home(person)).env("BROWSER", "/bin/true");
        command
    }

    async fn run(&self, person: &str, arguments: &[&str]) -> Ran {
        run(&mut self.command(person, arguments)).await
    }

    async fn begin_login(&self, person: &str, flags: &[&str]) -> Waiting {
        Waiting::start(self.command(person, &["login", &self.url]).args(flags)).await
    }

    async fn sign_in(&self, person: &str) -> Ran {
        self.begin_login(person, &[]).await.pick(person).await.exits(0)
    }

    /// The config of an operator of the worker, who has an SVID.
    fn operator(&self) -> PathBuf {
        let (mut settings, path) =
            (config(&self.ca, self.dir.path(), REVIEWER), self.dir.path().join("reviewer.json"));
        settings["peers"] = json!({"worker": {"spiffe_id": WORKER, "address": self.worker.local_addr()}});
        fs::write(&path, settings.to_string()).map(|()| path).unwrap()
    }
}

impl Waiting {
    pub(crate) async fn start(login: &mut Command) -> Self {
        let mut process = login.spawn().unwrap();
        let (mut stderr, mut said) = (BufReader::new(process.stderr.take().unwrap()), String::new());
        loop {
            let read = timeout(PATIENCE, stderr.read_line(&mut said)).await.unwrap().unwrap();
            assert_ne!(read, 0, "it showed no address: {said}");
            if let Some(page) = said.lines().find(|line| line.starts_with("  http")) {
                return Self { page: page.trim().parse().unwrap(), process, stderr, said };
            }
        }
    }

    /// Does as a browser in which somebody gives the password and clicks on that name.
    pub(crate) async fn pick(mut self, person: &str) -> Ran {
        let shown = self.said.lines().find_map(|line| line.strip_prefix("the password of `weave dev` is "));
        self.page.query_pairs_mut().append_pair("password", shown.unwrap_or(PASSWORD));
        self.open_with("login_hint", person).await
    }

    async fn open_with(mut self, name: &str, value: &str) -> Ran {
        self.page.query_pairs_mut().append_pair(name, value);
        assert_eq!(browse(self.page.as_str()).await, 200);
        self.finish().await
    }

    fn parameter(&self, name: &str) -> Option<String> {
        self.page.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
    }

    async fn finish(mut self) -> Ran {
        let ran = finish(self.process).await;
        self.stderr.read_to_string(&mut self.said).await.unwrap();
        Ran { stderr: self.said, ..ran }
    }
}

/// The status of the last page, after redirects.
pub(crate) async fn browse(url: &str) -> u16 {
    let browser = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    browser.get(url).send().await.unwrap().status().as_u16()
}

async fn issuer() -> DevIssuer {
    let people =
        [("support", "support"), ("finance-1", "finance"), ("finance-2", "finance"), (ODD_NAME, "odd")];
    let issuer = DevIssuer::start(people.map(|(name, group)| DevPerson::new(name, &[group]))).await.unwrap();
    issuer.set_password(PASSWORD);
    issuer
}

fn section(issuer: &DevIssuer) -> Value {
    json!({"url": issuer.url(), "audience": DevIssuer::AUDIENCE, "client_id": DevIssuer::CLIENT_ID})
}

fn capabilities() -> Vec<Capability> {
    vec![
        Capability::new("who", |ctx: Context, _: NoInput| async move {
            Ok(ctx.user().map_or_else(|| ctx.caller().to_string(), ToString::to_string))
        }),
        Capability::new("guarded", |_: Context, _: NoInput| async { Ok(()) }),
        Capability::new("greet", |ctx: Context, _: NoInput| async move {
            Ok(format!("Hello, {}", ctx.ask("Who is there?").await?.text()))
        }),
        Capability::new("tick", |ctx: Context, _: NoInput| async move {
            for number in 1..=TICKS {
                sleep(Duration::from_millis(200)).await;
                ctx.chunk(format!("{number} "), number == TICKS).await?;
            }
            Ok(())
        }),
        Capability::new("refund", |ctx: Context, quorum: u32| async move {
            let approval = Approval::of(&"refund").approvers("group:corp/finance").quorum(quorum);
            Ok(ctx.approval(approval).await?.is_approved())
        }),
        Capability::new("file", |ctx: Context, _: NoInput| async move {
            ctx.approval(Approval::of(&"file").approvers("group:corp/finance")).await?;
            Ok(ctx.call::<_, String>("archive", "who", &json!({})).await?)
        }),
    ]
}
