//! Agents with a `hub` section and no `peers`, around a `weave hub` process.

mod standing;

use std::{env, process::Stdio, thread, time::Duration};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    time::{sleep, timeout},
};
use weave::{
    Config,
    hub::{CallState, RunQuery, RunTree},
    prelude::*,
};

use crate::{
    fixture::{HOSTILE, PATIENCE, PLANNER, Ran, World, config, finish, run, weave},
    plain::Proxy,
};

const OPERATOR: &str = "spiffe://example.org/agent/operator";
const LIBRARY: &str = "spiffe://example.org/agent/library";
const CONFIG_VARIABLE: &str = "REPORTING_AGENT_CONFIG";

struct Site {
    world: World,
    hub: Child,
    address: String,
}

impl Site {
    /// The planner's config has the hub in place of its peers.
    async fn new() -> Self {
        let mut world = World::new().await;
        let mut hub = open_config(&world, "hub");
        hub["hub_server"] = json!({"operators": [OPERATOR]});
        let (hub, address) = serve(&world, "hub", &hub).await;
        world.planner.as_object_mut().unwrap().remove("peers");
        world.planner["hub"] = json!({"address": address});
        Self { world, hub, address }
    }

    fn config(&self, name: &str) -> Value {
        let mut config = open_config(&self.world, name);
        config["hub"] = json!({"address": self.address});
        config
    }

    fn agent(&self, name: &str) -> Agent {
        Agent::from_file(self.world.write(&format!("{name}.json"), self.config(name).to_string())).unwrap()
    }

    fn library(&self) -> Agent {
        let find =
            Capability::new("find", |_: Context, text: String| async move { Ok(format!("found {text}")) });
        let hang = Capability::new("hang", |ctx: Context, _: NoInput| async move {
            ctx.chunk("waiting\n", false).await?;
            std::future::pending::<Result<()>>().await
        });
        self.agent("library").capability(find.tag("search").description(HOSTILE)).capability(hang)
    }

    async fn operate(&self, arguments: &[&str]) {
        let file = self.world.write("operator.json", self.config("operator").to_string());
        run(weave(arguments).env("WEAVE_CONFIG", file)).await.exits(0);
    }

    async fn until(&self, arguments: &[&str], holds: impl Fn(&Ran) -> bool) -> Ran {
        let waiting = async {
            loop {
                let ran = self.world.run(arguments).await;
                if holds(&ran) {
                    return ran;
                }
                sleep(Duration::from_millis(50)).await;
            }
        };
        timeout(PATIENCE, waiting).await.expect("the condition never held")
    }

    async fn until_listed(&self, name: &str) {
        self.until(&["discover", "--agent", name, "--json"], |ran| ran.json()[0].is_object()).await;
    }
}

fn open_config(world: &World, name: &str) -> Value {
    let mut config = config(&world.ca, world.dir.path(), &format!("spiffe://example.org/agent/{name}"));
    config["authorization"] = json!({"rules": [{"callers": ["spiffe://example.org/**"]}]});
    config["server"] = json!({"host": "127.0.0.1", "port": 0});
    config
}

/// Runs `weave hub` or `weave sidecar`, and gives its address.
async fn serve(world: &World, command: &str, config: &Value) -> (Child, String) {
    let file = world.write(&format!("{command}.json"), config.to_string());
    let mut child = weave(&[command, "--config"]).arg(file).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    let Some(line) = timeout(PATIENCE, lines.next_line()).await.unwrap().unwrap() else {
        panic!("it ended early: {}", finish(child).await.stderr)
    };
    (child, line.strip_prefix("listening on https://").unwrap().to_owned())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_agent_is_found_and_called_by_tag_and_calls_outlast_the_hub() {
    let mut site = Site::new().await;
    let by_tag = ["call", "tag:search", "find", "--text", "maps"];
    site.world.run(&by_tag).await.exits(4).says("no agent offers").says("weave discover");

    let relay = Capability::new("relay", |ctx: Context, text: String| async move {
        Ok(ctx.call::<_, String>("tag:search", "find", &text).await?)
    });
    let _front = site.agent("front").capability(relay.durable()).start().await.unwrap();
    let _library = site.library().start().await.unwrap();
    site.until_listed("front").await;
    site.until_listed("library").await;

    let found = site.world.run(&["discover", "--tag", "search", "--schemas", "--json"]).await.exits(0).json();
    assert_eq!((found.as_array().unwrap().len(), &found[0]["id"]), (1, &json!(LIBRARY)));
    assert_eq!(found[0]["capabilities"][0]["inputSchema"]["type"], "string");
    let shown = site.world.run(&["discover", "--tag", "search"]).await.exits(0).stdout;
    assert!(shown.lines().count() == 2 && !shown.contains('\u{1b}'), "{shown:?}");

    let relayed = ["call", "front", "relay", "--text", "maps"];
    for is_hub_up in [true, false] {
        if !is_hub_up {
            site.hub.kill().await.unwrap();
        }
        assert!(site.world.run(&by_tag).await.exits(0).says(LIBRARY).stdout.contains("found maps"));
        assert!(site.world.run(&relayed).await.exits(0).stdout.contains("found maps"));
    }
    site.world.run(&["discover"]).await.exits(4);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_suspension_ends_a_stream_and_outlasts_a_restart_with_the_hub_down() {
    let mut site = Site::new().await;
    let library = site.library().start().await.unwrap();
    site.until_listed("library").await;
    let mut open = site.world.command(&["call", "library", "hang"]).spawn().unwrap();
    let mut lines = BufReader::new(open.stdout.as_mut().unwrap()).lines();
    while !timeout(PATIENCE, lines.next_line()).await.unwrap().unwrap().unwrap().contains("waiting") {}

    site.operate(&["hub", "suspend", PLANNER, "--reason", "leaked key"]).await;
    finish(open).await.exits(3).says("the caller is suspended");
    // From here on the planner belongs to no hub, so that only the library can refuse it.
    site.world.planner.as_object_mut().unwrap().remove("hub");
    site.world.planner["peers"] = json!({"library": {"address": library.local_addr()}});
    site.until(&["call", "library", "find", "--text", "maps"], |ran| ran.status == 3).await;

    site.hub.kill().await.unwrap();
    drop(library);
    let mut again = site.config("library");
    // The dropped agent may hold its database a moment longer, and a suspension needs none.
    again["tasks"] = json!({"store": "memory"});
    let again = Agent::from_file(site.world.write("library.json", again.to_string())).unwrap();
    let echo = Capability::new("echo", |_: Context, text: String| async { Ok(text) });
    let library = again.capability(echo).start().await.unwrap();
    site.world.planner["peers"] = json!({"library": {"address": library.local_addr()}});
    site.world
        .run(&["call", "library", "echo", "--text", "hi"])
        .await
        .exits(3)
        .says("the caller is suspended");
}

/// Runs an agent that logs, if this process was started to. A process has one log.
async fn play_if_asked() {
    let Some(file) = env::var_os(CONFIG_VARIABLE) else { return };
    let say = Capability::new("say", |_: Context, _: String| async {
        tracing::info!(shelf = 7, "looked it up");
        Ok(())
    });
    Agent::from_file(file).unwrap().capability(say).run().await.unwrap();
    std::process::exit(0);
}

#[tokio::test]
async fn calls_and_task_logs_reach_the_hub_as_far_as_the_config_says() {
    play_if_asked().await;
    let site = Site::new().await;
    let operator = site.world.write("operator.json", site.config("operator").to_string());
    let operator = Config::from_file(operator).unwrap().hub_client().await.unwrap();

    let mut runs: Vec<Option<RunTree>> = Vec::new();
    // Neither switch is about the hub.
    let no_local_log = [("WEAVE_LOG_STDOUT", "off"), ("WEAVE_LOGS_ENABLED", "off")];
    for (name, turned_off, variables) in [
        ("open", None, &[][..]),
        ("quiet", None, &no_local_log),
        ("terse", Some("report_logs"), &[]),
        ("mute", Some("report_calls"), &[]),
    ] {
        let mut config = site.config(name);
        turned_off.into_iter().for_each(|key| config["hub"][key] = json!(false));
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--quiet", "--exact", thread::current().name().unwrap()]);
        command.envs(variables.iter().copied());
        command.env(CONFIG_VARIABLE, site.world.write("speaker.json", config.to_string()));
        let mut agent = command.stdout(Stdio::null()).kill_on_drop(true).spawn().unwrap();
        site.until_listed(name).await;
        site.world.run(&["call", name, "say", "--text", "the-launch-code"]).await.exits(0);

        // Stopping sends the rest, so there is nothing to wait for.
        kill_process(Pid::from_raw(agent.id().unwrap().try_into().unwrap()).unwrap(), Signal::TERM).unwrap();
        assert!(timeout(PATIENCE, agent.wait()).await.unwrap().unwrap().success());
        let own = RunQuery::default().agent(format!("spiffe://example.org/agent/{name}").parse().unwrap());
        runs.push(match operator.runs(&own).await.unwrap().runs.first() {
            Some(run) => operator.run(&run.trace_id).await.unwrap(),
            None => None,
        });
    }

    let [Some(open), Some(quiet), Some(terse), None] = &*runs else { panic!("{runs:?}") };
    for run in [open, quiet, terse] {
        let call = &run.nodes[0].call;
        assert_eq!(
            (call.caller.as_str(), &*call.capability, call.state),
            (PLANNER, "say", CallState::Completed)
        );
        assert!(!json!(run).to_string().contains("the-launch-code"));
    }
    let is_ours = |text: &str| text.starts_with("looked it up") && text.contains(" shelf=7");
    for run in [open, quiet] {
        assert!(run.nodes[0].logs.iter().any(|line| is_ours(&line.message)), "{}", json!(run));
    }
    assert!(terse.nodes[0].logs.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_reachable_members_of_a_mesh_and_a_sidecar_are_listed_with_no_code() {
    let mut site = Site::new().await;
    let echo = || Capability::new("echo", |_: Context, text: String| async { Ok(text) });
    let mesh = Mesh::new().member(site.library()).internal(site.agent("inner").capability(echo()));
    let mesh = mesh.listen("127.0.0.1:0".parse().unwrap()).start().await.unwrap();

    site.world.planner["peers"] = json!({"worker": {"address": site.world.worker.local_addr()}});
    let upstream = Proxy::start(&site.world, "127.0.0.1:0", &[]).await;
    let mut guard = site.config("guard");
    guard["sidecar"] = json!({"upstream": upstream.url});
    let _sidecar = serve(&site.world, "sidecar", &guard).await;

    for (target, capability) in [("tag:search", "find"), ("tag:echo", "echo")] {
        let ran = site.until(&["call", target, capability, "--text", "hi"], |ran| ran.status == 0).await;
        assert!(ran.stdout.contains("hi"));
    }
    mesh.stop().await;
    let left = site.world.run(&["discover", "--json"]).await.exits(0).json();
    assert_eq!(
        (left.as_array().unwrap().len(), &left[0]["id"]),
        (1, &json!("spiffe://example.org/agent/guard"))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn doctor_tries_the_hub_and_our_own_policy_on_it() {
    let mut site = Site::new().await;
    site.world.planner["server"] = json!({"host": "127.0.0.1", "port": 0});
    let report = site.world.run(&["doctor"]).await.exits(0).stdout;
    assert!(report.contains("spiffe://example.org/agent/hub, until"), "{report}");

    site.world.planner["authorization"] = json!({"rules": [{"callers": [OPERATOR]}]});
    site.hub.kill().await.unwrap();
    let report = site.world.run(&["doctor"]).await.exits(1).stdout;
    for expected in ["`hub.address`", "RegisterAgent", "ReportRecords"] {
        assert!(report.contains(expected), "{report}");
    }
}

#[tokio::test]
async fn mistakes_about_the_hub_are_named() {
    let mut world = World::new().await;
    world.run(&["call", "tag:search", "find"]).await.exits(2).says("needs a hub");
    world.run(&["discover"]).await.exits(2).says("`hub`");
    world.run(&["call", "tag:search", "find", "--idempotency-key", "k"]).await.exits(2).says("not a tag");
    let address = world.worker.local_addr();
    for (hub, key) in [
        (json!({}), "`hub.address`"),
        (json!({"adress": address}), "`hub.address`"),
        (json!({"address": address, "spiffe_id": "spiffe://other.example/hub"}), "`hub.spiffe_id`"),
        (json!({"address": address, "register": false, "advertise": address}), "`hub.advertise`"),
    ] {
        world.planner["hub"] = hub;
        world.run(&["discover"]).await.exits(2).says(key);
    }
}
