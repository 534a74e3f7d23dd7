//! What `deploy/` renders is valid, and runs as plain processes.

use std::{
    fs,
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    path::Path,
    process::Command,
};

use reqwest::{Certificate, Client};
use serde_json::{Value, json};
use tempfile::TempDir;
use weave_dev::{DevCa, DevIssuer, DevPerson, WorkloadServer};

use crate::harness::{
    Process, Server, eventually, free_address, id, output, provided, succeeds, until, workspace_root,
};

/// Where the chart mounts a gateway's certificate.
const SECRET: &str = "/var/run/secrets/gateway";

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
        // A Secret's files go in the same folder.
        fs::write(folder.path().join(name), text.as_str().unwrap().replace(&format!("{SECRET}/"), ""))
            .unwrap();
    }
    let tls = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    fs::write(folder.path().join("tls.crt"), tls.cert.pem()).unwrap();
    fs::write(folder.path().join("tls.key"), tls.signing_key.serialize_pem()).unwrap();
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
        command.env("WEAVE_OBSERVABILITY__METRICS__HOST", "127.0.0.1");
        command.env("WEAVE_OBSERVABILITY__METRICS__PORT", "0");
        self.sockets.push(server);
        command
    }

    /// Starts a gateway on loopback that believes `issuer`, and gives the address at which people reach it.
    async fn gateway(&mut self, config: &Path, issuer: &DevIssuer, hub: &str) -> (Process, String) {
        let (mut command, address) = (self.run_as("gateway", "weave").await, free_address().to_string());
        command.envs([
            ("WEAVE_GATEWAY__LISTEN", address.as_str()),
            ("WEAVE_GATEWAY__ISSUERS__CORP__URL", issuer.url()),
            ("WEAVE_GATEWAY__ISSUERS__CORP__AUDIENCE", DevIssuer::AUDIENCE),
            ("WEAVE_HUB__ADDRESS", hub),
        ]);
        let mut gateway = Process::start(command.env("WEAVE_CONFIG", config).arg("gateway"));
        gateway.wait_for(|line| line.starts_with("people call agents at").then_some(())).await;
        (gateway, address)
    }

    /// Starts a hub, and gives its address.
    async fn hub(&mut self, config: &Path) -> (Process, String) {
        let mut hub =
            Process::start(self.run_as("hub", "weave").await.env("WEAVE_CONFIG", config).arg("hub"));
        let address = hub.wait_for(|line| Some(line.strip_prefix("listening on https://")?.to_owned())).await;
        (hub, address)
    }
}

async fn issuer() -> DevIssuer {
    DevIssuer::start([DevPerson::new("support", &["support"])]).await.unwrap()
}

/// The answer to a call of one of the worker's capabilities through the gateway at `url`.
async fn call_worker(http: &Client, url: &str, token: &str, capability: &str) -> reqwest::Response {
    let message = weave::a2a::Message::user("hello").with_skill(capability);
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}});
    let request = http.post(format!("{url}/worker/")).bearer_auth(token).header("a2a-version", "1.0");
    request.json(&call).send().await.unwrap()
}

/// Someone of the group `support` may have the worker echo, once it can be found, and may do no more.
async fn serves_a_person(http: &Client, url: &str, issuer: &DevIssuer) {
    let token = issuer.token("support");
    let echo = async || call_worker(http, url, &token, "echo").await.json::<Value>().await.unwrap();
    let answer = eventually(async || echo().await.get("result").cloned()).await;
    assert_eq!(output(&answer["task"])["text"], "hello");
    assert_eq!(call_worker(http, url, &token, "chat").await.status(), 403);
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
        ("gateway", "gateway", &["StatefulSet"]),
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
        ("gateway", "gateway.tlsSecret=", "needs either"),
        ("gateway", "config.gateway.tls_ends_before=true", "needs either"),
        ("gateway", "config.gateway.public_url=null", "`issuers` and `public_url`"),
        ("gateway", "config.gateway.listen=0.0.0.0:1", "is set by the chart"),
        ("gateway", "networkPolicy.people=null", "`networkPolicy.people`"),
        ("gateway", "networkPolicy.egress=null", "a rule for its issuers"),
        ("gateway", "postgres.url=postgres://db/c,replicas=2", "one replica"),
        ("agent", "gateway.tlsSecret=tls", "need `role: gateway`"),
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

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Helm; run by cargo xtask interop"]
async fn the_charts_gateway_takes_a_person_to_the_charts_agent_with_the_secrets_certificate() {
    let rendered = ["hub", "agent", "gateway"].map(render);
    let pod = &rendered[2]["StatefulSet"]["spec"]["template"]["spec"];
    let find = |list: &Value, key: &str, value: &Value| {
        list.as_array().unwrap().iter().find(|it| it[key] == *value).unwrap().clone()
    };
    let volume = find(&pod["containers"][0]["volumeMounts"], "mountPath", &json!(SECRET));
    assert_eq!(find(&pod["volumes"], "name", &volume["name"])["secret"]["secretName"], "agents-example-org");
    let port = find(&rendered[2]["Service"]["spec"]["ports"], "port", &json!(8444));
    assert_eq!(find(&pod["containers"][0]["ports"], "name", &port["targetPort"])["containerPort"], 8444);
    let rule = find(&rendered[2]["NetworkPolicy"]["spec"]["ingress"], "ports", &json!([{"port": 8444}]));
    assert_eq!(rule["from"], json!([{"ipBlock": {"cidr": "10.0.0.0/8"}}]));

    let folders = rendered.each_ref().map(mount);
    let [hub, worker, gateway] = folders.each_ref().map(|folder| folder.path().join("weave.yaml"));
    let (mut node, issuer) = (Node::new(), issuer().await);
    let (_hub, hub) = node.hub(&hub).await;
    let worker = Server::start(
        node.run_as("worker", "reference-agent")
            .await
            .env("WEAVE_OBSERVABILITY__METRICS__ENABLED", "false")
            .arg(worker),
    )
    .await;
    let config = fs::read_to_string(&gateway).unwrap().replace("worker:8443", &worker.address.to_string());
    fs::write(&gateway, config).unwrap();
    let (_gateway, address) = node.gateway(&gateway, &issuer, &hub).await;

    let certificate = Certificate::from_pem(&fs::read(folders[2].path().join("tls.crt")).unwrap()).unwrap();
    let http = Client::builder().no_proxy().tls_certs_only([certificate]).build().unwrap();
    serves_a_person(&http, &format!("https://{address}"), &issuer).await;
}

// The commands block, and need the Workload API to answer meanwhile.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Docker Compose; run by cargo xtask interop"]
async fn the_compose_fleet_does_what_the_manual_says() {
    let mut compose = provided("WEAVE_TEST_COMPOSE");
    compose.current_dir(workspace_root().join("deploy/compose"));
    let fleet: Value = succeeds(compose.args(["--profile=*", "config", "--format=json"])).parse().unwrap();
    let [hub, worker, client, gateway] = ["hub", "worker", "client", "gateway"].map(|name| {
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
    let (_hub, address) = node.hub(&config(&hub)).await;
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

    assert_eq!(fleet["services"]["gateway"]["ports"][0]["host_ip"], "127.0.0.1");
    let issuer = issuer().await;
    let (_gateway, address) = node.gateway(&config(&gateway), &issuer, &address).await;
    serves_a_person(&Client::builder().no_proxy().build().unwrap(), &format!("http://{address}"), &issuer)
        .await;
}
