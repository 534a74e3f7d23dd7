//! The programs of `examples/refunds`, each of which can be stopped and started again at its address.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    process::{Output, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::TcpStream,
    process::{Child, Command},
};

use crate::{
    fleet::{Fleet, eventually, id, in_time},
    process::lasting_port,
};

pub(super) const ORDERS: usize = 12;
const OPERATOR: &str = "spiffe://example.org/user/developer";

/// The parts that the test kills.
pub(super) struct Programs {
    pub(super) payments: Program,
    pub(super) sidecar: Program,
    pub(super) desk: Program,
}

/// What lasts.
pub(super) struct Site {
    pub(super) fleet: Fleet,
    bank: Program,
    metrics_port: u16,
    operator_config: PathBuf,
    finance_config: PathBuf,
}

pub(super) struct Program {
    /// The program and its arguments.
    line: Vec<PathBuf>,
    variables: Vec<(&'static str, String)>,
    address: SocketAddr,
    child: Option<Child>,
}

/// `store` is that of `payments`.
pub(super) async fn start(store: &str) -> (Site, Programs) {
    let (mut fleet, example) = (Fleet::default(), Path::new(env!("CARGO_MANIFEST_DIR")).join("refunds"));
    for agent in ["desk", "payments"] {
        fs::copy(example.join(agent).join("policy.rego"), fleet.path(&format!("{agent}.rego"))).unwrap();
    }
    write_orders(&fleet, None);
    let python = PathBuf::from(std::env::var_os("WEAVE_TEST_PYTHON").expect("set by cargo xtask interop"));
    let [bank, upstream, egress] = [(); 3].map(|()| SocketAddr::from((Ipv4Addr::LOCALHOST, lasting_port())));
    let bank =
        Program::new(vec![python.clone(), example.join("bank.py"), bank.port().to_string().into()], bank);
    let desk = Program::new(vec![python, example.join("desk/agent.py")], upstream)
        .with("PORT", upstream.port())
        .with("WEAVE_EGRESS_URL", format!("http://{egress}"));

    let metrics_port = lasting_port();
    let settings = json!({
        "agent": {"data_dir": "payments"},
        "observability": {"metrics": {"host": "127.0.0.1", "port": metrics_port}},
        "authorization": {"data_files": ["orders.json"], "audit": {"include_arguments": true}},
        "tasks": {"store": store, "operators": [OPERATOR]},
    });
    let (config, address) = fleet.configure_peer("payments", settings).await;
    let payments = Program::new(vec![env!("CARGO_BIN_EXE_payments").into(), "first".into()], address)
        .with("WEAVE_CONFIG", config.display())
        .with("BANK_URL", format!("http://{}", bank.address));
    let payments = if store == "sqlite" { payments } else { payments.with("WEAVE_TASKS__LEASE_SECONDS", 2) };
    let settings = json!({
        "agent": {"data_dir": "desk"},
        "sidecar": {"upstream": format!("http://{upstream}"), "egress": egress},
        "tasks": {"operators": [OPERATOR]},
    });
    let (config, address) = fleet.configure_peer("desk", settings).await;
    let sidecar = Program::new(vec![weave(), "--config".into(), config, "sidecar".into()], address);

    let operator_config = fleet.configure("developer", OPERATOR.parse().unwrap(), json!({})).await;
    let finance = "spiffe://example.org/user/finance".parse().unwrap();
    let finance_config = fleet.configure("finance", finance, json!({})).await;
    let (mut site, mut programs) = (
        Site { fleet, bank, metrics_port, operator_config, finance_config },
        Programs { payments, sidecar, desk },
    );
    let Programs { payments, sidecar, desk } = &mut programs;
    tokio::join!(site.bank.start(), payments.start(), sidecar.start(), desk.start());
    (site, programs)
}

impl Site {
    pub(super) async fn as_operator(&self, arguments: &[&str]) -> (i32, Value) {
        run_weave(&self.operator_config, arguments).await
    }

    pub(super) async fn as_finance(&self, arguments: &[&str]) -> (i32, Value) {
        run_weave(&self.finance_config, arguments).await
    }

    pub(super) async fn audit_of_payments(&self, task: &str) -> String {
        let log = self.fleet.path("payments/audit.jsonl");
        self.as_operator(&["audit", "search", log.to_str().unwrap(), "--task", task]).await.1.to_string()
    }

    pub(super) async fn metrics_of_payments(&self) -> String {
        let answer = http().get(format!("http://127.0.0.1:{}/metrics", self.metrics_port)).send().await;
        answer.unwrap().text().await.unwrap()
    }

    pub(super) fn drop_order(&self, missing: Option<usize>) {
        write_orders(&self.fleet, missing);
    }

    pub(super) async fn trouble(&self, trouble: Value) {
        let url = format!("http://{}/trouble", self.bank.address);
        http().post(url).json(&trouble).send().await.unwrap().error_for_status().unwrap();
    }

    /// The order of each payment, sorted.
    pub(super) async fn paid(&self) -> Vec<usize> {
        let answer = http().get(format!("http://{}/payments", self.bank.address)).send().await.unwrap();
        let payments: Vec<Value> = answer.json().await.unwrap();
        let mut orders =
            Vec::from_iter(payments.iter().map(|it| it["order"].as_str().unwrap().parse().unwrap()));
        orders.sort_unstable();
        orders
    }

    /// Whether any file in the agent's `data_dir` holds `text`.
    pub(super) fn keeps(&self, agent: &str, text: &str) -> bool {
        let found =
            std::process::Command::new("grep").args(["-rqaF", text]).arg(self.fleet.path(agent)).status();
        let status = found.unwrap().code();
        assert!(matches!(status, Some(0 | 1)));
        status == Some(0)
    }
}

impl Program {
    fn new(line: Vec<PathBuf>, address: SocketAddr) -> Self {
        Self { line, variables: Vec::new(), address, child: None }
    }

    fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.variables.push((name, value.to_string()));
        self
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.line[0]);
        command.args(&self.line[1..]).env_clear().envs(self.variables.clone()).kill_on_drop(true);
        command
    }

    async fn start(&mut self) {
        let mut child = self.command().stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut log, port) = (BufReader::new(child.stderr.take().unwrap()).lines(), self.address.port());
        tokio::spawn(async move {
            while let Ok(Some(line)) = log.next_line().await {
                eprintln!("[{port}] {line}");
            }
        });
        eventually(async || {
            assert_eq!(child.try_wait().unwrap(), None, "{:?} has exited", self.line);
            TcpStream::connect(self.address).await.ok()
        })
        .await;
        self.child = Some(child);
    }

    pub(super) async fn restart(&mut self, signal: Signal) {
        let mut child = self.child.take().unwrap();
        kill_process(Pid::from_raw(child.id().unwrap().try_into().unwrap()).unwrap(), signal).unwrap();
        in_time(child.wait()).await.unwrap();
        self.start().await;
    }

    pub(super) async fn deploy(&mut self, release: &str) {
        self.line[1] = release.into();
        self.restart(Signal::TERM).await;
    }

    /// Runs another release's check beside the one that serves.
    pub(super) async fn check(&self, release: &str) -> (bool, String) {
        let line = vec![self.line[0].clone(), release.into()];
        let new = Self { line, variables: self.variables.clone(), address: self.address, child: None };
        let output = in_time(new.with("WEAVE_CHECK_REPLAY", 1).command().output()).await.unwrap();
        (output.status.success(), printed(output))
    }
}

impl Fleet {
    async fn configure_peer(&mut self, name: &str, settings: Value) -> (PathBuf, SocketAddr) {
        let path = self.configure(name, id(name), settings).await;
        let config: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        let address = format!("127.0.0.1:{}", config["server"]["port"]);
        self.peers[name] = json!({"address": address});
        (path, address.parse().unwrap())
    }
}

fn write_orders(fleet: &Fleet, missing: Option<usize>) {
    let known = (0..ORDERS).filter(|order| Some(*order) != missing);
    let orders = Value::from_iter(known.map(|order| (order.to_string(), json!({"cents": 5000}))));
    fs::write(fleet.path("orders.new"), json!({"orders": orders}).to_string()).unwrap();
    fs::rename(fleet.path("orders.new"), fleet.path("orders.json")).unwrap();
}

fn weave() -> PathBuf {
    Path::new(env!("CARGO_BIN_EXE_payments")).with_file_name("weave")
}

async fn run_weave(config: &Path, arguments: &[&str]) -> (i32, Value) {
    let mut command = Command::new(weave());
    let output = command.env_clear().arg("--json").arg("--config").arg(config).args(arguments).output();
    let output = in_time(output).await.unwrap();
    (output.status.code().unwrap(), serde_json::from_str(&printed(output)).unwrap())
}

fn printed(output: Output) -> String {
    let text = String::from_utf8(output.stdout).unwrap();
    eprintln!("{text}{}", String::from_utf8_lossy(&output.stderr));
    text
}

fn http() -> reqwest::Client {
    weave::client::plain_http::client(false).build().unwrap()
}
