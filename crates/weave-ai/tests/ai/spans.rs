//! What an observer, and so a trace, shows of a model call.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;
use weave::{
    agent::{
        Observer,
        observe::{CallEnded, Span, TaskEvent},
    },
    prelude::*,
};
use weave_dev::kit::Cluster;

use crate::{rig::config, stand_in::*};

#[derive(Default)]
struct Spans {
    tasks: Mutex<Vec<Span>>,
    calls: Mutex<Vec<(String, Span)>>,
}

impl Observer for Spans {
    fn task_began(&self, event: &TaskEvent<'_>) {
        self.tasks.lock().push(event.span);
    }

    fn call_ended(&self, event: &CallEnded<'_>) {
        let (model, outcome) = (event.capability.unwrap_or_default(), event.outcome.label());
        self.calls.lock().push((format!("{model} {outcome}"), event.span));
    }
}

#[tokio::test]
async fn each_model_that_is_tried_has_a_span_under_the_task() {
    let model = StandIn::start([refuses(503, "busy"), says("Hi")]).await;
    let section = model.section(json!({"retries": 0, "fallback_models": ["openai/spare"]}));
    let ask =
        Capability::new("ask", |ctx: Context, text: String| async move { Ok(ctx.ai(text).await?.value) });
    let spans = Arc::new(Spans::default());
    let asker = Agent::from_value(config("asker", json!({"ai": section}))).unwrap();
    let cluster = Cluster::start([asker.capability(ask).observer(spans.clone())]).await.unwrap();
    let answer: String = cluster.caller("ada").unwrap().call("asker", "ask", "Hello").await.unwrap();
    assert_eq!(answer, "Hi");

    let (task, calls) = (spans.tasks.lock()[0], spans.calls.lock());
    let said: Vec<_> = calls.iter().map(|(said, _)| said).collect();
    assert_eq!(said, ["openai/small error", "openai/spare ok"]);
    for (_, span) in calls.iter() {
        assert_eq!((span.trace_id, span.parent_id), (task.trace_id, Some(task.span_id)));
    }
}
