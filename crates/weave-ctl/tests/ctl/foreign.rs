//! Agents that behave in ways that a Weave capability cannot be made to.

use std::sync::Arc;

use futures::{StreamExt, stream};
use weave::{
    a2a::{
        self, AgentCard, AgentInterface, Artifact, Call, Event, Handler, Message, Reply, Request, Response,
        Task, TaskState, TaskStatus, Update, async_trait,
    },
    transport::{Listener, ServerSettings},
};

use crate::fixture::{Ran, World};

enum Script {
    /// Sends this, and keeps the stream open.
    Streams(Update),
    DoesNotStream(Task),
    /// Gives the same page token for ever.
    ListsInCircles,
}

#[async_trait]
impl Handler<()> for Script {
    async fn handle(&self, _: Call<()>, request: Request) -> Result<Response, a2a::Error> {
        match (request, self) {
            (Request::GetAgentCard, _) => {
                let mut card = AgentCard::default();
                card.supported_interfaces = vec![AgentInterface::new("https://127.0.0.1/", "JSONRPC", "1.0")];
                card.capabilities.streaming = Some(matches!(self, Self::Streams(_)));
                Ok(Response::Card(card.into()))
            }
            (Request::SendStreamingMessage(_), Self::Streams(update)) => {
                let first = stream::iter([Ok(Event::new(None, update.clone()))]);
                Ok(Response::Stream(first.chain(stream::pending()).boxed()))
            }
            (Request::SendMessage(_), Self::DoesNotStream(task)) => {
                Ok(Response::Reply(Reply::Task(task.clone())))
            }
            (Request::ListTasks(_), Self::ListsInCircles) => {
                let mut page = a2a::TaskPage::default();
                page.next_page_token = "again".into();
                Ok(Response::Tasks(page))
            }
            (Request::GetTask(_), Self::DoesNotStream(task)) => Ok(Response::Task(task.clone())),
            (request, _) => Err(a2a::Error::unsupported(&request)),
        }
    }
}

async fn call(script: Script) -> Ran {
    run(script, &["call", "worker", "deploy"]).await
}

async fn run(script: Script, arguments: &[&str]) -> Ran {
    let mut world = World::new().await;
    let (identity, _provider) = world.ca.identity(world.worker.id()).unwrap();
    let listener = Listener::bind("127.0.0.1:0".parse().unwrap(), identity, ServerSettings::default()).await;
    let agent = Arc::new(a2a::Server::new(script));
    let server = listener.unwrap().serve(move |_, request| {
        let agent = agent.clone();
        async move { agent.respond((), request).await }
    });
    world.planner["peers"]["worker"]["address"] = server.local_addr().to_string().into();
    world.run(arguments).await
}

fn task(id: &str, state: TaskState) -> Task {
    Task::new(id.into(), "context".into(), TaskStatus::new(state, None))
}

#[tokio::test]
async fn a_task_that_waits_for_authorization_exits_5_though_its_stream_stays_open() {
    let waiting = Update::Task(task("t-1", TaskState::AuthRequired));
    call(Script::Streams(waiting)).await.exits(5).says("waits for authorization").says("--task-id t-1");
}

#[tokio::test]
async fn a_task_id_that_a_shell_would_interpret_stays_out_of_the_advised_command() {
    call(Script::DoesNotStream(task("a; b", TaskState::InputRequired))).await.exits(5).says("--task-id ID ");
}

#[tokio::test]
async fn an_agent_that_does_not_stream_is_called_plainly_and_each_artifact_gets_a_line() {
    let mut done = task("t-1", TaskState::Completed);
    done.artifacts = vec![Artifact::new("a", "first"), Artifact::new("b", "second")];
    assert_eq!(call(Script::DoesNotStream(done)).await.exits(0).stdout, "first\nsecond\n");
}

#[tokio::test]
async fn an_answer_is_printed_from_the_status_or_the_history_and_a_thought_is_not() {
    let mut answer = Message::agent("hmm");
    answer.parts[0].metadata.insert("adk_thought".into(), true.into());
    answer.parts.push(serde_json::json!(42).into());
    let done = task("t-1", TaskState::Completed);
    let (mut in_status, mut in_history, mut in_artifact) = (done.clone(), done.clone(), done);
    in_status.status.message = Some(answer.clone());
    in_history.history.push(answer.clone());
    in_artifact.artifacts.push(Artifact::new("a", ""));
    in_artifact.artifacts[0].parts = answer.parts;
    for done in [in_status, in_history, in_artifact] {
        assert_eq!(call(Script::DoesNotStream(done)).await.exits(0).stdout, "42\n");
    }
}

#[tokio::test]
async fn a_direct_answer_is_printed() {
    assert_eq!(call(Script::Streams(Update::Message(Message::agent("hi")))).await.exits(0).stdout, "hi\n");
}

#[tokio::test]
async fn a_binding_that_the_agent_lacks_is_not_swapped_for_another() {
    let script = Script::Streams(Update::Message(Message::agent("hi")));
    run(script, &["call", "worker", "deploy", "--binding", "grpc"]).await.exits(1).says("weave card show");
}

#[tokio::test]
async fn pages_that_never_end_stop_the_list() {
    run(Script::ListsInCircles, &["task", "list", "worker"]).await.exits(1).says("circle");
}

#[tokio::test]
async fn a_task_id_cannot_forge_a_row() {
    let script = Script::DoesNotStream(task("t-1\nt-2", TaskState::Working));
    assert_eq!(run(script, &["task", "get", "worker", "t-1"]).await.exits(0).stdout.lines().count(), 1);
}
