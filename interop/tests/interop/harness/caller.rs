use std::process::Command;

use serde_json::{Value, json};

use super::{Domain, Process, Server};

/// A client on another SDK, and the reference agent that it calls.
pub(crate) struct Caller {
    client: Process,
    sent: u32,
    _servers: Vec<Server>,
    pub(crate) domain: Domain,
}

impl Caller {
    /// The client holds a certificate of its own. `switch` is a server setting to turn on.
    pub(crate) async fn over_mtls(mut client: Command, binding: &str, switch: Option<&str>) -> Self {
        let domain = Domain::new();
        let agent = domain.reference_agent(switch).await;
        let client = Process::start(client.args([&agent.url, binding]).args(domain.pem_files("client")));
        Self { client, sent: 0, _servers: vec![agent], domain }
    }

    /// The client speaks plain HTTP to `weave proxy`, which is given `flags`.
    pub(crate) async fn through_proxy(mut client: Command, binding: &str, flags: &[&str]) -> Self {
        let domain = Domain::new();
        let agent = domain.reference_agent(None).await;
        let proxy = domain.proxy(&agent, flags).await;
        let client = Process::start(client.args([&proxy.url, binding]));
        Self { client, sent: 0, _servers: vec![proxy, agent], domain }
    }

    /// The client is already running, and the test keeps the servers.
    pub(crate) fn of(client: Process) -> Self {
        Self { client, sent: 0, _servers: Vec::new(), domain: Domain::new() }
    }

    /// The parameters of a send.
    pub(crate) fn message(&mut self, skill: &str, part: Value) -> Value {
        self.sent += 1;
        let (id, metadata) = (self.sent.to_string(), json!({"skillId": skill}));
        json!({"message": {"messageId": id, "role": "ROLE_USER", "parts": [part], "metadata": metadata}})
    }

    /// The parameters of a send that continues `task`. It names no skill.
    pub(crate) fn answer(&mut self, task: &Value, text: &str) -> Value {
        let mut params = self.message("", json!({"text": text}));
        params["message"].as_object_mut().unwrap().remove("metadata");
        params["message"]["taskId"] = task["id"].clone();
        params
    }

    pub(crate) async fn attempt(&mut self, method: &str, params: Value) -> Result<Vec<Value>, Value> {
        let mut report = self.client.ask(json!({"method": method, "params": params})).await;
        report["results"].as_array().cloned().ok_or_else(|| report["error"].take())
    }

    pub(crate) async fn call(&mut self, method: &str, params: Value) -> Value {
        let [result] = self.attempt(method, params).await.unwrap().try_into().unwrap();
        result
    }

    pub(crate) async fn send(&mut self, skill: &str, part: Value) -> Value {
        let params = self.message(skill, part);
        self.call("SendMessage", params).await["task"].take()
    }

    pub(crate) async fn stream(&mut self, skill: &str, part: Value) -> Vec<Value> {
        let params = self.message(skill, part);
        let events = self.attempt("SendStreamingMessage", params).await.unwrap();
        assert!(events[0]["task"].is_object(), "{events:?}");
        assert_eq!(events.last().unwrap()["statusUpdate"]["status"]["state"], "TASK_STATE_COMPLETED");
        events
    }
}

/// The first part of a completed task's result.
pub(crate) fn output(task: &Value) -> &Value {
    assert_eq!(task["status"]["state"], "TASK_STATE_COMPLETED", "{task}");
    &task["artifacts"][0]["parts"][0]
}

pub(crate) fn chunks(events: &[Value]) -> Vec<&Value> {
    events.iter().filter_map(|event| event.get("artifactUpdate")).collect()
}
