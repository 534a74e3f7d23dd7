//! Every type survives protobuf, and every operation the way from client to server and back.

use std::{mem::discriminant, sync::Arc};

use fastrand::Rng;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use weave_a2a::*;

use super::*;
use crate::round_trip::{Sample, any};

const FLOWS: [(&str, &[&str]); 5] = [
    ("authorizationCode", &["authorizationUrl", "tokenUrl", "pkceRequired"]),
    ("clientCredentials", &["tokenUrl"]),
    ("implicit", &["authorizationUrl"]),
    ("password", &["tokenUrl"]),
    ("deviceCode", &["deviceAuthorizationUrl", "tokenUrl"]),
];

/// A sample within what protobuf can say: exact numbers, and one OAuth flow with its own members.
fn carriable<T: Sample + Serialize + DeserializeOwned>(rng: &mut Rng) -> T {
    fn narrow(value: &mut Value) {
        match value {
            Value::Number(number) => {
                if let Some(large) = number.as_i64().filter(|n| i32::try_from(*n).is_err()) {
                    *value = (large >> 11).into();
                } else if number.is_f64()
                    && number.as_f64().is_some_and(|n| n.fract() == 0.0 && n.abs() < 1e16)
                {
                    *value = 0.5.into();
                }
            }
            Value::Array(items) => items.iter_mut().for_each(narrow),
            Value::Object(members) => {
                if let Some((name, own)) = FLOWS.iter().rfind(|(name, _)| members.contains_key(*name)) {
                    members.retain(|key, _| key == name);
                    let flow = members[*name].as_object_mut().unwrap();
                    flow.retain(|key, _| own.contains(&&**key) || key == "scopes" || key == "refreshUrl");
                }
                members.values_mut().for_each(narrow);
            }
            _ => {}
        }
    }
    let mut value = json!(any::<T>(rng));
    narrow(&mut value);
    serde_json::from_value(value).unwrap()
}

fn valid_config(rng: &mut Rng) -> PushConfig {
    let mut config: PushConfig = carriable(rng);
    (config.task_id, config.id) = (Some("t".into()), "hook".into());
    config.url.push('u');
    config
}

/// Sampled, then mended where validation or the client has a say.
fn valid_requests(rng: &mut Rng) -> [Request; 11] {
    let length = rng.bool().then(|| rng.i32(0..3));
    let mut send: SendMessage = carriable(rng);
    (send.message.message_id, send.message.role) = ("m".into(), Role::User);
    (send.message.task_id, send.message.context_id) = (rng.bool().then(|| "t".into()), Some("c".into()));
    send.message.parts.push(carriable(rng));
    send.configuration.history_length = length;
    send.configuration.task_push_notification_config = rng.bool().then(|| valid_config(rng));
    let mut get = GetTask::from(TaskId::from("t"));
    get.history_length = length;
    let mut list: ListTasks = carriable(rng);
    (list.page_size, list.history_length) = (length.map(|n| n + 1), length);
    list.context_id = rng.bool().then(|| "c".into());
    let mut cancel: CancelTask = carriable(rng);
    cancel.id = "t".into();
    let mut configs: ListPushConfigs = carriable(rng);
    (configs.task_id, configs.page_size) = ("t".into(), list.page_size);
    let (mut config, mut name) = (valid_config(rng), PushConfigName::new("t".into(), "hook"));
    let (mut subscribe, mut card) = (SubscribeToTask::from(get.id.clone()), GetExtendedAgentCard::default());
    for tenant in [
        &mut send.tenant,
        &mut get.tenant,
        &mut list.tenant,
        &mut cancel.tenant,
        &mut configs.tenant,
        &mut config.tenant,
        &mut name.tenant,
        &mut subscribe.tenant,
        &mut card.tenant,
    ] {
        *tenant = TENANT.into();
    }
    [
        Request::SendMessage(send.clone()),
        Request::SendStreamingMessage(send),
        Request::GetTask(get),
        Request::ListTasks(list),
        Request::CancelTask(cancel),
        Request::SubscribeToTask(subscribe),
        Request::CreatePushConfig(config),
        Request::GetPushConfig(name.clone()),
        Request::ListPushConfigs(configs),
        Request::DeletePushConfig(name),
        Request::GetExtendedAgentCard(card),
    ]
}

fn answer_to(request: &Request, seed: u64) -> Response {
    let rng = &mut Rng::with_seed(seed);
    match request {
        Request::SendMessage(_) => Response::Reply(carriable(rng)),
        Request::GetTask(_) | Request::CancelTask(_) => Response::Task(carriable(rng)),
        Request::ListTasks(_) => Response::Tasks(carriable(rng)),
        Request::CreatePushConfig(_) | Request::GetPushConfig(_) => Response::PushConfig(carriable(rng)),
        Request::ListPushConfigs(_) => Response::PushConfigs(carriable(rng)),
        Request::DeletePushConfig(_) => Response::Empty,
        Request::GetExtendedAgentCard(_) => Response::Card(Arc::new(carriable(rng))),
        _ => Response::Stream(stream::iter([Ok(Event::new(Some(seed), carriable(rng)))]).boxed()),
    }
}

async fn contents(response: Response) -> Value {
    match response {
        Response::Reply(reply) => json!(reply),
        Response::Task(task) => json!(task),
        Response::Tasks(page) => json!(page),
        Response::PushConfig(config) => json!(config),
        Response::PushConfigs(page) => json!(page),
        Response::Card(card) => json!(card),
        Response::Stream(mut events) => {
            let event = events.try_next().await.unwrap().unwrap();
            json!([event.sequence, event.update])
        }
        _ => Value::Null,
    }
}

#[tokio::test]
async fn every_request_and_every_answer_arrives_as_it_was_sent() {
    for seed in 0..200 {
        let seen = Arc::new(Mutex::new(None));
        let noted = seen.clone();
        let client = client_of(server(move |_, request| {
            let answer = answer_to(&request, seed);
            *noted.lock() = Some(request);
            Ok(answer)
        }));
        for request in valid_requests(&mut Rng::with_seed(seed)) {
            let expected = answer_to(&request, seed);
            let answer = client.handle(Call::new(()), request.clone()).await.unwrap();
            assert_eq!(seen.lock().take(), Some(request), "seed {seed}");
            assert_eq!(discriminant(&answer), discriminant(&expected), "seed {seed}");
            assert_eq!(contents(answer).await, contents(expected).await, "seed {seed}");
        }
    }
}

fn echoing() -> Client {
    client_of(server(|_, request| {
        Ok(Response::Reply(Reply::Message(request.as_send().unwrap().message.clone())))
    }))
}

/// The error for a request that holds `data`, then for an answer that does.
async fn refusals(data: Value) -> [Error; 2] {
    let message = Message::user(data);
    let going = echoing().send_message(message.clone()).await.unwrap_err();
    let client = client_of(server(move |_, _| Ok(Response::Reply(Reply::Message(message.clone())))));
    let coming = client.send_message(Message::user("hi")).await.unwrap_err();
    assert_eq!(
        (going.field(), coming.kind()),
        (Some("message.parts[0].data"), ErrorKind::InvalidAgentResponse)
    );
    [going, coming]
}

#[tokio::test]
async fn an_integer_crosses_exactly_or_not_at_all() {
    const LARGEST: i64 = (1 << 53) - 1;
    let exact = json!([0, -1, LARGEST, -LARGEST, 0.1, 1e300]);
    assert_eq!(echoing().send_message(Message::user(exact.clone())).await.unwrap().output(), exact);
    for inexact in [json!(LARGEST + 2), json!(-LARGEST - 2), json!(i64::MIN), json!(u64::MAX)] {
        for error in refusals(json!({"id": inexact})).await {
            assert!(error.message().contains("cannot carry exactly"), "{error}");
        }
    }
}

#[tokio::test]
async fn a_large_whole_double_is_not_taken_for_an_integer() {
    let output = echoing().send_message(Message::user(json!(9007199254740992.0))).await.unwrap().output();
    assert!(serde_json::from_value::<u64>(output).is_err());
}

#[tokio::test]
async fn the_deepest_value_accepted_can_be_read_back_in_the_deepest_place() {
    let nested = |depth| (0..depth).fold(json!(1), |inner, _| json!({"a": inner}));
    let status = TaskStatus::new(TaskState::Working, Some(Message::agent(nested(30))));
    let mut page = TaskPage::default();
    page.tasks.push(Task::new("t".into(), "c".into(), status));
    let served = page.clone();
    let client = client_of(server(move |_, _| Ok(Response::Tasks(served.clone()))));
    assert_eq!(client.list_tasks(ListTasks::default()).await.unwrap(), page);
    for error in refusals(nested(31)).await {
        assert!(error.message().contains("deeper than the 30 levels"), "{error}");
    }
}

#[tokio::test]
async fn a_card_with_two_oauth_flows_is_refused_not_trimmed() {
    let flows = json!({"implicit": {}, "password": {}});
    let card = json!({"securitySchemes": {"sso": {"oauth2SecurityScheme": {"flows": flows}}}});
    let card: Arc<AgentCard> = serde_json::from_value(card).unwrap();
    let error =
        client_of(server(move |_, _| Ok(Response::Card(card.clone())))).extended_card().await.unwrap_err();
    assert!(error.message().contains("several OAuth flows"), "{error}");
}
