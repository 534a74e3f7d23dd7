//! What a filtered page of discovery costs with 10,000 registered agents, against 1,000.
//!
//! Both hubs run at once on SQLite, and are asked in turn over mutual TLS. Policy allows all and nothing is
//! audited, so that no fixed cost flatters the ratio.

use std::{
    env,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, TryStreamExt, stream};
use weave_a2a::{AgentSkill, BoxError};
use weave_agent::{
    AgentBuilder, CallerLimits, CallerQuota, Outbound, OutboundSettings, Roster, RunningAgent, base_card,
    sign_card,
};
use weave_authz::{AllowAll, AuditLog, Enforcer, Mode};
use weave_dev::DevCa;
use weave_hub::{Hub, HubClient, HubSettings, Liveness, Query, Registration};
use weave_id::SpiffeId;
use weave_identity::Identity;
use weave_tasks::SqliteStore;
use weave_transport::{ClientSettings, Directory, Transport};

const SIZES: [usize; 2] = [1000, 10_000];
const PAGE: usize = 20;
const ROUNDS: usize = 301;

type Result<T> = std::result::Result<T, BoxError>;

struct Fleet {
    ca: DevCa,
    hub: RunningAgent,
}

#[tokio::main]
async fn main() -> Result<()> {
    // `cargo test --all-targets` runs this too, without the flag.
    if !env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let [small, large] = SIZES;
    let fleets = [Fleet::start(small, directory.path()).await?, Fleet::start(large, directory.path()).await?];
    let clients = [fleets[0].join("asker")?.1, fleets[1].join("asker")?.1];

    let all = || Query::default().page_size(PAGE);
    let queries = [
        ("a tag that one agent in ten has", all().tag("team-3")),
        ("a tag that 20 agents have", all().tag("rare")),
        ("a capability pattern that 20 fit", all().capability("translate-*")),
        ("a common tag and a rare capability", all().tag("search").capability("translate-*")),
        ("a health that 20 agents have", all().health(Liveness::Degraded)),
        ("an agent pattern", all().agent("agent-009*")),
    ];
    println!("A page of {PAGE} agents, median of {ROUNDS}");
    println!("{:36} {small:>10} {large:>10}  ratio", "filter / registered agents");
    for (name, query) in queries {
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..ROUNDS {
            for (client, times) in clients.iter().zip(&mut times) {
                times.push(time_page(client, &query).await?);
            }
        }
        let [few, many] = times.map(median);
        println!("{name:36} {few:>10.2?} {many:>10.2?}  {:.2}", many.div_duration_f64(few));
    }
    Ok(())
}

async fn time_page(client: &HubClient, query: &Query) -> Result<Duration> {
    let began = Instant::now();
    match client.discover(query).await?.agents.len() {
        PAGE => Ok(began.elapsed()),
        found => Err(format!("{found} agents on a page of {PAGE}").into()),
    }
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort_unstable();
    times[times.len() / 2]
}

impl Fleet {
    async fn start(agents: usize, directory: &Path) -> Result<Self> {
        let ca = DevCa::new("example.org".parse()?)?;
        let (identity, _) = ca.identity(&id("hub")?)?;
        let transport =
            Transport::new(identity.clone(), Arc::new(Directory::default()), ClientSettings::default());
        let agent = AgentBuilder::new("hub", identity, enforcer(), transport)
            .records(Arc::new(SqliteStore::open(directory.join(format!("{agents}.db"))).await?))
            .caller_limits(CallerLimits::new(CallerQuota::default().rate(1e6, 1_000_000)));
        let settings =
            HubSettings::new([]).heartbeat_interval(Duration::from_secs(3600)).discovery_rate(1_000_000);
        let fleet = Self { ca, hub: Hub::new(settings).serve_on(agent).start().await? };

        let began = Instant::now();
        // The rare agents are spread evenly, so that a walk over all would have to go to the end.
        let register = |number| fleet.register(number, (number + 1) % (agents / PAGE) == 0);
        stream::iter(0..agents).map(register).buffer_unordered(16).try_collect::<()>().await?;
        println!("registered {agents} agents in {:.1?}", began.elapsed());
        Ok(fleet)
    }

    async fn register(&self, number: usize, is_rare: bool) -> Result<()> {
        let (identity, hub) = self.join(&format!("agent-{number:05}"))?;
        let mut card = base_card(identity.id(), "https://127.0.0.1:9");
        (card.name, card.description, card.version) = ("agent".into(), "An agent.".into(), "1.0.0".into());
        card.skills =
            vec![skill("search", &["search"]), skill("report", &[&format!("team-{}", number % 10)])];
        card.skills.extend(is_rare.then(|| skill(&format!("translate-{number}"), &["search", "rare"])));
        let registration = Registration::new(&sign_card(card, &identity)?, "only", "127.0.0.1:9".parse()?);
        hub.register(&registration.health(if is_rare { Liveness::Degraded } else { Liveness::Healthy }))
            .await?;
        Ok(())
    }

    fn join(&self, name: &str) -> Result<(Identity, HubClient)> {
        let (identity, _) = self.ca.identity(&id(name)?)?;
        let directory =
            Directory::default().with_peer(self.hub.id().clone(), self.hub.local_addr().try_into()?);
        let transport = Transport::new(identity.clone(), Arc::new(directory), ClientSettings::default());
        let outbound =
            Outbound::new(enforcer(), transport, Roster::new(id(name)?), OutboundSettings::default());
        Ok((identity, HubClient::new(&outbound, "hub")?))
    }
}

fn id(name: &str) -> Result<SpiffeId> {
    Ok(format!("spiffe://example.org/agent/{name}").parse()?)
}

fn enforcer() -> Enforcer {
    Enforcer::new(Arc::new(AllowAll), Mode::Strict, AuditLog::off())
}

fn skill(name: &str, tags: &[&str]) -> AgentSkill {
    let mut skill = AgentSkill::default();
    (skill.id, skill.name, skill.description) = (name.into(), name.into(), format!("Does {name}."));
    skill.tags = tags.iter().map(ToString::to_string).collect();
    skill
}
