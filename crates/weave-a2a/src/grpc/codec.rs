//! Which protobuf message each operation takes and gives. Writers frame it; readers get it unframed.

use std::sync::Arc;

use bytes::Bytes;

use super::{
    convert::{Convert, Unfit},
    frame, proto,
};
use crate::{AgentCard, Error, ErrorKind, Request, Response, Update};

macro_rules! requests {
    ($($operation:literal => $variant:ident($message:ident),)*) => {
        pub(crate) fn write_request(request: Request) -> Result<Bytes, Error> {
            match request {
                $(Request::$variant(parameters) => write::<proto::$message>(parameters, Side::Request),)*
                Request::GetAgentCard | Request::Custom(_) => Err(Error::unsupported(&request)),
            }
        }

        pub(crate) fn read_request(operation: &str, message: Bytes) -> Result<Request, Error> {
            match operation {
                $($operation => read::<proto::$message, _>(message, Side::Request).map(Request::$variant),)*
                _ => Err(Error::new(ErrorKind::MethodNotFound, "no such method")),
            }
        }
    };
}

requests! {
    "SendMessage" => SendMessage(SendMessageRequest),
    "SendStreamingMessage" => SendStreamingMessage(SendMessageRequest),
    "GetTask" => GetTask(GetTaskRequest),
    "ListTasks" => ListTasks(ListTasksRequest),
    "CancelTask" => CancelTask(CancelTaskRequest),
    "SubscribeToTask" => SubscribeToTask(SubscribeToTaskRequest),
    "CreateTaskPushNotificationConfig" => CreatePushConfig(TaskPushNotificationConfig),
    "GetTaskPushNotificationConfig" => GetPushConfig(GetTaskPushNotificationConfigRequest),
    "ListTaskPushNotificationConfigs" => ListPushConfigs(ListTaskPushNotificationConfigsRequest),
    "DeleteTaskPushNotificationConfig" => DeletePushConfig(DeleteTaskPushNotificationConfigRequest),
    "GetExtendedAgentCard" => GetExtendedAgentCard(GetExtendedAgentCardRequest),
}

pub(crate) fn write_response(response: Response) -> Result<Bytes, Error> {
    let side = Side::Answer;
    match response {
        Response::Card(card) => write::<proto::AgentCard>(Arc::unwrap_or_clone(card), side),
        Response::Reply(reply) => write::<proto::SendMessageResponse>(reply, side),
        Response::Task(task) => write::<proto::Task>(task, side),
        Response::Tasks(page) => write::<proto::ListTasksResponse>(page, side),
        Response::PushConfig(config) => write::<proto::TaskPushNotificationConfig>(config, side),
        Response::PushConfigs(page) => write::<proto::ListTaskPushNotificationConfigsResponse>(page, side),
        Response::Empty => frame::write(&()),
        Response::Custom(_) => Err(Error::internal("gRPC has no custom methods")),
        Response::Stream(_) => Err(Error::internal("a stream is not one message")),
    }
}

pub(crate) fn read_response(request: &Request, message: Bytes) -> Result<Response, Error> {
    let side = Side::Answer;
    match request {
        Request::SendMessage(_) => read::<proto::SendMessageResponse, _>(message, side).map(Response::Reply),
        Request::GetTask(_) | Request::CancelTask(_) => {
            read::<proto::Task, _>(message, side).map(Response::Task)
        }
        Request::ListTasks(_) => read::<proto::ListTasksResponse, _>(message, side).map(Response::Tasks),
        Request::CreatePushConfig(_) | Request::GetPushConfig(_) => {
            read::<proto::TaskPushNotificationConfig, _>(message, side).map(Response::PushConfig)
        }
        Request::ListPushConfigs(_) => {
            read::<proto::ListTaskPushNotificationConfigsResponse, _>(message, side)
                .map(Response::PushConfigs)
        }
        Request::DeletePushConfig(_) => Ok(Response::Empty),
        Request::Custom(_) => Err(Error::unsupported(request)),
        Request::GetAgentCard | Request::GetExtendedAgentCard(_) => {
            read::<proto::AgentCard, AgentCard>(message, side).map(|card| Response::Card(card.into()))
        }
        Request::SendStreamingMessage(_) | Request::SubscribeToTask(_) => {
            Err(Error::internal("a stream is not one message"))
        }
    }
}

pub(crate) fn write_update(update: Update) -> Result<Bytes, Error> {
    write::<proto::StreamResponse>(update, Side::Answer)
}

pub(crate) fn read_update(message: Bytes) -> Result<Update, Error> {
    read::<proto::StreamResponse, _>(message, Side::Answer)
}

/// Decides whose fault a bad message is.
#[derive(Clone, Copy)]
enum Side {
    Request,
    Answer,
}

impl Side {
    fn unfit(self, Unfit { field, problem }: Unfit) -> Error {
        match self {
            Self::Request => Error::invalid_field(field, problem),
            Self::Answer if field.is_empty() => Error::invalid_response(format!("the answer {problem}")),
            Self::Answer => Error::invalid_response(format!("the answer's `{field}` {problem}")),
        }
    }

    fn undecodable(self, error: &prost::DecodeError) -> Error {
        // prost lists every enclosing field before the cause.
        let text = error.to_string();
        let cause = text.rsplit(": ").next().unwrap_or_default();
        let problem = match cause {
            "recursion limit reached" => "nests too deeply for protobuf".to_owned(),
            _ => format!(
                "is not valid protobuf: {}",
                text.trim_start_matches("failed to decode Protobuf message: ")
            ),
        };
        match self {
            Self::Request => Error::new(ErrorKind::Parse, format!("the request {problem}")),
            Self::Answer => Error::invalid_response(format!("the answer {problem}")),
        }
    }
}

fn write<P: prost::Message>(model: impl Convert<P>, side: Side) -> Result<Bytes, Error> {
    frame::write(&model.into_proto().map_err(|unfit| side.unfit(unfit))?)
}

fn read<P: prost::Message + Default, M: Convert<P>>(message: Bytes, side: Side) -> Result<M, Error> {
    M::from_proto(P::decode(message).map_err(|error| side.undecodable(&error))?)
        .map_err(|unfit| side.unfit(unfit))
}
