use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
    time::Duration,
};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use weave_client::PendingCall;

use crate::{Context, Error, Result};

const MAX_BACKOFF: Duration = Duration::from_secs(3600);

/// One call in a [`Workflow`](super::Workflow).
#[derive(Clone)]
#[must_use = "a node does nothing until it is added to a workflow"]
pub struct Node {
    pub(super) name: String,
    target: String,
    capability: String,
    pub(super) after: BTreeSet<String>,
    /// What the check before the start shows to policy, and the input too unless one is derived.
    known_input: Result<Value, String>,
    derive: Option<Derive>,
    adjust: Option<Adjust>,
    pub(super) retries: u32,
    backoff: Duration,
    pub(super) inactivity: Option<Duration>,
}

/// The outputs of finished nodes, by name.
#[derive(Clone, Default)]
pub struct Outputs(pub(super) BTreeMap<String, Arc<Value>>);

type Derive = Arc<dyn Fn(&Outputs) -> Result<Value> + Send + Sync>;
type Adjust = Arc<dyn Fn(PendingCall<Value>) -> PendingCall<Value> + Send + Sync>;

impl Node {
    /// A call to a capability of `target`, a peer's name or a SPIFFE ID. Its input is `null` until one is given.
    pub fn new(name: impl Into<String>, target: impl Into<String>, capability: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            target: target.into(),
            capability: capability.into(),
            after: BTreeSet::new(),
            known_input: Ok(Value::Null),
            derive: None,
            adjust: None,
            retries: 0,
            backoff: Duration::from_millis(500),
            inactivity: None,
        }
    }

    /// Runs once, when all of these nodes have finished.
    pub fn after(mut self, nodes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.after.extend(nodes.into_iter().map(Into::into));
        self
    }

    /// Sends this input. Beside [`input_from`](Self::input_from) it is not sent, but stands in for the real one
    /// when policy is asked before the start.
    pub fn input<I: Serialize + ?Sized>(self, input: &I) -> Self {
        Self { known_input: serde_json::to_value(input).map_err(|error| error.to_string()), ..self }
    }

    /// Makes the input from the outputs of the nodes named in [`after`](Self::after), and of no others.
    ///
    /// A replay runs `derive` again, and it must then give the same input.
    pub fn input_from<I: Serialize>(
        self,
        derive: impl Fn(&Outputs) -> Result<I> + Send + Sync + 'static,
    ) -> Self {
        Self { derive: Some(Arc::new(move |outputs| Ok(serde_json::to_value(derive(outputs)?)?))), ..self }
    }

    /// Tries this many more times, 10 at most, after an outage, a timeout or a failed task. Each try is a new task.
    pub fn retries(self, retries: u32) -> Self {
        Self { retries, ..self }
    }

    /// The pause before the first retry; half a second by default. It doubles each time, up to an hour.
    pub fn backoff(self, backoff: Duration) -> Self {
        Self { backoff, ..self }
    }

    /// Cancels an attempt whose task has sent no event for this long.
    pub fn inactivity_timeout(self, limit: Duration) -> Self {
        Self { inactivity: Some(limit), ..self }
    }

    /// Sets anything that a call has, for each attempt: `.with_call(|call| call.timeout(limit).budget(50))`.
    pub fn with_call(
        self,
        adjust: impl Fn(PendingCall<Value>) -> PendingCall<Value> + Send + Sync + 'static,
    ) -> Self {
        Self { adjust: Some(Arc::new(adjust)), ..self }
    }

    pub(super) fn known_input(&self) -> Result<Value> {
        self.known_input.clone().map_err(Error::internal)
    }

    pub(super) fn input_after(&self, finished: &Outputs) -> Result<Value> {
        let Some(derive) = &self.derive else { return self.known_input() };
        // Whether any other node has finished by now is a matter of luck.
        let visible = finished.0.iter().filter(|(name, _)| self.after.contains(*name));
        derive(&Outputs(visible.map(|(name, output)| (name.clone(), output.clone())).collect()))
    }

    pub(super) fn call(&self, ctx: &Context, input: &Value) -> PendingCall<Value> {
        let call = ctx.call(&self.target, &self.capability, input);
        self.adjust.iter().fold(call, |call, adjust| adjust(call))
    }

    pub(super) fn pause_after(&self, attempt: u32) -> Duration {
        self.backoff.saturating_mul(2u32.saturating_pow(attempt - 1)).min(MAX_BACKOFF)
    }
}

impl Outputs {
    /// The output of that node.
    pub fn get<O: DeserializeOwned>(&self, node: &str) -> Result<O> {
        let missing =
            || Error::internal(format!("no output of node {node:?} is at hand; is it named in `after`?"));
        serde_path_to_error::deserialize(&**self.0.get(node).ok_or_else(missing)?).map_err(|error| {
            let path = error.path().to_string();
            Error::internal(format!("the output of node {node:?} does not fit the expected type at {path:?}"))
        })
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node")
            .field("name", &self.name)
            .field("target", &self.target)
            .field("capability", &self.capability)
            .field("after", &self.after)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Outputs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Outputs").field(&self.0.keys()).finish()
    }
}
