//! `ListAllTasks`.

use futures::TryStreamExt;
use weave_a2a::Error;
use weave_client::{
    approvals::check_id,
    operator::{ProblemKind, TaskFilter, TaskSummaryPage},
};
use weave_tasks::log::{Head, Only};

use super::inspect::{problem_of, summary};
use crate::backend::TaskBackend;

const PAGE_SIZE: usize = 200;
/// The work that one page may spend on tasks that it does not show.
const MAX_EXAMINED: usize = 20_000;

impl TaskBackend {
    pub(super) async fn list_all(&self, filter: TaskFilter) -> Result<TaskSummaryPage, Error> {
        check_id("pageToken", &filter.page_token)?;
        let is_open = filter.open || filter.state.is_some_and(|state| !state.is_terminal());
        let only = match filter.problem {
            Some(ProblemKind::Held) => Only::Held,
            None if !is_open => Only::All,
            _ => Only::Open,
        };
        let from = Some(filter.page_token.as_str()).filter(|token| !token.is_empty());
        let mut heads = self.engine.all_heads(only, from.map(Into::into));
        let (mut tasks, mut examined) = (Vec::new(), 0);
        while let Some(head) = heads.try_next().await? {
            if tasks.len() == PAGE_SIZE || examined == MAX_EXAMINED {
                return Ok(TaskSummaryPage { tasks, next_page_token: head.id().to_string() });
            }
            examined += 1;
            tasks.extend(fits(&filter, &head).then(|| summary(&head)));
        }
        Ok(TaskSummaryPage { tasks, next_page_token: String::new() })
    }
}

fn fits(filter: &TaskFilter, head: &Head) -> bool {
    !(filter.open && head.state().is_terminal())
        && filter.state.is_none_or(|state| state == head.state())
        && filter.capability.as_ref().is_none_or(|capability| capability == head.action())
        && filter.owner.as_ref().is_none_or(|owner| head.owner().split(' ').any(|id| id == owner.as_str()))
        && filter.problem.is_none_or(|kind| problem_of(head).is_some_and(|problem| problem.kind == kind))
}
