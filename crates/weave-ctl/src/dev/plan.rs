//! Who runs, under which ID and where: the file and its configs, checked against each other.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
};

use ignore::gitignore::Gitignore;
use serde_json::{Value, json};
use serde_saphyr::Spanned;
use weave::{
    Config, User,
    id::{IdTemplate, Principal, SpiffeId, TrustDomain},
};

use super::{
    file::{Entry, File, Name, SignIn},
    ports::Ports,
    tree::{self, Tree},
};
use crate::{
    config,
    failure::{Failure, Kind},
};

const DEFAULT_TRUST_DOMAIN: &str = "example.org";
const DEFAULT_PEOPLE: [&str; 2] = ["alice", "bob"];
const MAX_PEOPLE: usize = 64;
const DEFAULT_ISSUER: &str = "dev";
const OPERATORS_GROUP: &str = "operators";
const DEFAULT_SIGN_INS: [(&str, &str); 4] = [
    ("support", "support"),
    ("finance-1", "finance"),
    ("finance-2", "finance"),
    ("operator", OPERATORS_GROUP),
];
/// The second is for a project that has an agent of the first name.
const GATEWAY_NAMES: [&str; 2] = ["gateway", "dev-gateway"];

pub(super) struct Plan {
    /// That of the list of agents.
    pub(super) folder: PathBuf,
    pub(super) domain: TrustDomain,
    /// That of the first config.
    pub(super) id_template: IdTemplate,
    pub(super) members: Vec<Member>,
    pub(super) caller: SpiffeId,
    pub(super) approver: SpiffeId,
    /// Whom `--as` can name.
    pub(super) people: BTreeMap<String, SpiffeId>,
    pub(super) hub: Option<Place>,
    pub(super) gateway: Option<GatewayPlan>,
    pub(super) ports: Arc<Ports>,
}

/// Who the gateway is, and who can sign in there.
pub(super) struct GatewayPlan {
    pub(super) id: SpiffeId,
    /// The issuer's name, as in `group:ISSUER/NAME`.
    pub(super) issuer: String,
    /// Each with their groups.
    pub(super) people: BTreeMap<String, Vec<String>>,
    /// The group that sees the fleet in its console.
    pub(super) operators: Principal,
}

/// Who the hub is, and where.
pub(super) struct Place {
    pub(super) id: SpiffeId,
    pub(super) address: SocketAddr,
}

pub(super) struct Member {
    pub(super) name: String,
    pub(super) id: SpiffeId,
    /// Where it speaks mutual TLS.
    pub(super) address: SocketAddr,
    pub(super) run: String,
    pub(super) dir: PathBuf,
    pub(super) env: Vec<(String, String)>,
    pub(super) config: Option<(PathBuf, Config)>,
    pub(super) upstream: Option<Upstream>,
    /// Where it serves metrics, if its config asks for them and its `env` does not say otherwise.
    pub(super) metrics: Option<SocketAddr>,
    /// Its sources, if the file names them.
    pub(super) watch: Option<Vec<Tree>>,
    pub(super) ignore: Gitignore,
}

/// The addresses of a command that runs behind a sidecar.
pub(super) struct Upstream {
    pub(super) address: SocketAddr,
    pub(super) egress: Option<SocketAddr>,
}

impl Plan {
    pub(super) fn of(file: File) -> Result<Self, Failure> {
        let settings = &file.settings;
        let configs =
            settings.agents.values().map(|entry| load(&file, entry)).collect::<Result<Vec<_>, _>>()?;
        let of_configs = configs.iter().flatten().map(|(_, config)| config.spiffe_id().trust_domain());
        let domain = match settings.trust_domain.iter().chain(of_configs).next() {
            Some(domain) => domain.clone(),
            None => DEFAULT_TRUST_DOMAIN.parse().map_err(|error| Failure::of(Kind::Internal, &error))?,
        };

        let first = configs.iter().flatten().next();
        let id_template = first.map(|(_, config)| config.id_template().clone()).unwrap_or_default();

        let mut members: Vec<Member> = Vec::new();
        for ((Name(name), entry), config) in settings.agents.iter().zip(configs) {
            let member = Member::of(&file, name, entry, config, &domain, &id_template)?;
            if let Some(twin) = members.iter().find(|earlier| earlier.id == member.id) {
                let at = entry.config.as_ref().map_or(entry.run.referenced, |config| config.referenced);
                return Err(file.blame(at, format!("{name} and {} are both {}", twin.name, member.id)));
            }
            members.push(member);
        }

        let caller =
            developer(&file, settings.caller.as_ref(), &domain, id_template.pattern(&domain, "developer"))?;
        let approver = developer(
            &file,
            settings.approver.as_ref(),
            &domain,
            format!("spiffe://{domain}/user/developer"),
        )?;
        if let Some(given) =
            settings.approver.as_ref().or(settings.caller.as_ref()).filter(|_| caller == approver)
        {
            let problem = "`caller` and `approver` must differ, since nobody may approve their own call";
            return Err(file.blame(given.referenced, problem));
        }
        if let Some((_, entry)) = members
            .iter()
            .zip(settings.agents.values())
            .find(|(member, _)| [&caller, &approver].contains(&&member.id))
        {
            let problem = "this agent has your own ID; rename it, or set another `caller` or `approver`";
            return Err(file.blame(entry.run.referenced, problem));
        }
        let mut hub = settings
            .hub
            .unwrap_or(true)
            .then(|| Place::of_hub(&file, &members, &domain, &id_template))
            .transpose()?;
        let people = people(&file, &domain, &members)?;
        let taken = Vec::from_iter(members.iter().map(|member| &member.id).chain([&caller, &approver]));
        let gateway = (settings.gateway.unwrap_or(true))
            .then(|| GatewayPlan::of(&file, &taken, &domain, &id_template))
            .transpose()?;
        let ports = Arc::new(assign_ports(&mut members, hub.as_mut())?);
        Ok(Self {
            folder: file.folder,
            domain,
            id_template,
            members,
            caller,
            approver,
            people,
            hub,
            gateway,
            ports,
        })
    }

    pub(super) fn longest_label(&self) -> usize {
        let length = |member: &Member| match member.upstream {
            Some(_) => member.sidecar_label().len(),
            None => member.name.len(),
        };
        self.members.iter().map(length).max().unwrap_or_default()
    }
}

impl Place {
    /// The `hub` section of a config, which has the keys of a peer's entry.
    pub(super) fn as_section(&self) -> Value {
        json!({"spiffe_id": self.id, "address": self.address})
    }

    fn of_hub(
        file: &File,
        members: &[Member],
        domain: &TrustDomain,
        ids: &IdTemplate,
    ) -> Result<Self, Failure> {
        let id = ids.id(domain, "hub").map_err(|error| Failure::of(Kind::Config, &error))?;
        let is_hub = |member: &Member| {
            member.id == id || member.config.as_ref().is_some_and(|(_, config)| config.hub_server().is_some())
        };
        match members.iter().zip(file.settings.agents.values()).find(|(member, _)| is_hub(member)) {
            Some((member, entry)) => Err(file
                .blame(
                    entry.run.referenced,
                    format!("{} clashes with the hub that `weave dev` runs", member.name),
                )
                .hint("add `hub: false` to this file, or rename the agent")),
            None => Ok(Self { id, address: (Ipv4Addr::LOCALHOST, 0).into() }),
        }
    }
}

impl GatewayPlan {
    fn of(file: &File, taken: &[&SpiffeId], domain: &TrustDomain, ids: &IdTemplate) -> Result<Self, Failure> {
        let mut candidates = GATEWAY_NAMES.iter().filter_map(|name| ids.id(domain, name).ok());
        let id = candidates.find(|id| !taken.contains(&id)).ok_or_else(|| {
            Failure::new(Kind::Config, "no ID is left for the gateway that `weave dev` runs")
                .hint("add `gateway: false` to the list of agents, or rename the agent `dev-gateway`")
        })?;
        let SignIn { issuer, people } = &file.settings.sign_in;
        if let Some(given) = issuer {
            User::new(&given.value, "anybody").map_err(|error| file.blame(given.referenced, error))?;
        }
        let issuer = issuer.as_ref().map_or(DEFAULT_ISSUER, |given| &given.value).to_owned();
        let people = match people {
            Some(listed) if !(1..=MAX_PEOPLE).contains(&listed.value.len()) => {
                return Err(file.blame(listed.referenced, format!("list from 1 to {MAX_PEOPLE} people")));
            }
            Some(listed) => {
                listed.value.iter().map(|(name, groups)| (name.0.clone(), groups.clone())).collect()
            }
            None => DEFAULT_SIGN_INS.map(|(name, group)| (name.to_owned(), vec![group.to_owned()])).into(),
        };
        let operators = format!("group:{issuer}/{OPERATORS_GROUP}").parse();
        let operators = operators.map_err(|error| Failure::of(Kind::Internal, &error))?;
        Ok(Self { id, issuer, people, operators })
    }
}

impl Member {
    /// Its entry under `peers` in a config.
    pub(super) fn as_peer(&self) -> Value {
        json!({"spiffe_id": self.id, "address": self.address})
    }

    pub(super) fn sidecar_label(&self) -> String {
        format!("{}.sidecar", self.name)
    }

    fn of(
        file: &File,
        name: &str,
        entry: &Entry,
        config: Option<(PathBuf, Config)>,
        domain: &TrustDomain,
        ids: &IdTemplate,
    ) -> Result<Self, Failure> {
        if entry.run.value.trim().is_empty() || entry.run.value.contains('\0') {
            return Err(file.blame(entry.run.referenced, "`run` must be a command for /bin/sh"));
        }
        let fronts_tools = config.as_ref().is_some_and(|(_, config)| config.upstream_mcp_server().is_some());
        if fronts_tools && !entry.run.value.contains("sidecar") {
            let rule =
                "with `sidecar.mcp_server`, `run` must be `weave sidecar`, which starts or dials that server";
            return Err(file.blame(entry.run.referenced, rule));
        }
        let id = match config.as_ref().zip(entry.config.as_ref()) {
            Some(((_, config), written)) => {
                id_in(config, name, domain).map_err(|problem| file.blame(written.referenced, problem))?
            }
            None => ids.id(domain, name).map_err(|error| file.blame(entry.run.referenced, error))?,
        };
        let dir = match &entry.dir {
            Some(dir) => {
                Some(file.folder.join(&dir.value)).filter(|path| path.is_dir()).ok_or_else(|| {
                    file.blame(dir.referenced, format!("there is no folder {}", dir.value.display()))
                })?
            }
            None => config.as_ref().and_then(|(path, _)| path.parent()).unwrap_or(&file.folder).to_owned(),
        };
        let named = |path: &Spanned<String>| {
            Tree::named(&file.folder, &path.value).map_err(|problem| file.blame(path.referenced, problem))
        };
        let ignore = match &entry.ignore {
            Some(lines) => tree::patterns(&file.folder, &lines.value)
                .map_err(|problem| file.blame(lines.referenced, problem))?,
            None => Gitignore::empty(),
        };
        let sets_metrics = entry.env.keys().any(|name| name.0.starts_with("WEAVE_OBSERVABILITY__METRICS"));
        Ok(Self {
            name: name.to_owned(),
            id,
            address: (Ipv4Addr::LOCALHOST, entry.port.as_ref().map_or(0, |port| port.0.get())).into(),
            run: entry.run.value.clone(),
            dir,
            env: entry.env.iter().map(|(variable, value)| (variable.0.clone(), value.clone())).collect(),
            metrics: config.as_ref().filter(|_| !sets_metrics).and_then(|(_, config)| config.metrics_addr()),
            upstream: config.as_ref().and_then(|(_, config)| {
                Some(Upstream { address: config.upstream()?.address(), egress: config.egress_addr() })
            }),
            config,
            watch: entry.watch.as_ref().map(|paths| paths.iter().map(named).collect()).transpose()?,
            ignore,
        })
    }
}

fn load(file: &File, entry: &Entry) -> Result<Option<(PathBuf, Config)>, Failure> {
    let Some(written) = &entry.config else { return Ok(None) };
    let path = file.folder.join(&written.value);
    if !path.exists() {
        return Err(file.blame(written.referenced, format!("there is no file {}", path.display())));
    }
    let config = config::load(&path)?;
    // A policy that does not compile should not have to wait for a build.
    config.policy_check()?;
    Ok(Some((path, config)))
}

/// The config's ID, if the config can run here.
fn id_in(config: &Config, name: &str, domain: &TrustDomain) -> Result<SpiffeId, String> {
    let id = config.spiffe_id();
    if config.egress_addr().is_some_and(|egress| egress.port() == 0) {
        return Err("`sidecar.egress` needs a port other than 0, for the command to be told it".to_owned());
    }
    if config.name() != name {
        return Err(format!(
            "this config is for `{}`, so list it under that name, not `{name}`",
            config.name()
        ));
    }
    if id.trust_domain() != domain {
        return Err(format!("{name} is in {}, but all agents must be in {domain}", id.trust_domain()));
    }
    Ok(id.clone())
}

fn developer(
    file: &File,
    given: Option<&Spanned<SpiffeId>>,
    domain: &TrustDomain,
    default: String,
) -> Result<SpiffeId, Failure> {
    match given {
        Some(id) if id.value.trust_domain() == domain && !id.value.path().is_empty() => Ok(id.value.clone()),
        Some(id) => Err(file.blame(id.referenced, format!("must be a path under spiffe://{domain}/"))),
        None => default.parse().map_err(|error| Failure::of(Kind::Config, &error)),
    }
}

/// An ID that an agent has is not offered, or a person could pass for it.
fn people(
    file: &File,
    domain: &TrustDomain,
    members: &[Member],
) -> Result<BTreeMap<String, SpiffeId>, Failure> {
    let names = match &file.settings.people {
        Some(listed) if listed.value.len() > MAX_PEOPLE => {
            return Err(file.blame(listed.referenced, format!("the limit is {MAX_PEOPLE} people")));
        }
        Some(listed) => listed.value.iter().map(|name| name.0.as_str()).collect(),
        None => DEFAULT_PEOPLE.to_vec(),
    };
    let mut people = BTreeMap::new();
    for name in names.into_iter().chain(["developer"]) {
        let id = developer(file, None, domain, format!("spiffe://{domain}/user/{name}"))?;
        if members.iter().all(|member| member.id != id) {
            people.insert(name.to_owned(), id);
        }
    }
    Ok(people)
}

/// The chosen ports go first, so that none of them is handed out as a free one.
fn assign_ports(members: &mut [Member], hub: Option<&mut Place>) -> Result<Ports, Failure> {
    let mut ports = Ports::default();
    for member in &*members {
        let Some(Upstream { address, egress }) = member.upstream else { continue };
        ports.hold(address, format!("`sidecar.upstream` of {}", member.name))?;
        egress
            .map(|egress| ports.hold(egress, format!("`sidecar.egress` of {}", member.name)))
            .transpose()?;
    }
    let (chosen, free): (Vec<_>, Vec<_>) = members.iter_mut().partition(|member| member.address.port() != 0);
    for member in chosen.into_iter().chain(free) {
        member.address = ports.hold(member.address, format!("`agents.{}.port`", member.name))?;
    }
    // Configs that were written for a machine each may all name one port.
    for member in members.iter_mut() {
        let Some(wanted) = member.metrics else { continue };
        let setting = format!("`observability.metrics.port` of {}", member.name);
        let mut hold = |port| ports.hold((Ipv4Addr::LOCALHOST, port).into(), setting.clone());
        member.metrics = Some(hold(wanted.port()).or_else(|_| hold(0))?);
    }
    if let Some(hub) = hub {
        hub.address = ports.hold(hub.address, "`hub`".to_owned())?;
    }
    Ok(ports)
}
