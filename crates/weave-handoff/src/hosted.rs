//! A client of the hosted Iron Book service, which issues the tokens and makes the decisions.

use std::{collections::HashMap, fmt, sync::OnceLock, time::Duration};

use http::{HeaderValue, Method, header::CONTENT_TYPE};
use reqwest::{RequestBuilder, Url};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::json;
use weave_a2a::{BoxError, async_trait};
use weave_authz::{PolicyInput, Verdict};
use weave_client::{
    handoff::{Authority, HandoffCase, HandoffTerms},
    plain_http,
};
use weave_guard::SecretSource;
use weave_id::SpiffeId;
use weave_identity::Identity;

const KEY_HEADER: &str = "x-ironbook-key";
const DEFAULT_AUDIENCE: &str = "https://api.identitymachines.com";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_REPLY_BYTES: usize = 256 << 10;

/// An [`Authority`] that asks the hosted Iron Book service. Whatever goes wrong is a refusal.
///
/// The operator registers the agents and uploads the policy, so that no agent chooses its own capabilities.
pub struct HostedAuthority {
    base_url: Url,
    api_key: SecretSource,
    policy_id: Option<String>,
    audience: String,
    timeout: Duration,
    dids: HashMap<SpiffeId, String>,
    /// Made on first use, since loading the system's roots would slow the start.
    client: OnceLock<reqwest::Result<reqwest::Client>>,
}

/// Why the hosted service cannot be used. No message holds the key, a token or the service's own words.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum HostedError {
    /// The URL would expose the key, or is none.
    #[error("Iron Book's URL must be https, or http to this machine, with no user, password or query")]
    Url,
    /// The text is no DID.
    #[error("a DID has the form did:METHOD:NAME, in letters, digits and . _ - : %")]
    Did,
    /// Two agents would share one standing.
    #[error("this DID is already that of {0}")]
    SharedDid(SpiffeId),
    /// An agent in the handoff was given no DID.
    #[error("{0} has no Iron Book DID")]
    NoDid(SpiffeId),
    /// There is no policy to decide by.
    #[error("no Iron Book policy ID is set")]
    NoPolicy,
    /// The API key cannot be had.
    #[error("there is no Iron Book API key: {0}")]
    Key(String),
    /// No whole reply came.
    #[error("Iron Book did not answer: {0}")]
    Unanswered(String),
    /// The reply was an error or a redirect.
    #[error("Iron Book answered with HTTP {0}")]
    Status(u16),
    /// The reply was not what the call returns.
    #[error("Iron Book's reply is malformed, or over 256 KiB")]
    Reply,
}

#[derive(Deserialize)]
struct Registration {
    vc: String,
    #[serde(rename = "developerDID")]
    developer_did: Option<String>,
}

#[derive(Deserialize)]
struct Minted {
    access_token: String,
}

#[derive(Deserialize)]
struct Decided {
    #[serde(default)]
    allow: bool,
    reason: Option<String>,
}

impl HostedAuthority {
    /// Where the service is.
    pub const BASE_URL: &str = "https://api.ironbook.identitymachines.com";

    /// Asks the service at `base_url`, which is `https`, or `http` on loopback. The key is read for each call.
    pub fn new(base_url: &str, api_key: SecretSource) -> Result<Self, HostedError> {
        let is_fit =
            |url: &Url| plain_http::is_private(url) && url.query().is_none() && url.fragment().is_none();
        Ok(Self {
            base_url: Url::parse(base_url).ok().filter(is_fit).ok_or(HostedError::Url)?,
            api_key,
            policy_id: None,
            audience: DEFAULT_AUDIENCE.to_owned(),
            timeout: DEFAULT_TIMEOUT,
            dids: HashMap::new(),
            client: OnceLock::new(),
        })
    }

    /// Says under which DID an agent is registered. This agent needs one, and so does each of its requesters.
    pub fn agent(mut self, id: SpiffeId, did: impl Into<String>) -> Result<Self, HostedError> {
        let did = did.into();
        if !is_did(&did) {
            return Err(HostedError::Did);
        }
        if let Some((owner, _)) = self.dids.iter().find(|(owner, taken)| **taken == did && **owner != id) {
            return Err(HostedError::SharedDid(owner.clone()));
        }
        self.dids.insert(id, did);
        Ok(self)
    }

    /// The uploaded policy that decides. An agent that only asks needs none.
    pub fn policy_id(self, policy_id: impl Into<String>) -> Self {
        Self { policy_id: Some(policy_id.into()), ..self }
    }

    /// The audience that tokens are requested for; by default `https://api.identitymachines.com`.
    pub fn audience(self, audience: impl Into<String>) -> Self {
        Self { audience: audience.into(), ..self }
    }

    /// The time limit of each call; by default 3 s, as the executor's decision takes three calls.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Reads the key as a call would, but opens no socket.
    pub fn check(&self) -> Result<(), HostedError> {
        self.key().map(drop)
    }

    fn registered(&self, agent: &SpiffeId) -> Result<&str, HostedError> {
        self.dids.get(agent).map(String::as_str).ok_or_else(|| HostedError::NoDid(agent.clone()))
    }

    async fn token(&self, did: &str, action: &str, resource: &str) -> Result<String, HostedError> {
        let Registration { vc, developer_did } =
            reply(self.request(Method::GET, &format!("agents/{did}"))?).await?;
        let body = json!({
            "agentDid": did, "developerDid": developer_did, "vc": vc,
            "action": action, "resource": resource, "audience": self.audience,
        });
        let minted: Minted = reply(self.request(Method::POST, "auth/token")?.json(&body)).await?;
        Ok(minted.access_token)
    }

    /// Uses the token up.
    async fn decide(&self, did: &str, input: &PolicyInput, token: &str) -> Result<Verdict, HostedError> {
        let policy_id = self.policy_id.as_ref().ok_or(HostedError::NoPolicy)?;
        let body = json!({"agentDid": did, "policyId": policy_id, "context": input.context()});
        let request = self.request(Method::POST, "policy/decision")?.bearer_auth(token).json(&body);
        let Decided { allow, reason } = reply(request).await?;
        let verdict = if allow { Verdict::allow() } else { Verdict::denied() };
        Ok(reason.into_iter().fold(verdict, Verdict::with_reason))
    }

    fn request(&self, method: Method, path: &str) -> Result<RequestBuilder, HostedError> {
        let client = self.client().as_ref().map_err(|error| HostedError::Unanswered(error.to_string()))?;
        let url = format!("{}/{path}", self.base_url.as_str().trim_end_matches('/'));
        let request = client.request(method, url).timeout(self.timeout);
        Ok(request.header(KEY_HEADER, self.key()?).header(CONTENT_TYPE, "application/json"))
    }

    fn key(&self) -> Result<HeaderValue, HostedError> {
        self.api_key.header_value("").map_err(HostedError::Key)
    }

    fn client(&self) -> &reqwest::Result<reqwest::Client> {
        self.client.get_or_init(|| {
            plain_http::client(self.base_url.scheme() == "https").pool_max_idle_per_host(8).build()
        })
    }
}

#[async_trait]
impl Authority for HostedAuthority {
    fn did(&self, agent: &SpiffeId) -> Option<String> {
        self.dids.get(agent).cloned()
    }

    async fn mint(&self, identity: &Identity, terms: &HandoffTerms) -> Result<String, BoxError> {
        Ok(self.token(self.registered(identity.id())?, terms.action(), terms.resource()).await?)
    }

    async fn decide_requester(&self, case: &HandoffCase, input: &PolicyInput, token: &str) -> Verdict {
        self.decide(&case.requester_did, input, token).await.unwrap_or_else(failed)
    }

    async fn decide_executor(&self, case: &HandoffCase, input: &PolicyInput) -> Verdict {
        let decision = async {
            let did = self.registered(case.identity.id())?;
            let token = self.token(did, input.action(), input.resource()).await?;
            self.decide(did, input, &token).await
        };
        decision.await.unwrap_or_else(failed)
    }
}

impl fmt::Debug for HostedAuthority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostedAuthority").field("host", &self.base_url.host_str()).finish_non_exhaustive()
    }
}

/// Never `unavailable`, which a permissive agent lets pass.
fn failed(error: HostedError) -> Verdict {
    Verdict::failed(error.to_string())
}

async fn reply<T: DeserializeOwned>(request: RequestBuilder) -> Result<T, HostedError> {
    let unanswered = |error: reqwest::Error| HostedError::Unanswered(plain_http::describe(error));
    let mut response = request.send().await.map_err(unanswered)?;
    if !response.status().is_success() {
        return Err(HostedError::Status(response.status().as_u16()));
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(unanswered)? {
        if body.len() + chunk.len() > MAX_REPLY_BYTES {
            return Err(HostedError::Reply);
        }
        body.extend_from_slice(&chunk);
    }
    // As an object first, since serde would also fill a struct from an array. Its errors quote the reply.
    let members: serde_json::Map<_, _> = serde_json::from_slice(&body).map_err(|_| HostedError::Reply)?;
    serde_json::from_value(members.into()).map_err(|_| HostedError::Reply)
}

/// It goes into a URL's path as it is.
fn is_did(text: &str) -> bool {
    let parts = text.strip_prefix("did:").and_then(|rest| rest.split_once(':'));
    parts.is_some_and(|(method, name)| !method.is_empty() && !name.is_empty())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-:%".contains(c))
}
