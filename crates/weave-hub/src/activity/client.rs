use serde::Deserialize;
use weave_agent::CallError;

use super::{
    DecisionPage, DecisionQuery, EdgeList, HubChanges, RunList, RunQuery, RunTree, watch,
    wire::{GET_RUN, GetRun, LIST_DECISIONS, LIST_EDGES, LIST_RUNS, WATCH_HUB, WatchHub},
};
use crate::HubClient;

/// Call records, which only operators may read.
impl HubClient {
    /// Who calls whom, how often, and how often in vain.
    pub async fn edges(&self) -> Result<EdgeList, CallError> {
        self.ask(LIST_EDGES, &serde_json::Map::new()).await
    }

    /// One page of runs.
    pub async fn runs(&self, query: &RunQuery) -> Result<RunList, CallError> {
        self.ask(LIST_RUNS, query).await
    }

    /// One run as a tree, if the hub knows of a call in it.
    pub async fn run(&self, trace_id: &str) -> Result<Option<RunTree>, CallError> {
        #[derive(Deserialize)]
        struct Found {
            run: Option<RunTree>,
        }
        Ok(self.ask::<Found>(GET_RUN, &GetRun { trace_id: trace_id.into() }).await?.run)
    }

    /// One page of the decisions that agents' policies made.
    pub async fn decisions(&self, query: &DecisionQuery) -> Result<DecisionPage, CallError> {
        self.ask(LIST_DECISIONS, query).await
    }

    /// Waits up to 20 seconds for something to have changed since `last`. With `None` it answers at once.
    pub async fn watch(&self, last: Option<&HubChanges>) -> Result<HubChanges, CallError> {
        let cursor = last.map(|last| last.cursor.clone()).unwrap_or_default();
        self.ask_waiting(WATCH_HUB, &WatchHub { cursor }, watch::WAIT).await
    }
}
