//! One run's identities.

use std::{
    collections::HashMap,
    error::Error,
    fs,
    os::unix::{ffi::OsStrExt, fs::symlink},
    path::Path,
};

use serde_json::{Map, json};
use tempfile::TempDir;
use weave::id::SpiffeId;
use weave_dev::{DevCa, WorkloadServer};

use super::plan::Plan;
use crate::{
    dev_folder::{Claim, Developer, LINK, PROJECT, person_config_name, socket_dir, socket_name},
    failure::{Failure, Kind},
};

/// Dropping it stops the Workload APIs and removes their directory.
pub(super) struct Session {
    _claim: Claim,
    ca: DevCa,
    servers: HashMap<SpiffeId, WorkloadServer>,
    dir: TempDir,
}

impl Session {
    pub(super) async fn open(claim: Claim, plan: &Plan) -> Result<Self, Failure> {
        Self::try_open(claim, plan).await.map_err(|error| {
            Failure::new(Kind::Internal, "cannot serve development identities")
                .because(&*error)
                .hint("it needs a writable temporary directory (TMPDIR), Unix sockets and symbolic links")
        })
    }

    pub(super) fn ca(&self) -> &DevCa {
        &self.ca
    }

    /// The Workload API of an ID in the plan.
    pub(super) fn endpoint(&self, id: &SpiffeId) -> String {
        self.servers.get(id).map(WorkloadServer::endpoint).unwrap_or_default()
    }

    /// It is closed to other users, and goes with the run.
    pub(super) fn dir(&self) -> &Path {
        self.dir.path()
    }

    async fn try_open(claim: Claim, plan: &Plan) -> Result<Self, Box<dyn Error>> {
        let (ca, dir) = (DevCa::new(plan.domain.clone())?, socket_dir("weave-dev-")?);
        let (path, link) = (dir.path().to_owned(), claim.folder.join(LINK));
        fs::write(path.join(PROJECT), claim.folder.as_os_str().as_bytes())?;
        let mut session = Self { _claim: claim, ca, servers: HashMap::new(), dir };

        let own = [(Developer::Caller, &plan.caller), (Developer::Approver, &plan.approver)];
        let own = own.map(|(developer, id)| (developer.config_name().to_owned(), id));
        let people = plan.people.iter().map(|(name, id)| (person_config_name(name), id));
        let clients: Vec<_> = own.into_iter().chain(people).collect();

        let listening = plan.members.iter().map(|member| (&member.id, Some(member.address)));
        let others = clients.iter().map(|(_, id)| *id).chain(plan.hub.iter().map(|hub| &hub.id));
        let others = others.chain(plan.gateway.iter().map(|gateway| &gateway.id));
        // Commands probe the first socket, so it must not be an agent's.
        for (index, (id, address)) in others.map(|id| (id, None)).chain(listening).enumerate() {
            // The approver is usually one of the people.
            if !session.servers.contains_key(id) {
                let ports = plan.ports.clone();
                // An agent that asks for its identity is built, and about to bind its port.
                let server = WorkloadServer::builder(session.ca.clone(), id.clone())
                    .on_connection(move || ports.share(address.as_slice()));
                session.servers.insert(id.clone(), server.bind(path.join(socket_name(index))).await?);
            }
        }

        let peers: Map<_, _> =
            plan.members.iter().map(|member| (member.name.clone(), member.as_peer())).collect();
        for (file, id) in clients {
            let mut config = json!({
                "agent": {
                    "name": "developer",
                    "trust_domain": plan.domain,
                    "id_template": plan.id_template,
                    "spiffe_id": id,
                    "environment": "development",
                },
                "identity": {"spiffe_endpoint": session.endpoint(id)},
                // The callee's policy is the one under development.
                "authorization": {"provider": "allow-all"},
                "peers": peers,
            });
            if let Some(hub) = &plan.hub {
                config["hub"] = hub.as_section();
            }
            fs::write(path.join(file), format!("{config:#}\n"))?;
        }
        symlink(path, link)?;
        Ok(session)
    }
}
