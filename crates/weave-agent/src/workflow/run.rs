//! One run of a workflow.
//!
//! It keeps no state of its own in the journal. What starts, retries or stops depends only on the order in which
//! calls and pauses end, which a replay repeats, provided that nothing is awaited between an end and acting on it.

use futures::{StreamExt, stream::FuturesUnordered};
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use weave_a2a::{ErrorKind, TaskState};
use weave_client::{CallError, CallMonitor};

use super::{Node, NodeEvent, Outputs, Workflow, WorkflowError, event::Events};
use crate::Context;

pub(super) struct Run<'a> {
    workflow: &'a Workflow,
    ctx: &'a Context,
    events: Events,
    stop: CancellationToken,
}

impl<'a> Run<'a> {
    pub(super) fn new(workflow: &'a Workflow, ctx: &'a Context, events: Events) -> Self {
        Self { workflow, ctx, events, stop: CancellationToken::new() }
    }

    pub(super) async fn complete(self) -> Result<Outputs, WorkflowError> {
        self.check().await?;
        let mut waiting: Vec<&Node> = self.workflow.nodes.iter().collect();
        let mut running = FuturesUnordered::new();
        let (mut outputs, mut failure) = (Outputs::default(), None);
        loop {
            while failure.is_none()
                && running.len() < self.workflow.concurrency
                && let Some(node) = take_ready(&mut waiting, &outputs)
            {
                self.events.emit(&node.name, NodeEvent::Started);
                match node.input_after(&outputs) {
                    Ok(input) => running.push(self.attempts(node, input, waiting.len())),
                    Err(cause) => {
                        failure =
                            Some(self.fail(node, WorkflowError::Input { node: node.name.clone(), cause }));
                    }
                }
            }
            // Stopped nodes are awaited too: they cancel their tasks, and record that they did.
            let Some((node, attempts, result)) = running.next().await else {
                return failure.map_or(Ok(outputs), Err);
            };
            match result {
                Ok(output) => {
                    self.events.emit(&node.name, NodeEvent::Finished);
                    outputs.0.insert(node.name.clone(), output.into());
                }
                Err(CallError::Canceled) if failure.is_some() => {
                    self.events.emit(&node.name, NodeEvent::Canceled)
                }
                Err(source) => {
                    let error = WorkflowError::Failed { node: node.name.clone(), attempts, source };
                    failure.get_or_insert(self.fail(node, error));
                }
            }
        }
    }

    async fn check(&self) -> Result<(), WorkflowError> {
        self.workflow.validate()?;
        for node in &self.workflow.nodes {
            let name = || node.name.clone();
            let input = node.known_input().map_err(|cause| WorkflowError::Input { node: name(), cause })?;
            let step = self.ctx.run().step(&format!("check {}", node.name));
            let answer = node.call(self.ctx, &input).rehearse(step).await;
            answer.map_err(|source| WorkflowError::Refused { node: name(), source })?;
        }
        Ok(())
    }

    /// The first attempt is made even if the run has just been stopped, because an earlier run may have made it.
    async fn attempts(
        &self,
        node: &'a Node,
        input: Value,
        later_calls: usize,
    ) -> (&'a Node, u32, Result<Value, CallError>) {
        let watch = CallMonitor {
            label: Some(node.name.clone()),
            listener: self.events.listener(&node.name),
            inactivity: node.inactivity,
            later_calls,
            stop: self.stop.clone(),
        };
        let mut attempt = 1;
        let result = loop {
            let error = match node.call(self.ctx, &input).monitored(watch.clone()).await {
                Err(error) if attempt <= node.retries && may_pass(&error) && !self.stop.is_cancelled() => {
                    error
                }
                result => break result,
            };
            let pause = node.pause_after(attempt);
            self.events
                .emit(&node.name, NodeEvent::Retrying { attempt, pause, reason: error.for_our_caller() });
            match watch.unless_stopped(self.ctx.run().sleep(pause)).await {
                Ok(Ok(())) => attempt += 1,
                Ok(Err(unrecorded)) => break Err(unrecorded.into()),
                Err(stopped) => break Err(stopped),
            }
        };
        (node, attempt, result)
    }

    fn fail(&self, node: &Node, error: WorkflowError) -> WorkflowError {
        self.stop.cancel();
        self.events.emit(&node.name, NodeEvent::Failed { reason: error.for_our_caller() });
        error
    }
}

fn take_ready<'a>(waiting: &mut Vec<&'a Node>, finished: &Outputs) -> Option<&'a Node> {
    let is_ready = |node: &&Node| node.after.iter().all(|name| finished.0.contains_key(name));
    waiting.iter().position(is_ready).map(|index| waiting.remove(index))
}

/// Whether the trouble may be gone at another try. Any other refusal is an answer, and stands.
fn may_pass(error: &CallError) -> bool {
    match error {
        CallError::TimedOut(_) | CallError::Inactive(_) | CallError::RateLimited(_) => true,
        CallError::Unreachable(error) => error.kind() != ErrorKind::Untrusted,
        CallError::Protocol(error) => error.kind() == ErrorKind::Internal,
        CallError::Failed(task) => task.status.state == TaskState::Failed,
        _ => false,
    }
}
