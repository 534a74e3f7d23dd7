//! `identity`: where the SVID comes from, and whose SVIDs are accepted.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use schemars::JsonSchema;
use serde::Deserialize;
use weave_id::{SpiffeId, TrustDomain};
use weave_identity::{BundleEndpoint, IdentityError, IdentityProvider, PemFiles, PemFilesBuilder};
#[cfg(feature = "workload-api")]
use weave_identity::{WorkloadApi, WorkloadApiBuilder};

use super::{bundle_endpoint::Endpoint, external::refuse_reserved};
use crate::config::{
    problem::{Checked, Problem, refuse_unused},
    value::{Seconds, choice, section},
};

choice!(Provider { Spiffe = "spiffe", MtlsStatic = "mtls-static" });

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Identity {
    /// A Workload API (`spiffe`, the default) or PEM files (`mtls-static`).
    provider: Option<Provider>,
    /// `unix:///path` or `tcp://IP:port`. Default: `SPIFFE_ENDPOINT_SOCKET`, else SPIRE's usual socket.
    spiffe_endpoint: Option<String>,
    /// The hint of the SVID to use, where several have our ID. Default: the first is used.
    spiffe_hint: Option<String>,
    /// How long to wait for the first SVID from the Workload API. Default: 30.
    startup_timeout_seconds: Option<Seconds>,
    /// The SVID's chain in PEM, leaf first. Reloaded when it changes.
    certificate_path: Option<PathBuf>,
    /// The SVID's key in PEM.
    private_key_path: Option<PathBuf>,
    /// The bundle of our own trust domain in PEM.
    ca_cert_path: Option<PathBuf>,
    /// The bundle file of each other trust domain.
    #[serde(deserialize_with = "section")]
    #[schemars(with = "Option<BTreeMap<String, String>>")]
    federated_bundles: BTreeMap<TrustDomain, PathBuf>,
    /// The SPIFFE bundle endpoint of each other trust domain. Its roots replace those in the domain's file.
    #[serde(deserialize_with = "section")]
    #[schemars(with = "Option<BTreeMap<String, Endpoint>>")]
    bundle_endpoints: BTreeMap<TrustDomain, Endpoint>,
    /// Domains beside our own whose workloads may be peers.
    #[schemars(with = "Option<Vec<String>>")]
    allowed_trust_domains: Option<Vec<TrustDomain>>,
}

/// A provider whose settings are sound, and which has touched nothing yet.
pub(crate) enum Prepared {
    #[cfg(feature = "workload-api")]
    WorkloadApi(WorkloadApiBuilder),
    Files(PemFilesBuilder),
}

/// The trust domains whose workloads can be peers.
pub(super) struct Domains<'a> {
    own: &'a TrustDomain,
    others: &'a [TrustDomain],
}

impl Identity {
    pub(crate) fn other_domains(&self) -> &[TrustDomain] {
        self.allowed_trust_domains.as_deref().unwrap_or_default()
    }

    pub(crate) fn prepare(&self, id: &SpiffeId, directory: &Path) -> Checked<Prepared> {
        if !self.uses_files() {
            return self.workload_api(id);
        }
        let [certificate, key, bundle] = self.own_files()?.map(|(_, path)| directory.join(path));
        let mut files = PemFiles::builder(certificate, key, bundle);
        for (domain, path) in &self.federated_bundles {
            files = files.federated(domain.clone(), directory.join(path));
        }
        Ok(Prepared::Files(files))
    }

    pub(crate) fn endpoints(&self, directory: &Path) -> Checked<Vec<BundleEndpoint>> {
        self.bundle_endpoints.iter().map(|(domain, endpoint)| endpoint.settings(domain, directory)).collect()
    }

    /// A missing file is no error here: certificates are often mounted only where the agent runs.
    pub(crate) fn warnings(&self, own: &TrustDomain, directory: &Path) -> Vec<Problem> {
        let Ok(own_files) = self.own_files() else { return Vec::new() };
        let bundles = self.federated_bundles.values().map(|path| ("federated_bundles", path));
        let missing = own_files
            .into_iter()
            .chain(bundles)
            .map(|(key, path)| (key, directory.join(path)))
            .filter(|(_, path)| !path.is_file())
            .map(|(key, path)| problem(key, format!("there is no file at {}", path.display())));
        let unverifiable = self
            .other_domains()
            .iter()
            .filter(|domain| *domain != own && !self.federated_bundles.contains_key(domain))
            .filter(|domain| !self.bundle_endpoints.contains_key(domain))
            .map(|domain| format!("{domain} has no entry in `federated_bundles`, so its peers are refused"))
            .map(|message| problem("allowed_trust_domains", message));
        missing.chain(unverifiable).collect()
    }

    pub(super) fn validate<'a>(&'a self, own: &'a TrustDomain) -> Checked<Domains<'a>> {
        if self.uses_files() {
            let keys = [
                ("spiffe_endpoint", self.spiffe_endpoint.is_some()),
                ("spiffe_hint", self.spiffe_hint.is_some()),
                ("startup_timeout_seconds", self.startup_timeout_seconds.is_some()),
            ];
            refuse_unused("identity", &keys, "with provider `mtls-static`")?;
            self.own_files()?;
        } else {
            let keys = [
                ("certificate_path", self.certificate_path.is_some()),
                ("private_key_path", self.private_key_path.is_some()),
                ("ca_cert_path", self.ca_cert_path.is_some()),
                ("federated_bundles", !self.federated_bundles.is_empty()),
                ("bundle_endpoints", !self.bundle_endpoints.is_empty()),
            ];
            refuse_unused("identity", &keys, "with provider `spiffe`; files need `provider: mtls-static`")?;
            #[cfg(feature = "workload-api")]
            if let Some(endpoint) = &self.spiffe_endpoint {
                WorkloadApi::check_endpoint(endpoint).map_err(|error| problem("spiffe_endpoint", error))?;
            }
        }

        for domain in self.other_domains() {
            refuse_reserved("identity.allowed_trust_domains", domain)?;
        }
        let domains = Domains { own, others: self.other_domains() };
        let files = self.federated_bundles.keys().map(|domain| ("federated_bundles", domain));
        for (list, domain) in
            files.chain(self.bundle_endpoints.keys().map(|domain| ("bundle_endpoints", domain)))
        {
            let key = format!("identity.{list}.{domain}");
            if domain == own {
                return Err(Problem::new(key, "the bundle of our own domain is `identity.ca_cert_path`"));
            }
            domains.require(&key, domain)?;
        }
        self.endpoints(Path::new(""))?;
        for (domain, endpoint) in &self.bundle_endpoints {
            let server = endpoint.spiffe_id.as_ref().map(SpiffeId::trust_domain);
            if let Some(server) = server.filter(|it| *it != own && !self.federated_bundles.contains_key(it)) {
                let rule = format!("needs the first roots of {server} in `identity.federated_bundles`");
                return Err(problem(&format!("bundle_endpoints.{domain}.spiffe_id"), rule));
            }
        }
        Ok(domains)
    }

    fn uses_files(&self) -> bool {
        self.provider == Some(Provider::MtlsStatic)
    }

    fn own_files<'a>(&'a self) -> Checked<[(&'static str, &'a PathBuf); 3]> {
        let required = |key, path: &'a Option<PathBuf>| {
            path.as_ref()
                .map(|path| (key, path))
                .ok_or_else(|| problem(key, "provider `mtls-static` needs this key"))
        };
        Ok([
            required("certificate_path", &self.certificate_path)?,
            required("private_key_path", &self.private_key_path)?,
            required("ca_cert_path", &self.ca_cert_path)?,
        ])
    }

    #[cfg(feature = "workload-api")]
    fn workload_api(&self, id: &SpiffeId) -> Checked<Prepared> {
        const VARIABLE: &str = "SPIFFE_ENDPOINT_SOCKET";
        const SPIRE_SOCKET: &str = "unix:///run/spire/sockets/agent.sock";

        let from_environment = || std::env::var(VARIABLE).ok().filter(|endpoint| !endpoint.is_empty());
        let endpoint = self.spiffe_endpoint.clone().or_else(from_environment).unwrap_or(SPIRE_SOCKET.into());
        WorkloadApi::check_endpoint(&endpoint)
            .map_err(|error| problem("spiffe_endpoint", format!("taken from {VARIABLE}: {error}")))?;
        let api = WorkloadApi::builder(id.clone()).endpoint(endpoint);
        let mut api = self.spiffe_hint.iter().fold(api, WorkloadApiBuilder::hint);
        if let Some(timeout) = self.startup_timeout_seconds {
            api = api.startup_timeout(timeout.0);
        }
        Ok(Prepared::WorkloadApi(api))
    }

    #[cfg(not(feature = "workload-api"))]
    fn workload_api(&self, _: &SpiffeId) -> Checked<Prepared> {
        Err(Problem::needs_feature("identity.provider", "workload-api"))
    }
}

impl Prepared {
    /// Waits this long for a first SVID, whatever the settings say.
    #[cfg_attr(not(feature = "workload-api"), expect(unused_variables, reason = "files are not waited for"))]
    pub(crate) fn within(self, patience: Duration) -> Self {
        match self {
            #[cfg(feature = "workload-api")]
            Self::WorkloadApi(api) => Self::WorkloadApi(api.startup_timeout(patience)),
            files @ Self::Files(_) => files,
        }
    }

    pub(crate) async fn open(self) -> Result<Arc<dyn IdentityProvider>, IdentityError> {
        Ok(match self {
            #[cfg(feature = "workload-api")]
            Self::WorkloadApi(api) => Arc::new(api.connect().await?),
            Self::Files(files) => Arc::new(files.load().await?),
        })
    }
}

impl Domains<'_> {
    /// Refuses the setting at `key` if it concerns a domain whose workloads could never connect.
    pub(super) fn require(&self, key: &str, domain: &TrustDomain) -> Checked {
        refuse_reserved(key, domain)?;
        if domain == self.own || self.others.contains(domain) {
            return Ok(());
        }
        Err(Problem::new(
            key,
            format!("has no effect, as {domain} is not in `identity.allowed_trust_domains`"),
        ))
    }
}

fn problem(key: &str, message: impl std::fmt::Display) -> Problem {
    Problem::new(format!("identity.{key}"), message)
}
