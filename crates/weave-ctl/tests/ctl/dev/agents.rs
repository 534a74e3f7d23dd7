//! Real agents. Each is the test that lists it, started again with `ROLE` set.

use std::{
    collections::BTreeMap, convert::Infallible, env, fs, net::SocketAddr, os::unix::fs::symlink, sync::Arc,
};

use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpSocket, TcpStream},
};
use weave::{
    a2a::{self, AgentCard, Call, Handler, Reply, Request, Response, async_trait},
    prelude::*,
};

use super::Project;
use crate::{
    fixture::{PATIENCE, run},
    plain::{json_of, send_http1},
};

const POLICY: &str = r#"package test
default allow := false
allow if input.action != "guarded"
"#;

/// As in production, where `weave dev` has to replace the identity and every address.
pub(super) const PLANNER: &str = r#"
agent: {name: planner, trust_domain: corp.example}
identity:
  provider: mtls-static
  certificate_path: /etc/svid.pem
  private_key_path: /etc/key.pem
  ca_cert_path: /etc/ca.pem
  allowed_trust_domains: [partner.example]
  federated_bundles: {partner.example: /etc/partner.pem}
server: {port: 443, public_url: "https://planner.invalid"}
authorization: {policy_files: [../policy.rego]}
peers:
  helper: {spiffe_id: "spiffe://corp.example/ns/worker", address: "worker.invalid:443"}
"#;

pub(super) const WORKER: &str = r#"
agent: {name: worker, trust_domain: corp.example, spiffe_id: "spiffe://corp.example/ns/worker"}
authorization: {policy_files: [../policy.rego]}
"#;

/// The entry of an agent whose command is the running test.
fn entry(name: &str, role: &str) -> Value {
    let test = std::thread::current().name().unwrap().to_owned();
    let run = format!(r#""$TESTS" --exact --nocapture {test}"#);
    json!({"config": format!("{name}/weave.yaml"), "run": run, "env": {"ROLE": role, "WEAVE_TASKS__STORE": "memory"}})
}

pub(super) fn project(planner_role: &str, planner: &str) -> Project {
    let list =
        json!({"agents": {"planner": entry("planner", planner_role), "worker": entry("worker", "weave")}});
    let project = Project::new(&list.to_string());
    project.write("policy.rego", POLICY);
    project.write("planner/weave.yaml", planner);
    project.write("worker/weave.yaml", WORKER);
    project
}

pub(super) fn edit_list(project: &Project, edit: impl FnOnce(&mut Value)) {
    let mut list = serde_json::from_str(&project.read("weave-dev.yaml")).unwrap();
    edit(&mut list);
    project.write("weave-dev.yaml", list.to_string());
}

/// With free ports. It also gives the egress's address.
pub(super) fn sidecar_section() -> (String, SocketAddr) {
    let free = [(); 2].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let [upstream, egress] = free.map(|listener| listener.local_addr().unwrap());
    (format!("sidecar: {{upstream: \"http://{upstream}\", egress: \"{egress}\"}}\n"), egress)
}

/// In a process that `weave dev` started, this does not return.
pub(super) async fn play_role() {
    match env::var("ROLE").as_deref() {
        Ok("weave") => serve_weave().await,
        Ok("plain") => serve_plain(true).await,
        Ok("exclusive") => serve_plain(false).await,
        _ => return,
    }
    std::process::exit(0);
}

async fn serve_weave() {
    let capabilities = [
        Capability::new("who", |ctx: Context, _: NoInput| async move { Ok(ctx.caller().to_string()) }),
        Capability::new("guarded", |_: Context, _: NoInput| async { Ok(()) }),
        Capability::new("ask", |ctx: Context, peer: String| async move {
            Ok(ctx.call::<_, String>(&peer, "who", &json!({})).await?)
        }),
        Capability::new("process", |_: Context, _: NoInput| async { Ok(std::process::id().to_string()) }),
        Capability::new("deploy", deploy),
        Capability::new("release", deploy).durable(),
    ];
    let agent = Agent::from_file("weave.yaml").unwrap();
    capabilities.into_iter().fold(agent, Agent::capability).run().await.unwrap();
}

async fn deploy(ctx: Context, _: NoInput) -> Result<Value> {
    Ok(json!(ctx.approval(Approval::of(&"deploy").approvers("spiffe://corp.example/user/*")).await?))
}

/// Answers with its variables.
struct Plain(SocketAddr);

#[async_trait]
impl Handler<()> for Plain {
    async fn handle(&self, _: Call<()>, request: Request) -> Result<Response, a2a::Error> {
        match request {
            Request::GetAgentCard => {
                let card = json!({
                    "name": "plain",
                    "supportedInterfaces":
                        [{"url": format!("http://{}/", self.0), "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
                    "skills": [{"id": "variables", "name": "variables", "description": "Its variables", "tags": []}],
                });
                Ok(Response::Card(AgentCard::read(card.to_string().as_bytes())?.into()))
            }
            Request::SendMessage(_) => {
                let text = json!(env::vars().collect::<BTreeMap<_, _>>()).to_string();
                let message = json!({"messageId": "1", "role": "ROLE_AGENT", "parts": [{"text": text}]});
                Ok(Response::Reply(Reply::Message(serde_json::from_value(message).unwrap())))
            }
            request => Err(a2a::Error::unsupported(&request)),
        }
    }
}

async fn serve_plain(reuses_address: bool) {
    let address = format!("{}:{}", env::var("HOST").unwrap(), env::var("PORT").unwrap());
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(reuses_address).unwrap();
    socket.bind(address.parse().unwrap()).unwrap();
    let listener = socket.listen(16).unwrap();
    let server = Arc::new(a2a::Server::new(Plain(listener.local_addr().unwrap())));
    while let Ok((stream, _)) = listener.accept().await {
        let server = server.clone();
        let service = service_fn(move |request| {
            let server = server.clone();
            async move { Ok::<_, Infallible>(server.respond((), request).await) }
        });
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

#[tokio::test]
async fn agents_whose_configs_name_one_metrics_port_each_get_their_own_on_loopback() {
    play_role().await;
    let holder = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = holder.local_addr().unwrap().port();
    let metrics = format!("observability: {{metrics: {{host: 0.0.0.0, port: {port}}}}}\n");
    let project = project("weave", &format!("{PLANNER}{metrics}"));
    project.write("worker/weave.yaml", format!("{WORKER}{metrics}"));
    let mut dev = project.start(&["--json"]);
    let announced: Value = serde_json::from_str(&dev.shows("stdout", "}\n").await).unwrap();

    for name in ["planner", "worker"] {
        let address = announced["agents"][name]["metrics"].as_str().unwrap();
        assert!(address.starts_with("127.0.0.1:"), "{address}");
        let (mut stream, mut page) = (TcpStream::connect(address).await.unwrap(), String::new());
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await.unwrap();
        stream.read_to_string(&mut page).await.unwrap();
        assert!(page.contains(&format!("{{agent_name=\"{name}\"}}")), "{page}");
    }
    dev.stop(Signal::INT).await.exits(0);
}

#[tokio::test]
async fn agents_call_each_other_and_the_developer_calls_and_approves_with_no_config() {
    play_role().await;
    let project = project("weave", PLANNER);
    let mut dev = project.start(&[]);
    dev.shows("stdout", "ready\n").await;

    for (agent, peer, seen) in [("planner", "helper", "agent/planner"), ("worker", "planner", "ns/worker")] {
        let asked = project.run(&["call", agent, "ask", "--text", peer]).await.exits(0);
        assert_eq!(asked.stdout.trim(), format!("spiffe://corp.example/{seen}"));
    }
    let below = run(project.command(&["call", "worker", "who"]).current_dir(project.path("planner"))).await;
    assert_eq!(below.exits(0).stdout.trim(), "spiffe://corp.example/agent/developer");
    project.run(&["call", "worker", "guarded"]).await.exits(3);

    project.run(&["call", "worker", "deploy"]).await.exits(5);
    let listed = project.run(&["approvals", "list", "worker", "--json"]).await.exits(0).json();
    let [id, task] = ["id", "task_id"].map(|member| listed[0][member].as_str().unwrap());
    let approve = ["approvals", "approve", "worker", id];
    run(project.command(&approve).args(["--config", ".weave/_dev/caller.json"])).await.exits(3);
    project.run(&approve).await.exits(0);
    let ended = project.run(&["task", "watch", "worker", task, "--json"]).await.exits(0).json();
    assert_eq!(ended["artifacts"][0]["parts"][0]["data"]["approver"], "spiffe://corp.example/user/developer");

    project.run(&["logs", "worker"]).await.exits(0);
    let as_caller = ["logs", "worker", "--config", ".weave/_dev/caller.json"];
    project.run(&as_caller).await.exits(3).says("observability.logging.readers");

    // These are about an agent's own config, which the developer's is not.
    project.run(&["doctor"]).await.exits(2).says("needs a config");
    project.run(&["sidecar"]).await.exits(2).says("needs a config");
    dev.stop(Signal::INT).await.exits(0).says("planner | ").says("worker  | ");
    project.run(&["call", "worker", "who"]).await.exits(2).says("keep `weave dev` running");
}

#[tokio::test]
async fn agents_join_the_hub_where_the_developer_suspends_one() {
    play_role().await;
    let project = project("weave", PLANNER);
    let mut dev = project.start(&["--json"]);
    let ready: Value = serde_json::from_str(&dev.shows("stdout", "\n}\n").await).unwrap();
    assert_eq!(ready["hub"]["spiffe_id"], "spiffe://corp.example/agent/hub");
    crate::console::assert_operates(ready["console"].as_str().unwrap()).await;

    let steering = async {
        while project.run(&["hub", "agents"]).await.exits(0).stdout.matches("healthy").count() < 2 {}
        let ask = ["call", "planner", "ask", "--text", "helper"];
        for (command, status) in [("suspend", 1), ("resume", 0)] {
            project.run(&["hub", command, "worker"]).await.exits(0);
            while project.run(&ask).await.status != status {}
        }
    };
    tokio::time::timeout(PATIENCE, steering).await.unwrap();
    run(project.command(&["hub", "suspend", "worker"]).args(["--config", ".weave/_dev/caller.json"]))
        .await
        .exits(3);
    dev.stop(Signal::TERM).await.exits(0);
}

#[tokio::test]
async fn the_developer_and_the_hub_have_ids_by_the_agents_template() {
    play_role().await;
    let template = r#"corp.example, id_template: "/ns/agents/sa/{name}"}"#;
    let project = project("weave", &PLANNER.replace("corp.example}", template));
    let mut dev = project.start(&["--json"]);
    let ready: Value = serde_json::from_str(&dev.shows("stdout", "\n}\n").await).unwrap();
    assert_eq!(ready["hub"]["spiffe_id"], "spiffe://corp.example/ns/agents/sa/hub");
    let seen = project.run(&["call", "planner", "who"]).await.exits(0);
    assert_eq!(seen.stdout.trim(), "spiffe://corp.example/ns/agents/sa/developer");
    dev.stop(Signal::TERM).await.exits(0);
}

#[tokio::test]
async fn an_agent_may_be_named_hub_only_with_the_hub_turned_off() {
    let agents = "agents: {hub: {run: 'env > told; echo done >> told; sleep 600'}}";
    Project::new(agents).run(&["dev"]).await.exits(2).says("`hub: false`");
    let project = Project::new(&format!("hub: false\n{agents}"));
    let mut dev = project.start(&[]);
    assert!(!dev.shows("told", "done\n").await.contains("WEAVE_HUB__"));
    dev.stop(Signal::TERM).await.exits(0);
}

#[tokio::test]
async fn a_plain_agent_gets_a_sidecar_and_a_way_out_but_no_identity() {
    play_role().await;
    let (sidecar, egress) = sidecar_section();
    let project = project("plain", &format!("{PLANNER}{sidecar}"));
    let mut dev = project.start(&["--json"]);
    let ready: Value = serde_json::from_str(&dev.shows("stdout", "\n}\n").await).unwrap();
    assert_eq!(ready["agents"]["planner"]["spiffe_id"], "spiffe://corp.example/agent/planner");

    let told = project.run(&["call", "planner", "variables", "--text", "?"]).await.exits(0).json();
    assert_eq!(told["WEAVE_EGRESS_URL"], format!("http://{egress}"));
    assert!(!told.to_string().contains(".sock"), "{told}");
    let card = http::Request::get("/helper/.well-known/agent-card.json").header("host", egress.to_string());
    let card = send_http1(TcpStream::connect(egress).await.unwrap(), card.body(String::new()).unwrap()).await;
    assert_eq!(json_of(&card)["name"], "worker");
    assert_eq!(dev.stop(Signal::TERM).await.exits(0).says("planner.sidecar | ").json(), ready);
}

#[tokio::test]
async fn a_plain_agent_is_not_given_the_keys_of_its_sidecars_models_and_tools() {
    let (sidecar, _) = sidecar_section();
    let ai = "ai:\n  providers: {openai: {base_url: 'http://127.0.0.1:1', api_key_env: MODEL_KEY}}\n  \
              mcp_servers: {notes: {command: [cat], pass_env: [NOTES_KEY]}}\n";
    let project = Project::new(
        "trust_domain: corp.example\nagents:\n  planner:\n    config: planner/weave.yaml\n    dir: .\n    \
         run: 'env > told; echo done >> told; sleep 600'\n    \
         env: {MODEL_KEY: secret, NOTES_KEY: secret, OPENAI_API_KEY: secret, MODEL: small}",
    );
    project.write("policy.rego", POLICY);
    project.write("planner/weave.yaml", format!("{PLANNER}{sidecar}{ai}"));
    let mut dev = project.start(&[]);
    let told = dev.shows("told", "done\n").await;
    let given = told.lines().filter(|line| line.ends_with("=small") || line.ends_with("=secret"));
    assert_eq!(Vec::from_iter(given), ["MODEL=small"]);
    dev.stop(Signal::TERM).await.exits(0);
}

#[tokio::test]
async fn a_plain_agent_with_no_sidecar_is_told_that_it_needs_one() {
    play_role().await;
    let project = project("plain", PLANNER);
    let mut dev = project.start(&[]);
    dev.shows("stderr", "needs a config with a `sidecar` section").await;
    assert_eq!(dev.stop(Signal::TERM).await.exits(0).stdout, "");
}

#[tokio::test]
async fn a_program_without_a_config_is_told_its_port_peers_and_identity() {
    let project = Project::new(
        "trust_domain: corp.example\nagents:\n  \
         one: {run: 'env > ../told; echo done >> ../told; sleep 600', dir: sub, env: {COUNT: 007, ON: yes}}\n  \
         two: {run: sleep 600}",
    );
    project.write("sub/client.yaml", "agent: {name: one, trust_domain: corp.example}");
    let mut dev = project.start(&[]);
    let told = dev.shows("told", "done\n").await;
    let told: BTreeMap<_, _> = told.lines().filter_map(|line| line.split_once('=')).collect();
    assert_eq!((told["HOST"], told["COUNT"], told["ON"]), ("127.0.0.1", "007", "yes"));
    let peers: Value = serde_json::from_str(told["WEAVE_PEERS__"]).unwrap();
    assert_eq!(peers["two"]["spiffe_id"], "spiffe://corp.example/agent/two");
    assert_ne!(peers["two"]["address"], format!("127.0.0.1:{}", told["PORT"]));

    let mut show = project.command(&["identity", "show", "--config", "sub/client.yaml"]);
    let shown = run(show.env("SPIFFE_ENDPOINT_SOCKET", told["SPIFFE_ENDPOINT_SOCKET"])).await.exits(0);
    assert!(shown.stdout.contains("spiffe://corp.example/agent/one"), "{}", shown.stdout);
    dev.stop(Signal::TERM).await.exits(0);
}

#[tokio::test]
async fn a_link_is_followed_and_cleared_only_in_its_own_folder_and_to_a_closed_directory() {
    let (project, copy) = (Project::of_script("echo up; sleep 600"), Project::of_script("true"));
    let mut dev = project.start(&[]);
    dev.shows("stderr", "one | up").await;
    project.run(&["dev"]).await.exits(2).says("already running");

    let dir = fs::read_link(project.path(".weave/_dev")).unwrap();
    fs::create_dir(copy.path(".weave")).unwrap();
    symlink(&dir, copy.path(".weave/_dev")).unwrap();
    copy.run(&["identity", "show"]).await.exits(2).says("needs a config");
    copy.run(&["dev"]).await.exits(1);
    project.run(&["identity", "show"]).await.exits(0);

    fs::set_permissions(&dir, std::os::unix::fs::PermissionsExt::from_mode(0o770)).unwrap();
    project.run(&["identity", "show"]).await.exits(2).says("needs a config");
    dev.stop(Signal::TERM).await.exits(0);
}
