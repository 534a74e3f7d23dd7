//! What an operator does with an agent's tasks, whoever owns them.

mod wire;

use std::time::Duration;

use serde::{Serialize, de::DeserializeOwned};
use weave_a2a::{Client, CustomRequest, TaskId};

pub use self::wire::{
    CANCEL, CallSummary, ERASE, EraseTasks, ErasureReport, INSPECT, LIST, NamedTask, Payload, Payloads,
    Problem, ProblemKind, READ_PAYLOADS, RERUN, RequestSummary, StepState, StepSummary, TaskDetails,
    TaskFilter, TaskSummary, TaskSummaryPage,
};
pub use crate::erasure::Erasure;
use crate::{CallError, Outbound};

/// An operator's operations on one agent. That agent must list us, and policy at both ends must allow each.
#[derive(Debug, Clone)]
pub struct Operator(Client);

impl Outbound {
    /// Lists, inspects, cancels, reruns and erases the tasks of `target`, a peer's name or a SPIFFE ID.
    pub fn operator(&self, target: &str) -> Result<Operator, CallError> {
        self.client(target).map(Operator)
    }
}

impl Operator {
    /// Waits out the agent's limits, as [`Client::with_patience`] does.
    pub fn with_patience(&self, patience: Duration) -> Self {
        Self(self.0.with_patience(patience))
    }

    /// A page of the tasks that fit `filter`, the latest first.
    pub async fn list(&self, filter: &TaskFilter) -> Result<TaskSummaryPage, CallError> {
        self.ask(LIST, filter).await
    }

    /// A task with its steps, and no payloads.
    pub async fn inspect(&self, task: TaskId) -> Result<TaskDetails, CallError> {
        self.ask(INSPECT, &NamedTask { id: task }).await
    }

    /// The same with its payloads, which takes a further right.
    pub async fn inspect_with_payloads(&self, task: TaskId) -> Result<TaskDetails, CallError> {
        self.ask(READ_PAYLOADS, &NamedTask { id: task }).await
    }

    /// Cancels a task, and the calls that it has open.
    pub async fn cancel(&self, task: TaskId) -> Result<TaskSummary, CallError> {
        self.ask(CANCEL, &NamedTask { id: task }).await
    }

    /// Runs a failed durable task again from its failed step. It keeps its ID, its approvals and its keys.
    pub async fn rerun(&self, task: TaskId) -> Result<TaskSummary, CallError> {
        self.ask(RERUN, &NamedTask { id: task }).await
    }

    /// Erases tasks for good. After an error it is safe to ask again.
    pub async fn erase(&self, erase: &EraseTasks) -> Result<ErasureReport, CallError> {
        self.ask(ERASE, erase).await
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        method: &'static str,
        params: &impl Serialize,
    ) -> Result<T, CallError> {
        Ok(self.0.custom(CustomRequest::new(method, params)?).await?)
    }
}
