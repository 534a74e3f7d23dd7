//! A graph of calls to other agents. Each node is a [`Context::call`], which does all the journaling.

mod event;
mod graph;
mod node;
mod run;

use futures::future::join;

use self::{event::Events, run::Run};
pub use self::{
    event::{NodeEvent, WorkflowEvent},
    node::{Node, Outputs},
};
use crate::{Context, WorkflowError};

/// Calls to other agents, each made as soon as those that it comes after have finished.
///
/// ```
/// # use weave_agent::{Context, Node, Result, Workflow};
/// async fn report(ctx: Context, topic: String) -> Result<String> {
///     let workflow = Workflow::new()
///         .node(Node::new("news", "press", "search").input(&topic).retries(2))
///         .node(Node::new("papers", "library", "search").input(&topic))
///         .node(Node::new("summary", "writer", "summarize").after(["news", "papers"]).input_from(|done| {
///             Ok([done.get::<String>("news")?, done.get("papers")?])
///         }));
///     workflow.run(&ctx).await?.get("summary")
/// }
/// ```
#[derive(Debug, Clone)]
#[must_use = "a workflow does nothing until it is run"]
pub struct Workflow {
    nodes: Vec<Node>,
    concurrency: usize,
}

impl Workflow {
    /// A workflow with no nodes.
    pub fn new() -> Self {
        Self { nodes: Vec::new(), concurrency: 8 }
    }

    /// Adds a node; 256 at most. It may come after nodes that are added later.
    pub fn node(mut self, node: Node) -> Self {
        self.nodes.push(node);
        self
    }

    /// Runs at most this many nodes at once: from 1 to 64, and 8 by default.
    pub fn concurrency(self, concurrency: usize) -> Self {
        Self { concurrency, ..self }
    }

    /// Checks the names, edges and limits, as a run does first. Policy is not asked.
    pub fn validate(&self) -> Result<(), WorkflowError> {
        graph::validate(self)
    }

    /// Checks the graph, asks outbound policy about every node, then makes the calls.
    ///
    /// The first node to fail for good ends the run, and the tasks of those still running are canceled.
    pub async fn run(&self, ctx: &Context) -> Result<Outputs, WorkflowError> {
        Run::new(self, ctx, Events::default()).complete().await
    }

    /// Like [`run`](Self::run), and gives `on_event` the events of all nodes, one at a time.
    ///
    /// It may use the context. A replay gives it all but progress and chunks again.
    pub async fn run_with<F: Future<Output = ()>>(
        &self,
        ctx: &Context,
        mut on_event: impl FnMut(WorkflowEvent) -> F,
    ) -> Result<Outputs, WorkflowError> {
        let (events, mut queue) = Events::channel();
        // Side by side, because a node that is not polled may hold the task's log, which `on_event` may need.
        let delivering = async {
            while let Some((event, _room)) = queue.recv().await {
                match event.kind {
                    NodeEvent::Progress(_) | NodeEvent::Chunk { .. } => {
                        ctx.run().outside_journal(async { on_event(event).await }).await;
                    }
                    _ => on_event(event).await,
                }
            }
        };
        join(Run::new(self, ctx, events).complete(), delivering).await.0
    }
}

impl Default for Workflow {
    fn default() -> Self {
        Self::new()
    }
}
