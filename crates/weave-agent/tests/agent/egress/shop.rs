//! `front` as a sidecar that can be restarted. Its upstream asks `back` for refunds, which wait for approval.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use tokio::{sync::mpsc, time::timeout};
use tokio_util::task::AbortOnDropHandle;
use weave_a2a::{Message, RemoteSettings, SendMessage, TaskId};
use weave_agent::{AgentBuilder, OutboundSettings, RunningAgent};
use weave_sidecar::{SidecarAgent, SidecarBuilder, Upstream};
use weave_transport::{ClientSettings, Transport};

use super::rig::{FRAGILE, Job, rpc, serve_upstream};
use crate::{
    calling::line::Line,
    durable::Cable,
    world::{PATIENCE, task},
};

pub(super) struct Shop {
    pub(super) line: Line,
    pub(super) sidecar: RunningAgent,
    upstream: Upstream,
    jobs: mpsc::Receiver<Job>,
    _serving: AbortOnDropHandle<()>,
}

/// A stream as the upstream reads it.
pub(super) struct Events {
    response: reqwest::Response,
    text: String,
}

impl Shop {
    pub(super) async fn open() -> Self {
        let (line, (started, jobs)) = (Line::new().await, mpsc::channel(8));
        let (upstream, _serving) = serve_upstream(started).await;
        let upstream = upstream.egress(([127, 0, 0, 1], 0).into());
        Self { sidecar: start(&line, &upstream).await, line, upstream, jobs, _serving }
    }

    /// Stops the sidecar as SIGTERM does, and starts another on its store.
    pub(super) async fn restart(&mut self) {
        self.sidecar.stop().await;
        self.sidecar = start(&self.line, &self.upstream).await;
    }

    /// A task for `caller`, which fails when the job is dropped.
    pub(super) async fn job(&mut self, caller: &str) -> (TaskId, Job) {
        self.job_of(caller, Message::user(FRAGILE)).await
    }

    pub(super) async fn job_of(&mut self, caller: &str, message: Message) -> (TaskId, Job) {
        let client = self.line.world.member(caller).outbound().client("front").unwrap();
        let send = SendMessage::from(message.with_skill("work")).returning_immediately();
        let id = task(client.send_message(send).await).id;
        (id, timeout(PATIENCE, self.jobs.recv()).await.expect("the upstream got no task").unwrap())
    }

    pub(super) async fn call(&self, headers: &[(&str, &str)], method: &str, params: Value) -> Value {
        self.post("back", headers, method, params).await.json().await.unwrap()
    }

    pub(super) async fn stream(&self, headers: &[(&str, &str)], method: &str, params: Value) -> Events {
        self.stream_from("back", headers, method, params).await
    }

    pub(super) async fn stream_from(
        &self,
        peer: &str,
        headers: &[(&str, &str)],
        method: &str,
        params: Value,
    ) -> Events {
        Events { response: self.post(peer, headers, method, params).await, text: String::new() }
    }

    /// How often our own policy was asked about that operation.
    pub(super) fn tries(&self, operation: &str) -> usize {
        let is_it = |input: &&Value| input["direction"] == "outbound" && input["operation"] == operation;
        self.line.front.policy.asked().iter().filter(is_it).count()
    }

    async fn post(
        &self,
        peer: &str,
        headers: &[(&str, &str)],
        method: &str,
        params: Value,
    ) -> reqwest::Response {
        let http = reqwest::Client::builder().no_proxy().timeout(PATIENCE).build().unwrap();
        let url = format!("http://{}/{peer}", self.sidecar.egress_addr().unwrap());
        rpc(http.post(url), headers, method, params).send().await.unwrap()
    }
}

impl Events {
    pub(super) async fn until(&mut self, text: &str) {
        while !self.text.contains(text) {
            assert!(self.read().await, "the stream ended without {text}: {}", self.text);
        }
    }

    pub(super) async fn until_end(&mut self) {
        while self.read().await {}
    }

    pub(super) fn numbers(&self) -> Vec<u64> {
        self.text.lines().filter_map(|line| line.strip_prefix("id: ")?.parse().ok()).collect()
    }

    /// Each event's result, or the error in its place.
    pub(super) fn results(&self) -> Vec<Value> {
        let events =
            self.text.lines().filter_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok());
        events.map(|event: Value| event.get("result").cloned().unwrap_or(event)).collect()
    }

    /// The parameters of a request about its task.
    pub(super) fn task(&self) -> Value {
        json!({"id": self.results()[0]["task"]["id"]})
    }

    async fn read(&mut self) -> bool {
        let Ok(Some(chunk)) = self.response.chunk().await else { return false };
        self.text += std::str::from_utf8(&chunk).unwrap();
        true
    }
}

/// Its connections give up at once, so a moment's outage stands for one of minutes.
async fn start(line: &Line, upstream: &Upstream) -> RunningAgent {
    let (front, soon) = (&line.front, Duration::from_millis(20));
    let settings = ClientSettings::default().backoff(soon, soon).breaker(5, soon);
    let transport = Transport::new(front.identity.clone(), Arc::new(line.world.clone()), settings);
    let builder = AgentBuilder::new("test", front.identity.clone(), front.enforcer(), transport)
        .outbound_settings(OutboundSettings::default().remote(RemoteSettings::default().resume_window(soon)))
        .operators(["spiffe://example.org/agent/operator".parse().unwrap()])
        .task_log(Cable::to(&line.store))
        .records(line.records.clone());
    front.start(builder.upstream(upstream.clone())).await
}
