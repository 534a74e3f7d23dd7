//! An entry of `identity.bundle_endpoints`: where a partner's roots are served.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use weave_id::{SpiffeId, TrustDomain};
use weave_identity::BundleEndpoint;

use crate::config::problem::{Checked, Problem, refuse_unused};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a section of keys, such as `url`")]
pub(super) struct Endpoint {
    /// Its HTTPS address.
    url: String,
    /// The ID in the endpoint's SVID, for the profile `https_spiffe`.
    #[serde(default)]
    #[schemars(with = "Option<String>")]
    pub(super) spiffe_id: Option<SpiffeId>,
    /// Or the CAs of its certificate, for `https_web`. Default: the system's.
    #[serde(default)]
    ca_cert_path: Option<PathBuf>,
}

impl Endpoint {
    pub(super) fn settings(&self, domain: &TrustDomain, directory: &Path) -> Checked<BundleEndpoint> {
        let section = format!("identity.bundle_endpoints.{domain}");
        let has_both = self.spiffe_id.is_some() && self.ca_cert_path.is_some();
        refuse_unused(&section, &[("ca_cert_path", has_both)], "beside `spiffe_id`")?;
        let endpoint = BundleEndpoint::new(domain.clone(), &self.url);
        let endpoint = endpoint.map_err(|error| Problem::new(format!("{section}.url"), error))?;
        let endpoint = self.spiffe_id.clone().into_iter().fold(endpoint, BundleEndpoint::served_by);
        Ok(self.ca_cert_path.iter().fold(endpoint, |endpoint, path| endpoint.web_roots(directory.join(path))))
    }
}
