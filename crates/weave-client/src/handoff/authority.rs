//! Who issues one-shot tokens and makes a handoff's two decisions.

use std::{fmt, sync::Arc};

use serde_json::{Map, Value};
use weave_a2a::{BoxError, SendMessage, async_trait};
use weave_authz::{PolicyInput, Verdict};
use weave_guard::jws;
use weave_id::SpiffeId;
use weave_identity::Identity;
use weave_tasks::Records;

/// The requester's action, in its token and in its decision.
pub const DELEGATE: &str = "delegate";

/// Issues one-shot tokens and decides handoffs.
///
/// The agent audits each verdict, and takes anything but an allow, within ten seconds, as a refusal.
#[async_trait]
pub trait Authority: Send + Sync + 'static {
    /// The DID of an agent, ourselves included. An agent without one can take no part in a handoff.
    fn did(&self, agent: &SpiffeId) -> Option<String>;

    /// A token with which we, as `identity`, may ask once. The error's text must hold no secret.
    async fn mint(&self, identity: &Identity, terms: &HandoffTerms) -> Result<String, BoxError>;

    /// Uses up the requester's token, and decides whether it may ask.
    async fn decide_requester(&self, case: &HandoffCase, input: &PolicyInput, token: &str) -> Verdict;

    /// Decides whether we may act. It is asked only after the requester was allowed.
    async fn decide_executor(&self, case: &HandoffCase, input: &PolicyInput) -> Verdict;
}

/// What a requester's token is for.
#[derive(Clone)]
pub struct HandoffTerms {
    pub(super) executor: SpiffeId,
    pub(super) resource: String,
    pub(super) context: Map<String, Value>,
    pub(super) request: String,
}

/// One handoff as the executor has received it. Its action, resource and context are in the policy input.
pub struct HandoffCase {
    /// What the requester's token must be for.
    pub terms: HandoffTerms,
    /// The DID of the authenticated peer.
    pub requester_did: String,
    /// The idempotency key. Sends that share it can make only one task between them.
    pub retry_key: Option<String>,
    /// The executor's identity.
    pub identity: Identity,
    /// The executor's records, which its replicas share.
    pub records: Arc<dyn Records>,
}

impl HandoffTerms {
    /// The terms of one send to `executor`, with the idempotency key that it will carry.
    pub fn new(
        executor: SpiffeId,
        resource: impl Into<String>,
        context: Map<String, Value>,
        send: &SendMessage,
        idempotency_key: Option<&str>,
    ) -> Self {
        let request = weave_guard::chain::request_digest(send, idempotency_key);
        Self { executor, resource: resource.into(), context, request }
    }

    /// Who is asked.
    pub fn executor(&self) -> &SpiffeId {
        &self.executor
    }

    /// The requester's action, which is `delegate`.
    pub fn action(&self) -> &str {
        DELEGATE
    }

    /// What the executor is asked to use.
    pub fn resource(&self) -> &str {
        &self.resource
    }

    /// The context as the requester claims it.
    pub fn context(&self) -> &Map<String, Value> {
        &self.context
    }

    /// A digest of that context.
    pub fn context_digest(&self) -> String {
        // A JSON value holds nothing that JCS cannot write.
        jws::digest(&serde_json_canonicalizer::to_vec(&self.context).unwrap_or_default())
    }

    /// A digest of the message and its idempotency key.
    pub fn request_digest(&self) -> &str {
        &self.request
    }
}

impl fmt::Debug for dyn Authority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Authority").finish_non_exhaustive()
    }
}

impl fmt::Debug for HandoffTerms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HandoffTerms")
            .field("executor", &self.executor)
            .field("resource", &self.resource)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for HandoffCase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HandoffCase")
            .field("terms", &self.terms)
            .field("requester_did", &self.requester_did)
            .finish_non_exhaustive()
    }
}
