//! Call records: what agents report of their calls, and what operators read of it.

mod account;
mod batch;
mod client;
mod fair;
mod intake;
mod lists;
mod part;
mod person;
mod record;
mod reporter;
mod search;
mod stub;
mod table;
mod terms;
mod tree;
mod views;
mod watch;
mod wire;

use std::sync::Arc;

use serde_json::{Value, json};
use weave_a2a::{CustomRequest, Error, Request, async_trait};
use weave_agent::{Asker, Operations};
use weave_tasks::Records;

use self::{
    batch::REPORT_RECORDS,
    intake::Intake,
    table::RecordTable,
    views::Views,
    wire::{GET_RUN, GetRun, LIST_DECISIONS, LIST_EDGES, LIST_RUNS, WATCH_HUB, WatchHub},
};
pub use self::{
    person::Person,
    record::{CallRecord, CallState, DecisionOutcome, DecisionRecord, TaskLogLine},
    reporter::Reporter,
    wire::{
        Counts, DecisionPage, DecisionQuery, Dropped, Edge, EdgeList, HubChanges, RunList, RunNode, RunQuery,
        RunSummary, RunTree,
    },
};
use crate::HubSettings;

/// The hub's methods on call records. All that they know is in the store, so replicas agree.
pub(crate) struct Activity {
    intake: Arc<Intake>,
    views: Views,
    settings: Arc<HubSettings>,
    agents: tokio::sync::watch::Receiver<u64>,
}

impl Activity {
    /// `agents` changes when an agent comes, leaves, or changes in health or standing.
    pub(crate) fn new(
        records: Arc<dyn Records>,
        settings: Arc<HubSettings>,
        agents: tokio::sync::watch::Receiver<u64>,
    ) -> Self {
        let (table, limits) = (RecordTable(records), settings.records.clone());
        let intake = Arc::new(Intake::new(table.clone(), limits.clone(), settings.max_agents));
        Self { intake, views: Views { table, retention: limits.retention }, settings, agents }
    }
}

#[async_trait]
impl Operations for Activity {
    fn methods(&self) -> &'static [&'static str] {
        &[REPORT_RECORDS, LIST_EDGES, LIST_RUNS, GET_RUN, LIST_DECISIONS, WATCH_HUB]
    }

    async fn serve(&self, asker: Asker<'_>, request: CustomRequest) -> Result<Value, Error> {
        if request.method() == REPORT_RECORDS {
            return self.intake.take(asker.id(), request.params()?).await.map(|()| json!({}));
        }
        if !self.settings.is_operator(asker.owner()) {
            return Err(asker.refuse("only an operator may read call records").await);
        }
        Ok(match request.method() {
            LIST_EDGES => json!(self.views.edges().await?),
            LIST_RUNS => json!(self.views.runs(request.params()?).await?),
            GET_RUN => json!({ "run": self.views.run(&request.params::<GetRun>()?.trace_id).await? }),
            LIST_DECISIONS => json!(self.views.decisions(request.params()?).await?),
            WATCH_HUB => {
                let WatchHub { cursor } = request.params()?;
                json!(watch::changes(&self.views.table, &self.agents, &cursor).await?)
            }
            _ => return Err(Error::unsupported(&Request::Custom(request))),
        })
    }
}
