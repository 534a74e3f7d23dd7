//! Each 0.3 method's parameters and result, for the server and then for the client.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{read, write};
use crate::{
    AgentCard, Error, ErrorKind, PushConfigName, PushConfigPage, Reply, Request, Response, Update,
    json::{answer, object, parameters},
    jsonrpc,
};

const SEND: &str = "message/send";
const STREAM: &str = "message/stream";
const GET: &str = "tasks/get";
const CANCEL: &str = "tasks/cancel";
const RESUBSCRIBE: &str = "tasks/resubscribe";
const SET_CONFIG: &str = "tasks/pushNotificationConfig/set";
const GET_CONFIG: &str = "tasks/pushNotificationConfig/get";
const LIST_CONFIGS: &str = "tasks/pushNotificationConfig/list";
const DELETE_CONFIG: &str = "tasks/pushNotificationConfig/delete";
const EXTENDED_CARD: &str = "agent/getAuthenticatedExtendedCard";

pub(crate) fn read_request(method: &str, params: &str) -> Result<Request, Error> {
    let name = || parameters::<read::ConfigName>(params).map(PushConfigName::from);
    let mut request = match method {
        SEND => Request::SendMessage(parameters::<read::SendParams>(params)?.into()),
        STREAM => Request::SendStreamingMessage(parameters::<read::SendParams>(params)?.into()),
        GET => Request::GetTask(parameters(params)?),
        CANCEL => Request::CancelTask(parameters(params)?),
        RESUBSCRIBE => Request::SubscribeToTask(parameters(params)?),
        SET_CONFIG => Request::CreatePushConfig(parameters::<read::PushConfig>(params)?.into()),
        GET_CONFIG => match name()? {
            // A get may name no config, and then means the task's first.
            name if name.id.is_empty() => Request::ListPushConfigs(name.task_id.into()),
            name => Request::GetPushConfig(name),
        },
        LIST_CONFIGS => Request::ListPushConfigs(name()?.task_id.into()),
        DELETE_CONFIG => Request::DeletePushConfig(name()?),
        EXTENDED_CARD => Request::GetExtendedAgentCard(Default::default()),
        _ => return Err(Error::new(ErrorKind::MethodNotFound, format!("no method {method:?}"))),
    };
    // 0.3 has no tenants.
    request.tenant_mut().map(std::mem::take);
    Ok(request)
}

pub(crate) fn write_result(method: &str, response: &Response) -> Result<Value, Error> {
    Ok(match response {
        Response::Card(card) => card.to_v0_3(),
        Response::Task(task) | Response::Reply(Reply::Task(task)) => write::task(task),
        Response::Reply(Reply::Message(message)) => write::message(message),
        Response::PushConfig(config) => write::push_config(config),
        Response::PushConfigs(page) if method == GET_CONFIG => {
            let none = || Error::new(ErrorKind::TaskNotFound, "the task has no push config");
            write::push_config(page.configs.first().ok_or_else(none)?)
        }
        Response::PushConfigs(page) => page.configs.iter().map(write::push_config).collect(),
        Response::Empty => Value::Null,
        Response::Tasks(_) | Response::Stream(_) | Response::Custom(_) => {
            return Err(Error::internal("0.3 has no such result"));
        }
    })
}

pub(crate) fn write_request(request: &Request) -> Result<Vec<u8>, Error> {
    let named = |name: &PushConfigName| object! { "id": name.task_id; "pushNotificationConfigId": name.id, };
    let (method, params) = match request {
        Request::SendMessage(send) => (SEND, write::send(send)),
        Request::SendStreamingMessage(send) => (STREAM, write::send(send)),
        Request::GetTask(get) => (GET, object! { "id": get.id; "historyLength": get.history_length, }),
        Request::CancelTask(cancel) => (CANCEL, object! { "id": cancel.id; "metadata": cancel.metadata, }),
        Request::SubscribeToTask(subscribe) => (RESUBSCRIBE, json!({"id": subscribe.id})),
        Request::CreatePushConfig(config) => (SET_CONFIG, write::push_config(config)),
        Request::GetPushConfig(name) => (GET_CONFIG, named(name)),
        Request::ListPushConfigs(list) => (LIST_CONFIGS, json!({"id": list.task_id})),
        Request::DeletePushConfig(name) => (DELETE_CONFIG, named(name)),
        Request::GetExtendedAgentCard(_) => (EXTENDED_CARD, json!({})),
        Request::ListTasks(_) | Request::GetAgentCard | Request::Custom(_) => {
            let message = format!("this interface speaks A2A 0.3, which has no {}", request.operation());
            return Err(Error::new(ErrorKind::UnsupportedOperation, message));
        }
    };
    jsonrpc::write_request(method, params)
}

pub(crate) fn read_result(request: &Request, result: &[u8]) -> Result<Response, Error> {
    Ok(match request {
        Request::SendMessage(_) => match read::update(result)?.0 {
            Update::Task(task) => Response::Reply(Reply::Task(task)),
            Update::Message(message) => Response::Reply(Reply::Message(message)),
            _ => return Err(Error::invalid_response("the answer is neither a task nor a message")),
        },
        Request::GetTask(_) | Request::CancelTask(_) => match read::update(result)?.0 {
            Update::Task(task) => Response::Task(task),
            _ => return Err(Error::invalid_response("the answer is not a task")),
        },
        Request::CreatePushConfig(_) | Request::GetPushConfig(_) => {
            Response::PushConfig(answer::<read::PushConfig>(result)?.into())
        }
        Request::ListPushConfigs(_) => {
            let configs = read::each(answer::<Option<Vec<read::PushConfig>>>(result)?.unwrap_or_default());
            Response::PushConfigs(PushConfigPage { configs, ..Default::default() })
        }
        Request::GetExtendedAgentCard(_) => Response::Card(Arc::new(AgentCard::read(result)?)),
        _ => return jsonrpc::read_result(request, result),
    })
}
