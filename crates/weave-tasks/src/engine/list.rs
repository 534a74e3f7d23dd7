use std::sync::Arc;

use weave_a2a::{Error, ErrorKind, ListTasks, TaskId, TaskPage, TaskState, Timestamp};

use crate::{log::Query, tasks::Tasks};

const DEFAULT_PAGE_SIZE: i32 = 50;
/// A page of large tasks ends early, so that it stays within what a client will read.
const PAGE_BYTES: u64 = 8 << 20;

pub(super) async fn list(tasks: &Arc<Tasks>, owner: &str, request: ListTasks) -> Result<TaskPage, Error> {
    let page_size = request.page_size.unwrap_or(DEFAULT_PAGE_SIZE);
    let query = Query {
        context: request.context_id,
        state: Some(request.status).filter(|state| *state != TaskState::Unspecified),
        since: request.status_timestamp_after,
        below: read_token(&request.page_token)?,
        // One more than the page holds shows whether another page follows.
        limit: page_size as usize + 1,
    };
    let listing = tasks.log.list(owner, &query).await?;

    let mut page = TaskPage::default();
    page.page_size = page_size;
    page.total_size = listing.total.try_into().unwrap_or(i32::MAX);
    let (mut bytes, mut last) = (0, None);
    for head in listing.heads {
        bytes += head.bytes;
        if let Some(token) =
            last.take().filter(|_| page.tasks.len() >= page_size as usize || bytes > PAGE_BYTES)
        {
            page.next_page_token = token;
            break;
        }
        last = Some(format!("{}_{}", head.status_time.unix_millis(), head.id));
        let mut task = match tasks.task(head).await {
            Err(error) if error.kind() == ErrorKind::TaskNotFound => continue,
            task => task?.with_history_length(request.history_length),
        };
        if request.include_artifacts != Some(true) {
            task.artifacts.clear();
        }
        page.tasks.push(task);
    }
    Ok(page)
}

fn read_token(token: &str) -> Result<Option<(Timestamp, TaskId)>, Error> {
    if token.is_empty() {
        return Ok(None);
    }
    let position = token.split_once('_').and_then(|(millis, id)| {
        Some((Timestamp::from_unix_millis(millis.parse().ok()?), id.into()))
            .filter(|_| !id.contains(char::is_control))
    });
    position.map(Some).ok_or_else(|| Error::invalid_field("pageToken", "is not one that this agent gave out"))
}
