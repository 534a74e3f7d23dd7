//! `ListTasks` for one owner. The peer's pages, tokens and total cover every owner's tasks, so none is passed on.

use serde::{Deserialize, Serialize};
use weave_a2a::{Error, ListTasks, Request, Response, TaskId, TaskPage, Timestamp};
use weave_client::children::OwnedChildren;

use super::Egress;

const DEFAULT_PAGE_SIZE: i32 = 50;
const PEER_PAGE_SIZE: usize = 100;
/// The work of one request.
const MAX_PEER_PAGES: usize = 20;
/// A page of large tasks ends early, so that it stays within what a client will read.
const PAGE_BYTES: usize = 8 << 20;

/// Where the next page starts.
#[derive(Default, Serialize, Deserialize)]
struct Place {
    peer_token: String,
    /// The status time of the last task shown. Later ones are behind us.
    time: Option<Timestamp>,
    /// The last tasks shown, which that page of the peer's may hold again.
    shown: Vec<TaskId>,
    /// As the first page counted it.
    total: Option<i32>,
}

impl Egress {
    pub(super) async fn list<F>(
        &self,
        owned: &OwnedChildren,
        list: ListTasks,
        ask: impl Fn(Request) -> F,
    ) -> Result<TaskPage, Error>
    where
        F: Future<Output = Result<Response, Error>>,
    {
        Request::ListTasks(list.clone()).validate()?;
        let bookmarks = &self.bookmarks;
        let listing = format!("egress {} {}", self.outbound.id(), owned.name(owned.owner()));
        let mut place = match &*list.page_token {
            "" => Place::default(),
            token => bookmarks.load(&listing, token).await?,
        };
        let mut page = TaskPage::default();
        page.page_size = list.page_size.unwrap_or(DEFAULT_PAGE_SIZE);
        let (mut query, mut count, mut bytes, mut is_full) = (list, 0, 0, false);
        query.page_size = Some(PEER_PAGE_SIZE as i32);
        query.page_token.clone_from(&place.peer_token);

        for _ in 0..MAX_PEER_PAGES {
            let Response::Tasks(theirs) = ask(Request::ListTasks(query.clone())).await? else {
                return Err(Error::internal("a listing was answered with something else"));
            };
            for task in theirs.tasks {
                let is_later = place.time.zip(task.status.timestamp).is_some_and(|(last, time)| time > last);
                if (count == 0 && is_later) || place.shown.contains(&task.id) || !owned.has(&task.id).await? {
                    continue;
                }
                count += 1;
                bytes += serde_json::to_vec(&task).map_err(Error::internal)?.len();
                is_full |= count > page.page_size || (count > 1 && bytes > PAGE_BYTES);
                if !is_full {
                    place.time = task.status.timestamp;
                    place.shown.push(task.id.clone());
                    page.tasks.push(task);
                }
            }
            query.page_token = theirs.next_page_token;
            if !is_full {
                place.peer_token.clone_from(&query.page_token);
            }
            if query.page_token.is_empty() || (is_full && place.total.is_some()) {
                break;
            }
        }

        page.total_size = place.total.unwrap_or_default().max(count);
        if is_full || !place.peer_token.is_empty() {
            place.total = Some(page.total_size);
            place.shown.drain(..place.shown.len().saturating_sub(PEER_PAGE_SIZE));
            page.next_page_token = bookmarks.save(&listing, &place).await?;
        }
        Ok(page)
    }
}
