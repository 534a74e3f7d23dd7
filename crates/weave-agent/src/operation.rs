//! Operations beside A2A's, which make no task and pass the same guard.

use std::sync::Arc;

use serde_json::Value;
use weave_a2a::{CustomRequest, Error, async_trait};
use weave_id::SpiffeId;
use weave_identity::VerifiedPeer;

use crate::{
    OWN_METHODS, StartError,
    checkpoint::Checkpoint,
    vigil::{Subject, is_denial},
};

/// JSON-RPC methods that an agent serves beside A2A's. They make no task.
///
/// Policy decides each call first, with the method as `operation` and `action` and the parameters as
/// `arguments`. A call that is still waiting ends once policy stops allowing it.
#[async_trait]
pub trait Operations: Send + Sync + 'static {
    /// The methods' names, in the style of `GetTask`.
    fn methods(&self) -> &'static [&'static str];

    /// Answers one of them. The future is dropped if the caller hangs up or loses its right.
    async fn serve(&self, asker: Asker<'_>, request: CustomRequest) -> Result<Value, Error>;
}

/// A caller whom policy has allowed an operation.
#[derive(Clone, Copy)]
pub struct Asker<'a> {
    peer: &'a VerifiedPeer,
    operation: &'static str,
    checkpoint: &'a Checkpoint,
}

impl Asker<'_> {
    /// The ID in its certificate.
    pub fn id(&self) -> &SpiffeId {
        self.peer.id()
    }

    /// Who is asked: this agent.
    pub fn agent_id(&self) -> &SpiffeId {
        self.checkpoint.roster.own_id()
    }

    /// Whether policy also allows this operation with another `action` and `arguments`, such as for one entry
    /// of a list. The decision is audited. It is an error if policy cannot say.
    pub async fn may(&self, action: &str, arguments: Value) -> Result<bool, Error> {
        let subject = subject(action, arguments);
        match self.checkpoint.watch(self.id(), self.operation, Some(&subject)).check_for_listing().await {
            Ok(_) => Ok(true),
            Err(refusal) if is_denial(&refusal) => Ok(false),
            Err(failure) => Err(failure),
        }
    }

    /// Refuses the call though policy allows it. The denial is audited, and the caller is told `reason`.
    pub async fn refuse(&self, reason: &str) -> Error {
        self.checkpoint.watch(self.id(), self.operation, None).refuse(reason).await
    }
}

impl std::fmt::Debug for Asker<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Asker").field("id", self.id()).finish_non_exhaustive()
    }
}

/// The operations that were added to one agent.
pub(crate) struct Added(Vec<(&'static str, Arc<dyn Operations>)>);

impl Added {
    pub(crate) fn new(all: Vec<Arc<dyn Operations>>) -> Result<Self, StartError> {
        let mut added = Self(Vec::new());
        for operations in all {
            for method in operations.methods() {
                let is_a2a = CustomRequest::new(method, &serde_json::Map::new()).is_err();
                if is_a2a || OWN_METHODS.contains(method) || added.serving(method).is_some() {
                    return Err(StartError::DuplicateOperation(method));
                }
                added.0.push((method, operations.clone()));
            }
        }
        Ok(added)
    }

    pub(crate) fn methods(&self) -> Vec<&'static str> {
        self.0.iter().map(|(method, _)| *method).collect()
    }

    pub(crate) fn serving(&self, method: &str) -> Option<&dyn Operations> {
        self.0.iter().find(|(name, _)| *name == method).map(|(_, operations)| &**operations)
    }
}

impl Checkpoint {
    pub(crate) async fn serve_operation(
        &self,
        operations: &dyn Operations,
        peer: &VerifiedPeer,
        request: CustomRequest,
    ) -> Result<Value, Error> {
        let operation = request.method();
        let mut vigil = self.watch(peer.id(), operation, Some(&subject(operation, request.params()?)));
        vigil.check().await?;
        vigil.unless_refused(operations.serve(Asker { peer, operation, checkpoint: self }, request)).await?
    }
}

fn subject(action: &str, arguments: Value) -> Subject {
    Subject { action: action.into(), arguments: Arc::new(arguments), behalf: Default::default() }
}
