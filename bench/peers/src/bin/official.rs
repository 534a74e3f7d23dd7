//! Usage: official [CERTIFICATE KEY CA]. An echo on the official Rust SDK, with its default store.

use std::{env, sync::Arc};

use a2a::{
    A2AError, Artifact, StreamResponse, TaskArtifactUpdateEvent, TaskState, TaskStatus, TaskStatusUpdateEvent,
};
use a2a_server::{
    AgentExecutor, DefaultRequestHandler, ExecutorContext, InMemoryTaskStore, StaticAgentCard,
    agent_card::agent_card_router, jsonrpc::jsonrpc_router,
};
use futures::stream::{self, BoxStream};
use hyper_util::service::TowerToHyperService;
use serde_json::json;

type Events = BoxStream<'static, Result<StreamResponse, A2AError>>;

struct Echo;

impl AgentExecutor for Echo {
    fn execute(&self, mut context: ExecutorContext) -> Events {
        let artifact = Artifact {
            artifact_id: "output".into(),
            name: None,
            description: None,
            parts: context.message.take().map(|message| message.parts).unwrap_or_default(),
            metadata: None,
            extensions: None,
        };
        let (task_id, context_id) = context.task_info();
        let output = TaskArtifactUpdateEvent {
            task_id,
            context_id,
            artifact,
            append: None,
            last_chunk: Some(true),
            metadata: None,
        };
        let events = [
            status(&context, TaskState::Working),
            StreamResponse::ArtifactUpdate(output),
            status(&context, TaskState::Completed),
        ];
        Box::pin(stream::iter(events.map(Ok)))
    }

    fn cancel(&self, context: ExecutorContext) -> Events {
        Box::pin(stream::iter([Ok(status(&context, TaskState::Canceled))]))
    }
}

fn status(context: &ExecutorContext, state: TaskState) -> StreamResponse {
    let ((task_id, context_id), status) =
        (context.task_info(), TaskStatus { state, message: None, timestamp: None });
    StreamResponse::StatusUpdate(TaskStatusUpdateEvent { task_id, context_id, status, metadata: None })
}

#[tokio::main]
async fn main() -> bench_peers::Result<()> {
    // Only the sidecar reads it, and takes no more than the path from the URL.
    let card = serde_json::from_value(json!({
        "name": "official",
        "description": "Echoes.",
        "version": "1",
        "supportedInterfaces": [{"url": "http://127.0.0.1/", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
        "capabilities": {"streaming": true},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": [{"id": "echo", "name": "echo", "description": "Echoes.", "tags": ["echo"]}],
    }))?;
    let handler = Arc::new(DefaultRequestHandler::new(Echo, InMemoryTaskStore::new()));
    let routes: axum::Router =
        jsonrpc_router(handler).merge(agent_card_router(Arc::new(StaticAgentCard::new(card))));
    bench_peers::serve(TowerToHyperService::new(routes), &Vec::from_iter(env::args().skip(1))).await
}
