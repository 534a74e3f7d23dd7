//! Call records, from the agent that reports them to the operator who reads them.

mod agents;
mod quotas;
mod reading;
mod reruns;
mod search;
mod trust;

use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::{Value, json};
use weave_a2a::{CustomRequest, Error, ErrorKind, Timestamp};
use weave_agent::{Outbound, RunningAgent};
use weave_hub::{DecisionQuery, Dropped, Edge, HubClient, RecordLimits, RunQuery, RunTree};

use crate::fleet::{Fleet, PATIENCE, id, settings};

/// A hub, and an operator's client of it.
struct Tower {
    fleet: Fleet,
    operator: HubClient,
    hub: RunningAgent,
}

/// An agent that writes its batches itself.
struct Reporter {
    outbound: Outbound,
    sequence: AtomicU64,
}

impl Tower {
    async fn open() -> Self {
        Self::with(Fleet::new(), RecordLimits::default()).await
    }

    async fn with(fleet: Fleet, limits: RecordLimits) -> Self {
        let hub = fleet.start_hub(settings().records(limits)).await;
        Self { operator: fleet.operator().hub().with_patience(PATIENCE), fleet, hub }
    }

    fn reporter(&self, name: &str) -> Reporter {
        Reporter {
            outbound: self.fleet.party(name).outbound(),
            sequence: AtomicU64::new(fastrand::u32(..).into()),
        }
    }

    async fn run(&self, number: u32) -> Option<RunTree> {
        self.operator.run(&trace(number)).await.unwrap()
    }

    async fn traces(&self, query: RunQuery) -> Vec<String> {
        self.operator.runs(&query).await.unwrap().runs.into_iter().map(|run| run.trace_id).collect()
    }

    async fn decision_ids(&self, query: DecisionQuery) -> Vec<String> {
        let page = self.operator.decisions(&query).await.unwrap();
        page.decisions.into_iter().map(|decision| decision.decision_id).collect()
    }

    async fn edge(&self, caller: &str, callee: &str) -> Option<Edge> {
        let edges = self.operator.edges().await.unwrap().edges;
        edges.into_iter().find(|edge| edge.caller == id(caller) && edge.callee == id(callee))
    }

    async fn dropped(&self, agent: &str) -> Option<Dropped> {
        self.operator.edges().await.unwrap().dropped.into_iter().find(|lost| lost.agent == id(agent))
    }
}

impl Reporter {
    fn batch(&self, entries: impl IntoIterator<Item = Value>) -> Value {
        let sequence = self.sequence.fetch_add(1, Ordering::Relaxed);
        json!({"id": {"instance": 1, "sequence": sequence}, "entries": Vec::from_iter(entries)})
    }

    async fn try_send(&self, batch: &Value) -> Result<Value, Error> {
        self.outbound.client("hub").unwrap().custom(CustomRequest::new("ReportRecords", batch)?).await
    }

    /// Waits out the hub's limit on rate.
    async fn send(&self, batch: &Value) {
        let hub = self.outbound.client("hub").unwrap().with_patience(PATIENCE);
        hub.custom::<Value>(CustomRequest::new("ReportRecords", batch).unwrap()).await.unwrap();
    }

    async fn report(&self, entries: impl IntoIterator<Item = Value>) {
        self.send(&self.batch(entries)).await;
    }

    async fn refusal(&self, batch: &Value) -> ErrorKind {
        self.try_send(batch).await.unwrap_err().kind()
    }
}

fn trace(number: u32) -> String {
    format!("{number:032x}")
}

fn span(number: u32) -> String {
    format!("{number:016x}")
}

/// The callee's record of a task that ended well.
fn task(caller: &str, callee: &str, run: u32, span_number: u32) -> Value {
    json!({"call": {
        "direction": "inbound", "caller": id(caller), "callee": id(callee), "capability": "work",
        "taskId": format!("task-{span_number}"), "state": "completed", "startedAt": Timestamp::now(),
        "traceId": trace(run), "spanId": span(span_number),
    }})
}

/// The caller's record of it.
fn call(caller: &str, callee: &str, run: u32, span_number: u32) -> Value {
    with(task(caller, callee, run, span_number), "direction", "outbound")
}

fn decision(caller: &str, callee: &str, name: &str, outcome: &str) -> Value {
    json!({"decision": {
        "decisionId": name, "direction": "inbound", "caller": id(caller), "callee": id(callee),
        "operation": "SendMessage", "action": "work", "outcome": outcome, "time": Timestamp::now(),
    }})
}

fn line(run: u32, span_number: u32, message: &str) -> Value {
    json!({"log": {
        "time": Timestamp::now(), "level": "info", "message": message,
        "taskId": format!("task-{span_number}"), "traceId": trace(run),
    }})
}

fn with(mut entry: Value, field: &str, value: impl Into<Value>) -> Value {
    entry.as_object_mut().unwrap().values_mut().next().unwrap()[field] = value.into();
    entry
}

fn under(parent: u32, entry: Value) -> Value {
    with(entry, "parentSpanId", span(parent))
}

/// Each node's depth and reporter.
fn shape(run: &RunTree) -> Vec<(usize, &str)> {
    run.nodes.iter().map(|node| (node.depth, node.reporter.path().trim_start_matches("/agent/"))).collect()
}
