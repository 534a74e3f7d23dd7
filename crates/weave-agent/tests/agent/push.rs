use std::{convert::Infallible, sync::Arc};

use bytes::Bytes;
use http::HeaderMap;
use http_body_util::{BodyExt, Empty};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use weave_a2a::{
    Client, ErrorKind, ListPushConfigs, ListTasks, Message, PushAuthentication, PushConfig, PushConfigName,
    Secret, SendMessage,
};
use weave_agent::{PushSettings, RunningAgent};
use weave_authz::Verdict;

use crate::world::{Member, World, ask, task, until};

/// A webhook on loopback. It answers `/NNN` with that status the first two times, and all else with 200.
#[derive(Clone)]
pub(crate) struct Hook {
    port: u16,
    pub(crate) posts: Arc<Mutex<Vec<(String, HeaderMap, Value)>>>,
}

impl Hook {
    pub(crate) async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let hook = Self { port: listener.local_addr().unwrap().port(), posts: Arc::default() };
        let served = hook.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let hook = served.clone();
                let service = service_fn(move |request| hook.clone().answer(request));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        });
        hook
    }

    async fn answer(
        self,
        request: http::Request<Incoming>,
    ) -> Result<http::Response<Empty<Bytes>>, Infallible> {
        let (head, body) = request.into_parts();
        let body = serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap_or_default();
        let path = head.uri.path().to_owned();
        let status = path[1..].parse().ok().filter(|_| self.bodies(&path).len() < 2).unwrap_or(200_u16);
        self.posts.lock().push((path, head.headers, body));
        Ok(http::Response::builder()
            .status(status)
            .header("location", "/elsewhere")
            .body(Empty::new())
            .unwrap())
    }

    pub(crate) fn config(&self, path: &str) -> PushConfig {
        PushConfig::new(format!("http://127.0.0.1:{}{path}", self.port))
    }

    pub(crate) fn bodies(&self, path: &str) -> Vec<Value> {
        self.posts.lock().iter().filter(|post| post.0 == path).map(|post| post.2.clone()).collect()
    }

    /// What was posted to `path`, once the task's end is among it: a state, or an artifact's text.
    pub(crate) async fn story(&self, path: &str) -> Vec<String> {
        let story = || -> Vec<_> {
            let tell = |body: &Value| {
                let text = &body["artifactUpdate"]["artifact"]["parts"][0]["text"];
                let told = text.as_str().or(body["statusUpdate"]["status"]["state"].as_str());
                told.unwrap().trim_start_matches("TASK_STATE_").to_owned()
            };
            self.bodies(path).iter().map(tell).collect()
        };
        until(async || story().last().is_some_and(|last| last == "COMPLETED")).await;
        story()
    }
}

pub(crate) fn loopback() -> Option<PushSettings> {
    Some(PushSettings::default().allow_network([127, 0, 0, 1].into(), 32))
}

pub(crate) fn with_hook(mut send: SendMessage, config: PushConfig) -> SendMessage {
    send.configuration.task_push_notification_config = Some(config);
    send
}

async fn serve(push: Option<PushSettings>) -> (Member, RunningAgent, Client) {
    let world = World::new();
    let worker = world.member("worker");
    let agent = worker.start(worker.builder().capabilities(worker.capabilities()).push(push)).await;
    (worker, agent, world.member("alice").outbound().client("worker").unwrap())
}

#[tokio::test]
async fn credentials_are_sent_with_each_event_and_never_read_back() {
    let (hook, (_worker, _agent, client)) = (Hook::start().await, serve(loopback()).await);
    let waiting = task(client.send_message(ask("greet", json!({}))).await);
    let mut config = hook.config("/hook");
    config.token = Secret::new("secret-token");
    config.authentication = Some(PushAuthentication::new("Bearer", Secret::new("secret-credential")));

    let created = client.create_push_config(waiting.id.clone(), config).await.unwrap();
    let read = client.get_push_config(PushConfigName::new(waiting.id.clone(), &created.id)).await.unwrap();
    let listed = client.list_push_configs(waiting.id.clone()).await.unwrap();
    let done = task(client.send_message(Message::user("Ada").with_task(waiting.id)).await);
    assert_eq!((&read, &listed.configs), (&created, &vec![created.clone()]));
    assert!(!json!([created, done]).to_string().contains("secret"));

    assert_eq!(hook.story("/hook").await, ["WORKING", "Hello, Ada", "COMPLETED"]);
    for (_, headers, _) in hook.posts.lock().iter() {
        assert_eq!(headers["authorization"], "Bearer secret-credential");
        assert_eq!(headers["x-a2a-notification-token"], "secret-token");
        assert_eq!(headers["content-type"], "application/a2a+json");
    }
}

#[tokio::test]
async fn a_failed_delivery_is_retried_in_order_and_a_redirect_is_not_followed() {
    let (hook, (_worker, _agent, client)) = (Hook::start().await, serve(loopback()).await);
    for path in ["/503", "/307"] {
        client.send_message(with_hook(ask("echo", json!("hi")), hook.config(path))).await.unwrap();
    }
    assert_eq!(hook.story("/503").await, ["WORKING", "WORKING", "WORKING", "hi", "COMPLETED"]);
    assert_eq!(hook.story("/307").await, ["WORKING", "hi", "COMPLETED"]);
    assert!(hook.bodies("/elsewhere").is_empty());
}

#[tokio::test]
async fn a_private_target_is_refused_both_ways_unless_its_network_is_allowed() {
    for (push, kind) in [
        (Some(PushSettings::default()), ErrorKind::InvalidParams),
        (None, ErrorKind::PushNotificationNotSupported),
    ] {
        let (hook, (_worker, _agent, client)) = (Hook::start().await, serve(push).await);
        let waiting = task(client.send_message(ask("greet", json!({}))).await);
        for config in [hook.config("/hook"), PushConfig::new(format!("https://localhost:{}/hook", hook.port))]
        {
            assert_eq!(
                client.create_push_config(waiting.id.clone(), config.clone()).await.unwrap_err().kind(),
                kind
            );
            assert_eq!(
                client.send_message(with_hook(ask("echo", json!("hi")), config)).await.unwrap_err().kind(),
                kind
            );
        }
        assert_eq!(client.list_tasks(ListTasks::default()).await.unwrap().total_size, 1);
    }
}

#[tokio::test]
async fn a_credential_cannot_add_a_header() {
    let (hook, (_worker, _agent, client)) = (Hook::start().await, serve(loopback()).await);
    let mut config = hook.config("/hook");
    config.token = Secret::new("a\r\nHost: other");
    let error = client.send_message(with_hook(ask("echo", json!("hi")), config)).await.unwrap_err();
    assert_eq!(error.field(), Some("token"));
}

#[tokio::test]
async fn policy_decides_a_webhook_that_comes_with_a_message_and_each_delivery() {
    let (hook, (worker, agent, client)) = (Hook::start().await, serve(loopback()).await);
    let waiting = task(client.send_message(ask("greet", json!({}))).await);
    client.create_push_config(waiting.id.clone(), hook.config("/hook")).await.unwrap();
    worker
        .policy
        .set(|input| if input.operation().contains("Push") { Verdict::denied() } else { Verdict::allow() });

    let inline = client.send_message(with_hook(ask("echo", json!("hi")), hook.config("/hook"))).await;
    assert_eq!(inline.unwrap_err().kind(), ErrorKind::PermissionDenied);
    client.send_message(Message::user("Ada").with_task(waiting.id)).await.unwrap();
    agent.stop().await;
    assert_eq!(hook.bodies("/hook"), [] as [Value; 0]);
    assert_eq!(worker.audit.records().iter().filter(|record| record["decision"] == "deny").count(), 4);
}

#[tokio::test]
async fn configs_are_bounded_paged_and_deleted_and_a_deleted_one_gets_nothing() {
    let (hook, (_worker, _agent, client)) = (Hook::start().await, serve(loopback()).await);
    let id = task(client.send_message(ask("greet", json!({}))).await).id;
    let create = async |name: usize| {
        let mut config = hook.config(&format!("/hook{name}"));
        config.id = name.to_string();
        client.create_push_config(id.clone(), config).await
    };
    for name in (0..10).chain([3]) {
        create(name).await.unwrap();
    }
    assert_eq!(create(10).await.unwrap_err().kind(), ErrorKind::InvalidParams);

    let mut list = ListPushConfigs::from(id.clone());
    list.page_size = Some(7);
    list.page_token = client.list_push_configs(list.clone()).await.unwrap().next_page_token;
    let rest = client.list_push_configs(list).await.unwrap();
    assert_eq!((rest.configs.len(), rest.next_page_token.as_str()), (3, ""));

    let first = PushConfigName::new(id.clone(), "0");
    client.delete_push_config(first.clone()).await.unwrap();
    client.delete_push_config(first.clone()).await.unwrap();
    assert_eq!(client.get_push_config(first).await.unwrap_err().kind(), ErrorKind::TaskNotFound);
    client.send_message(Message::user("Ada").with_task(id)).await.unwrap();
    hook.story("/hook9").await;
    assert!(hook.bodies("/hook0").is_empty());
}

#[tokio::test]
async fn a_webhook_registered_in_0_3_gets_whole_tasks_in_0_3() {
    let world = World::new();
    let (hook, worker) = (Hook::start().await, world.member("worker"));
    let _agent = worker.start(worker.builder().capabilities(worker.capabilities()).push(loopback())).await;
    let client = crate::bindings::client(&world.member("alice"), weave_a2a::Binding::JsonRpcV0_3);

    client.send_message(with_hook(ask("echo", json!("hi")), hook.config("/hook"))).await.unwrap();
    until(async || hook.bodies("/hook").len() == 2).await;
    let done = hook.bodies("/hook").pop().unwrap();
    assert_eq!(
        [&done["kind"], &done["status"]["state"], &done["artifacts"][0]["parts"][0]["text"]],
        ["task", "completed", "hi"]
    );
}

#[tokio::test]
async fn a_webhook_that_comes_after_its_tasks_end_hears_of_the_end() {
    let (hook, (_worker, _agent, client)) = (Hook::start().await, serve(loopback()).await);
    let ended = task(client.send_message(ask("echo", json!("hi"))).await);
    client.create_push_config(ended.id, hook.config("/hook")).await.unwrap();
    assert_eq!(hook.story("/hook").await, ["COMPLETED"]);
}
