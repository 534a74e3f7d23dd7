//! What the tests of a policy's demands for approval share, and a guard with no tasks.

use std::sync::Arc;

use serde_json::{Value, json};
use weave_a2a::{
    Call, Client, Error, Handler, Message, Request, Response, Task, TaskId, TaskState, async_trait,
};
use weave_agent::{ApprovalDecision, ApprovalRequest, Approvals};
use weave_authz::{Demand, Direction, PolicyInput, Verdict};
use weave_guard::{Backend, Guard, InboundPolicy, Permitted, Policy, Roster};

use crate::world::{Member, World, id, until};

/// A quorum of the agents whose names start with `team`.
pub(crate) fn demand(team: &str, quorum: u32) -> Value {
    json!({"approvers": [format!("spiffe://example.org/agent/{team}*")], "quorum": quorum})
}

pub(crate) fn demanding(demands: &[Value]) -> Verdict {
    Verdict::allow().with_demands(serde_json::from_value::<Vec<Demand>>(json!(demands)).unwrap())
}

impl Member {
    /// Allows everything, and demands this of each send in that direction.
    pub(crate) fn demand(&self, direction: Direction, demands: &[Value]) {
        self.demand_if(move |input| input.direction() == direction, demands);
    }

    pub(crate) fn demand_if(
        &self,
        applies: impl Fn(&PolicyInput) -> bool + Send + 'static,
        demands: &[Value],
    ) {
        let verdict = demanding(demands);
        self.policy.set(move |input| if applies(input) { verdict.clone() } else { Verdict::allow() });
    }
}

/// One approver's view of one agent's requests.
pub(crate) struct Desk(pub(crate) Approvals);

impl World {
    pub(crate) fn desk(&self, approver: &str, agent: &str) -> Desk {
        Desk(self.member(approver).outbound().approvals(agent).unwrap())
    }
}

impl Desk {
    pub(crate) async fn open(&self) -> Vec<ApprovalRequest> {
        self.0.list("").await.unwrap().approvals
    }

    /// Waits for a request, which must be the only one.
    pub(crate) async fn only(&self) -> ApprovalRequest {
        until(async || !self.open().await.is_empty()).await;
        let [request] = self.open().await.try_into().unwrap();
        request
    }

    pub(crate) async fn approve(&self) -> ApprovalRequest {
        let request = self.only().await;
        self.0.decide(ApprovalDecision::approve(&request.id)).await.unwrap();
        request
    }

    pub(crate) async fn reject(&self, feedback: &str) {
        self.0.decide(ApprovalDecision::reject(self.only().await.id).feedback(feedback)).await.unwrap();
    }
}

pub(crate) async fn task_in(client: &Client, task: &TaskId, state: TaskState) -> Task {
    let read = async || client.get_task(task.clone()).await.unwrap();
    until(async || {
        let status = read().await.status;
        assert!(status.state == state || !status.state.is_terminal(), "{}: {}", status.state, status.text());
        status.state == state
    })
    .await;
    read().await
}

#[tokio::test]
async fn a_backend_that_does_not_wait_never_gets_a_message_that_needs_approval() {
    struct Eager;

    #[async_trait]
    impl Backend for Eager {
        async fn serve(&self, _: Permitted<'_>) -> Result<Response, Error> {
            Err(Error::internal("it was served"))
        }
    }

    let world = World::new();
    let (worker, alice) = (world.member("worker"), world.member("alice"));
    worker.demand(Direction::Inbound, &[demand("finance", 1)]);
    let policy =
        Policy::new(worker.identity.clone(), worker.enforcer(), Roster::new(id("worker")), Vec::new());
    let guard = Guard::new(Arc::new(InboundPolicy::new(policy, Vec::new())), Arc::new(Eager));
    let call = Call::new(worker.identity.verify(alice.identity.svid().unwrap().chain()).unwrap());
    let refusal = guard.handle(call, Request::SendMessage(Message::user("pay").into())).await.unwrap_err();
    assert!(refusal.message().contains("cannot wait"), "{refusal}");
}
