use std::{collections::HashMap, error::Error, fmt, str::FromStr, sync::Arc};

use async_trait::async_trait;
use weave_id::{IdTemplate, SpiffeId, TrustDomain};

use crate::{Address, AddressError};

const NAME: &str = "{name}";
const TRUST_DOMAIN: &str = "{trust_domain}";
const MAX_LABEL_BYTES: usize = 63;

/// Finds the address of a SPIFFE ID. Asked before every attempt, so a slow one should cache.
///
/// A resolver need not be trusted: a wrong answer fails the handshake before anything is sent.
#[async_trait]
pub trait Resolver: Send + Sync + 'static {
    /// Where `id` listens.
    async fn resolve(&self, id: &SpiffeId) -> Result<Address, ResolveError>;

    /// Hears that `id` was not to be had at `address`, and that nothing was sent. With `true` it is asked
    /// again at once, and another answer is tried as part of the same attempt.
    fn avoid(&self, _id: &SpiffeId, _address: &Address) -> bool {
        false
    }
}

/// Why a [`Resolver`] gave no address.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum ResolveError {
    /// The resolver does not know the ID.
    #[error(
        "it is not a listed peer and no DNS template applies to it; check the name, or give it an address under `peers`"
    )]
    Unknown,
    /// A registry of running agents was asked, and has no entry for the ID.
    #[error("it is not registered; it may be stopped, suspended, or hidden from us by the hub's policy")]
    Unregistered,
    /// The resolver could not answer now, and may later.
    #[error("the resolver is unavailable: {0}")]
    Unavailable(Arc<dyn Error + Send + Sync>),
}

impl ResolveError {
    /// A failure of the resolver itself, which is worth a retry.
    pub fn unavailable(cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::Unavailable(cause.into().into())
    }
}

/// Resolves from a list of peers, then from a [`DnsTemplate`].
#[derive(Debug, Clone, Default)]
pub struct Directory {
    peers: HashMap<SpiffeId, Address>,
    template: Option<(DnsTemplate, TrustDomain)>,
    id_template: IdTemplate,
}

impl Directory {
    /// Lists a peer, replacing any earlier address for it.
    #[must_use]
    pub fn with_peer(mut self, id: SpiffeId, address: Address) -> Self {
        self.peers.insert(id, address);
        self
    }

    /// Sets the template for unlisted agents. One without `{trust_domain}` applies only to `own_domain`.
    #[must_use]
    pub fn with_template(mut self, template: DnsTemplate, own_domain: TrustDomain) -> Self {
        self.template = Some((template, own_domain));
        self
    }

    /// Sets how the `{name}` of the DNS template is read from an ID.
    #[must_use]
    pub fn with_id_template(self, id_template: IdTemplate) -> Self {
        Self { id_template, ..self }
    }
}

#[async_trait]
impl Resolver for Directory {
    async fn resolve(&self, id: &SpiffeId) -> Result<Address, ResolveError> {
        let from_template = || {
            let (template, own) = self.template.as_ref()?;
            template.address(self.id_template.name(id)?, id.trust_domain(), own)
        };
        self.peers.get(id).cloned().or_else(from_template).ok_or(ResolveError::Unknown)
    }
}

/// An address with `{name}` or `{trust_domain}` in it, such as `{name}.agents.svc.cluster.local:8443`.
///
/// It applies to IDs whose name, by the [`IdTemplate`], is one DNS label.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DnsTemplate(String);

/// Why a text is not a [`DnsTemplate`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TemplateError {
    /// Every agent would get the same address.
    #[error("a DNS template needs {{name}} or {{trust_domain}}")]
    NoPlaceholder,
    /// Braces hold something else.
    #[error("the only placeholders in a DNS template are {{name}} and {{trust_domain}}")]
    UnknownPlaceholder,
    /// Filling it in gives no address.
    #[error("the DNS template does not make an address: {0}")]
    Address(AddressError),
}

impl DnsTemplate {
    fn address(&self, name: &str, domain: &TrustDomain, own_domain: &TrustDomain) -> Option<Address> {
        if !is_dns_label(name) || domain != own_domain && !self.0.contains(TRUST_DOMAIN) {
            return None;
        }
        fill(&self.0, name, domain.as_str()).parse().ok()
    }
}

impl FromStr for DnsTemplate {
    type Err = TemplateError;

    fn from_str(text: &str) -> Result<Self, TemplateError> {
        let sample = fill(text, "name", "example.org");
        if sample.contains(['{', '}']) {
            return Err(TemplateError::UnknownPlaceholder);
        }
        if sample == text {
            return Err(TemplateError::NoPlaceholder);
        }
        sample.parse::<Address>().map_err(TemplateError::Address)?;
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for DnsTemplate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

fn fill(template: &str, name: &str, trust_domain: &str) -> String {
    template.replace(NAME, name).replace(TRUST_DOMAIN, trust_domain)
}

fn is_dns_label(name: &str) -> bool {
    name.len() <= MAX_LABEL_BYTES
        && !name.starts_with('-')
        && !name.ends_with('-')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}
