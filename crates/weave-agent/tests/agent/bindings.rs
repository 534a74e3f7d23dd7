//! Every operation on every binding and dialect meets the one guard.

use http_body_util::BodyExt;
use serde_json::{Value, json};
use weave_a2a::{
    Binding, Call, Client, ErrorKind, Handler, ListTasks, Message, PushConfig, PushConfigName, Request,
    TaskId,
};

use crate::{
    agentvault,
    world::{Member, World, ask, task},
};

pub(crate) fn client(member: &Member, binding: Binding) -> Client {
    member.outbound().client_with("worker", binding).unwrap()
}

#[derive(Debug, Clone, Copy)]
enum Dialect {
    Standard(Binding),
    AgentVault,
}

const DIALECTS: &[Dialect] = &[
    Dialect::Standard(Binding::JsonRpc),
    Dialect::Standard(Binding::Rest),
    #[cfg(feature = "grpc")]
    Dialect::Standard(Binding::Grpc),
    Dialect::Standard(Binding::JsonRpcV0_3),
    Dialect::AgentVault,
];

fn operations(task: &TaskId) -> Vec<Request> {
    let follow_up = Message::user("more").with_task(task.clone());
    let mut config = PushConfig::new("http://127.0.0.1:9/hook");
    config.task_id = Some(task.clone());
    vec![
        Request::SendMessage(Message::user("hi").with_skill("echo").into()),
        Request::SendStreamingMessage(Message::user("hi").with_skill("echo").into()),
        Request::SendMessage(follow_up.clone().into()),
        Request::SendStreamingMessage(follow_up.into()),
        Request::GetTask(task.clone().into()),
        Request::ListTasks(ListTasks::default()),
        Request::CancelTask(task.clone().into()),
        Request::SubscribeToTask(task.clone().into()),
        Request::CreatePushConfig(config),
        Request::GetPushConfig(PushConfigName::new(task.clone(), "a")),
        Request::ListPushConfigs(task.clone().into()),
        Request::DeletePushConfig(PushConfigName::new(task.clone(), "a")),
        Request::GetExtendedAgentCard(Default::default()),
    ]
}

impl Dialect {
    /// How the request is refused, or `None` if the dialect has no such operation.
    async fn refusal(self, caller: &Member, request: Request) -> Option<(ErrorKind, String)> {
        match (self, &request) {
            (Self::Standard(Binding::JsonRpcV0_3), Request::ListTasks(_)) => None,
            (Self::Standard(binding), _) => {
                let error = client(caller, binding).handle(Call::new(()), request).await.unwrap_err();
                Some((error.kind(), error.message().to_owned()))
            }
            (Self::AgentVault, _) => agentvault_refusal(caller, &request).await,
        }
    }
}

async fn agentvault_refusal(caller: &Member, request: &Request) -> Option<(ErrorKind, String)> {
    let mut params = request.task_id().map_or(json!({}), |task| json!({"id": task}));
    let method = match request {
        Request::SendMessage(_) => {
            params["message"] = json!({"role": "user", "parts": [{"type": "text", "content": "hi"}]});
            "tasks/send"
        }
        Request::GetTask(_) => "tasks/get",
        Request::CancelTask(_) => "tasks/cancel",
        Request::SubscribeToTask(_) => "tasks/sendSubscribe",
        _ => return None,
    };
    let (head, body) = agentvault::post(&caller.transport(), method, params).await.into_parts();
    let answer: Value = serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap();
    let kind = match (head.status.as_u16(), answer["error"]["code"].as_i64()) {
        (403, _) => ErrorKind::PermissionDenied,
        (_, Some(-32001)) => ErrorKind::TaskNotFound,
        _ => panic!("{method}: {answer}"),
    };
    Some((kind, answer["error"]["message"].as_str().unwrap().to_owned()))
}

#[tokio::test]
async fn on_every_dialect_a_denied_caller_is_refused_and_anothers_task_looks_missing() {
    let world = World::new();
    let (worker, alice, bob) = (world.member("worker"), world.member("alice"), world.member("bob"));
    let builder = worker.builder().capabilities(worker.capabilities()).push(crate::push::loopback());
    let _agent = worker.start(builder.agentvault(true)).await;
    let owner = alice.outbound().client("worker").unwrap();
    let alices = task(owner.send_message(ask("greet", json!({}))).await);

    let mut cases = 0;
    for dialect in DIALECTS {
        for (request, on_no_task) in operations(&alices.id).into_iter().zip(operations(&TaskId::generate())) {
            let case = format!("{} on {dialect:?}", request.operation());
            worker.policy.deny_all();
            let Some(refusal) = dialect.refusal(&alice, request.clone()).await else { continue };
            assert_eq!(refusal, (ErrorKind::PermissionDenied, "closed today".into()), "{case}");
            assert_eq!(worker.audit.records().pop().unwrap()["operation"], request.operation(), "{case}");
            cases += 1;

            worker.policy.allow_all();
            if request.task_id().is_some() {
                let refusal = dialect.refusal(&bob, request).await;
                assert_eq!(refusal.as_ref().unwrap().0, ErrorKind::TaskNotFound, "{case}");
                assert_eq!(refusal, dialect.refusal(&bob, on_no_task).await, "{case}");
            }
        }
        if let Dialect::Standard(binding) = *dialect
            && binding != Binding::JsonRpcV0_3
        {
            assert_eq!(client(&bob, binding).list_tasks(ListTasks::default()).await.unwrap().total_size, 0);
        }
    }
    // 0.3 lacks one of the 13, and AgentVault has five.
    assert_eq!(cases, 13 * (DIALECTS.len() - 1) - 1 + 5);
    worker.policy.allow_all();
    assert_eq!(owner.list_tasks(ListTasks::default()).await.unwrap().tasks, [alices]);
}
