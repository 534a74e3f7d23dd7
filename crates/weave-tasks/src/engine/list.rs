use weave_a2a::{Error, ErrorKind, ListTasks, Request, TaskId, TaskPage, TaskState, Timestamp};

use super::Engine;
use crate::{
    Executor,
    log::{Head, Listing, Query, entry::json_size},
    tasks::Wanted,
};

const DEFAULT_PAGE_SIZE: i32 = 50;
/// A page of large tasks ends early, so that it stays within what a client will read.
const PAGE_BYTES: usize = 8 << 20;

impl<E: Executor> Engine<E> {
    pub(super) async fn list(&self, owner: &str, request: ListTasks) -> Result<TaskPage, Error> {
        let listing = self.heads(owner, &request, Self::heads_for_page(&request)).await?;
        let mut page = self.page(&request, listing.heads).await?;
        page.total_size = listing.total.try_into().unwrap_or(i32::MAX);
        Ok(page)
    }

    /// How many heads a [`page`](Self::page) needs. One more than it holds shows whether another follows.
    pub fn heads_for_page(request: &ListTasks) -> usize {
        usize::try_from(request.page_size.unwrap_or(DEFAULT_PAGE_SIZE)).unwrap_or_default() + 1
    }

    /// Up to `limit` of the heads that `request` asks for, for whoever must leave some of them out of a listing.
    pub async fn heads(&self, owner: &str, request: &ListTasks, limit: usize) -> Result<Listing, Error> {
        Request::ListTasks(request.clone()).validate()?;
        let query = Query {
            context: request.context_id.clone(),
            state: Some(request.status).filter(|state| *state != TaskState::Unspecified),
            since: request.status_timestamp_after,
            below: read_token(&request.page_token)?,
            limit,
        };
        Ok(self.0.tasks.log.list(owner, &query).await?)
    }

    /// A page of the first of `heads`, with a token if any are left over, and with no total.
    pub async fn page(&self, request: &ListTasks, heads: Vec<Head>) -> Result<TaskPage, Error> {
        let mut page = TaskPage::default();
        page.page_size = request.page_size.unwrap_or(DEFAULT_PAGE_SIZE);
        let wanted = Wanted {
            history_length: request.history_length,
            has_artifacts: request.include_artifacts == Some(true),
        };
        let (mut bytes, mut last) = (0, None);
        for head in heads {
            if page.tasks.len() >= page.page_size as usize
                && let Some(token) = last
            {
                page.next_page_token = token;
                break;
            }
            let task = match self.0.tasks.task(&head, wanted).await {
                Err(error) if error.kind() == ErrorKind::TaskNotFound => None,
                task => Some(task?),
            };
            bytes += json_size(&task);
            if let Some(token) = last.replace(head.page_token()).filter(|_| bytes > PAGE_BYTES) {
                page.next_page_token = token;
                break;
            }
            page.tasks.extend(task);
        }
        Ok(page)
    }
}

impl Head {
    /// The token of a page that starts after this task. It shows the task's ID and time.
    pub fn page_token(&self) -> String {
        format!("{}_{}", self.status_time.unix_millis(), self.id)
    }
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
