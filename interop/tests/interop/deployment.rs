//! What `deploy/` renders is valid, and runs as plain processes.

use std::{
    fs,
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    path::Path,
    process::Command,
};

use serde_json::Value;
use tempfile::TempDir;
use weave_dev::{DevCa, WorkloadServer};

use crate::harness::{Process, id, provided, succeeds, until, workspace_root};

pub(crate) fn helm(verb: &str, example: &str) -> Command {
    let mut helm = provided("WEAVE_TEST_HELM");
    helm.current_dir(workspace_root().join("deploy/chart")).args([verb, ".", "--kube-version=1.30.0"]);
    helm.arg(format!("--values=ci/{example}-values.yaml"));
    helm
}

pub(crate) fn objects(template: &mut Command) -> Vec<Value> {
    serde_saphyr::from_multiple(&succeeds(template)).unwrap()
}

/// The rendered objects, by kind.
fn render(example: &str) -> Value {
    objects(&mut helm("template", example))
        .into_iter()
        .map(|object| (object["kind"].as_str().unwrap().to_owned(), object))
        .collect()
}

fn mount(objects: &Value) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, text) in objects["ConfigMap"]["data"].as_object().unwrap() {
        fs::write(folder.path().join(name), text.as_str().unwrap()).unwrap();
    }
    folder
}

/// Stands in for the containers' volumes and SPIRE.
struct Node {
    ca: DevCa,
    folder: TempDir,
    sockets: Vec<WorkloadServer>,
}

impl Node {
    fn new() -> Self {
        let ca = DevCa::new("example.org".parse().unwrap()).unwrap();
        Self { ca, folder: TempDir::new().unwrap(), sockets: Vec::new() }
    }

    async fn run_as(&mut self, name: &str, program: &str) -> Command {
        let socket = self.folder.path().join(format!("{}.sock", self.sockets.len()));
        let server = WorkloadServer::builder(self.ca.clone(), id(name)).bind(socket).await.unwrap();
        let mut command = Process::binary(program);
        command.env("WEAVE_IDENTITY__SPIFFE_ENDPOINT", server.endpoint());
        command.env("WEAVE_AGENT__DATA_DIR", self.folder.path().join(name));
        command.envs([("WEAVE_SERVER__HOST", "127.0.0.1"), ("WEAVE_SERVER__PORT", "0")]);
        command.env("WEAVE_SERVER__PUBLIC_URL", "null");
        self.sockets.push(server);
        command
    }
}

fn validate(config: &Path) {
    succeeds(Process::binary("weave").arg("validate").arg(config));
}

#[test]
#[ignore = "needs Helm; run by cargo xtask interop"]
fn each_example_of_the_chart_lints_and_renders_a_valid_config() {
    let always = ["ClusterSPIFFEID", "ConfigMap", "NetworkPolicy", "Service", "ServiceAccount"];
    let replicated = ["Deployment", "HorizontalPodAutoscaler", "PodDisruptionBudget"];
    for (example, name, kinds) in [
        ("agent", "worker", &["StatefulSet"][..]),
        ("replicas", "worker", &replicated),
        ("sidecar", "researcher", &["StatefulSet"]),
        ("hub", "hub", &["StatefulSet"]),
    ] {
        succeeds(helm("lint", example).arg("--strict"));
        let objects = render(example);
        assert_eq!(objects.as_object().unwrap().len(), always.len() + kinds.len(), "{example}");
        assert!(always.iter().chain(kinds).all(|kind| objects[kind].is_object()), "{example}");

        let folder = mount(&objects);
        validate(&folder.path().join("weave.yaml"));
        let config = weave::Config::from_file(folder.path().join("weave.yaml")).unwrap();
        assert_eq!(config.spiffe_id(), &id(name));
        assert_eq!(objects["ClusterSPIFFEID"]["spec"]["spiffeIDTemplate"], id(name).as_str());
        assert_eq!(objects[kinds[0]]["spec"]["template"]["spec"]["securityContext"]["runAsNonRoot"], true);
    }
}

#[test]
#[ignore = "needs Helm; run by cargo xtask interop"]
fn the_id_follows_the_template_and_a_missing_partner_takes_no_other_entry_with_it() {
    let mut template = helm("template", "replicas");
    template.args([
        "--set=spire.federatesWith={a.example,partner.example}",
        "--set-literal=config.agent.id_template=/ns/x/sa/{name}",
    ]);
    let objects = objects(&mut template);
    let labels = &objects.iter().find(|it| it["kind"] == "Deployment").unwrap()["spec"]["template"]["metadata"]
        ["labels"];
    let entries =
        Vec::from_iter(objects.iter().filter(|it| it["kind"] == "ClusterSPIFFEID").map(|it| &it["spec"]));
    let partners = Vec::from_iter(entries.iter().map(|entry| entry["federatesWith"].to_string()));
    assert_eq!(partners, ["null", r#"["a.example"]"#, r#"["partner.example"]"#]);

    // SPIRE's controller makes one entry of those with the same ID and selectors.
    let selectors = entries.iter().map(|entry| entry["workloadSelectorTemplates"].as_array().unwrap());
    assert_eq!(std::collections::HashSet::<_>::from_iter(selectors.clone()).len(), 3);
    for label in
        selectors.flatten().filter_map(|it| it.as_str()?.strip_prefix("k8s:pod-label:")?.split_once(':'))
    {
        assert_eq!(labels[label.0], label.1);
    }
    assert!(entries.iter().all(|entry| entry["spiffeIDTemplate"] == "spiffe://example.org/ns/x/sa/worker"));
}

#[test]
#[ignore = "needs Helm; run by cargo xtask interop"]
fn on_cert_manager_the_config_names_the_drivers_files_and_id() {
    let objects = render("cert-manager");
    let folder = mount(&objects);
    let config = weave::Config::from_file(folder.path().join("weave.yaml")).unwrap();
    let namespace = objects["ServiceAccount"]["metadata"]["namespace"].as_str().unwrap();
    assert_eq!(config.spiffe_id().path(), format!("/ns/{namespace}/sa/worker"));
    assert!(objects["ClusterSPIFFEID"].is_null() && objects["RoleBinding"].is_object());

    let container = &objects["StatefulSet"]["spec"]["template"]["spec"]["containers"][0];
    let mount =
        container["volumeMounts"].as_array().unwrap().iter().find(|it| it["name"] == "identity").unwrap();
    let warnings = config.check().unwrap().join("\n");
    for file in ["tls.crt", "tls.key", "ca.crt"] {
        assert!(warnings.contains(&format!("{}/{file}", mount["mountPath"].as_str().unwrap())), "{warnings}");
    }
}

#[test]
#[ignore = "needs Helm; run by cargo xtask interop"]
fn the_chart_refuses_values_that_would_fail_in_the_cluster() {
    for (example, value, cause) in [
        ("agent", "replicas=2", "need `postgres.url`"),
        ("agent", "config.server.port=1", "`config.server.port` is set by the chart"),
        ("agent", "trustDomain=", "`trustDomain` is required"),
        ("agent", "name=a/b", "lower-case letters"),
        ("agent", "replica=1", "replica"),
        ("agent", "role=hub", "go together"),
        ("hub", "config.authorization.rules=null", "there is no policy"),
        ("replicas", "postgres.url=postgres://a:b@db/c", "password"),
        ("agent", "config.observability.metrics.enabled=false", "is set by the chart"),
        ("sidecar", "upstream.port=9090", "fixed ports"),
        ("cert-manager", "spire.federatesWith={a.example}", "`spire` has no effect"),
        ("sidecar", "upstream.image=", "`upstream.image` is required"),
    ] {
        let output = helm("template", example).args(["--set", value]).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(cause), "{value}: {said}");
    }
}

#[tokio::test]
#[ignore = "needs Helm; run by cargo xtask interop"]
async fn the_charts_agent_starts_and_passes_the_charts_probes() {
    let (objects, mut node) = (render("agent"), Node::new());
    let folder = mount(&objects);
    let mut agent = node.run_as("worker", "reference-agent").await;
    agent.envs([
        ("WEAVE_OBSERVABILITY__METRICS__HOST", "127.0.0.1"),
        ("WEAVE_OBSERVABILITY__METRICS__PORT", "0"),
    ]);
    let mut agent = Process::start(agent.arg(folder.path().join("weave.yaml")));
    let url = agent.report().await["url"].as_str().unwrap().to_owned();
    let address: SocketAddr = url.split('/').nth(2).unwrap().parse().unwrap();

    let container = &objects["StatefulSet"]["spec"]["template"]["spec"]["containers"][0];
    for probe in ["livenessProbe", "readinessProbe"] {
        let path = container[probe]["httpGet"]["path"].as_str().unwrap();
        until(|| {
            let (mut socket, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
            socket.write_all(format!("GET {path} HTTP/1.1\r\nhost: {address}\r\n\r\n").as_bytes()).unwrap();
            socket.read_to_string(&mut answer).unwrap();
            answer.starts_with("HTTP/1.1 200")
        })
        .await;
    }
}

// The commands block, and need the Workload API to answer meanwhile.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Docker Compose; run by cargo xtask interop"]
async fn the_compose_fleet_does_what_the_manual_says() {
    let mut compose = provided("WEAVE_TEST_COMPOSE");
    compose.current_dir(workspace_root().join("deploy/compose"));
    let fleet: Value =
        succeeds(compose.args(["--profile=client", "config", "--format=json"])).parse().unwrap();
    let [hub, worker, client] = ["hub", "worker", "client"].map(|name| {
        let folder = TempDir::new().unwrap();
        for volume in fleet["services"][name]["volumes"].as_array().unwrap() {
            if let Some(file) = volume["target"].as_str().unwrap().strip_prefix("/etc/weave/") {
                fs::copy(volume["source"].as_str().unwrap(), folder.path().join(file)).unwrap();
            }
        }
        validate(&folder.path().join("weave.yaml"));
        folder
    });
    let config = |folder: &TempDir| folder.path().join("weave.yaml");

    let mut node = Node::new();
    let mut serving =
        Process::start(node.run_as("hub", "weave").await.env("WEAVE_CONFIG", config(&hub)).arg("hub"));
    let address = serving.wait_for(|line| Some(line.strip_prefix("listening on https://")?.to_owned())).await;
    let mut agent = node.run_as("worker", "reference-agent").await;
    let _worker = Process::start(agent.env("WEAVE_HUB__ADDRESS", &address).arg(config(&worker)));

    let mut weave = async |arguments: &[&str]| {
        let mut weave = node.run_as("client", "weave").await;
        weave.env("WEAVE_HUB__ADDRESS", &address).env("WEAVE_CONFIG", config(&client)).args(arguments);
        weave
    };
    let mut list = weave(&["hub", "agents"]).await;
    until(|| succeeds(&mut list).contains("worker")).await;
    assert_eq!(succeeds(&mut weave(&["call", "worker", "echo", "--text", "hello"]).await), "hello\n");
    assert_eq!(weave(&["call", "worker", "whoami"]).await.output().unwrap().status.code(), Some(3));
}
