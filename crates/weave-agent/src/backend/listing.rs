//! `ListTasks`. Its pages, tokens and total are those of the tasks that the caller may see now.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;
use weave_a2a::{Error, ErrorKind, ListTasks, TaskPage};
use weave_guard::{LiveDecision, Owner, Subject, is_denial};
use weave_tasks::{Engine, log::Head};

use super::{TaskBackend, TaskExecutor};
use crate::admission::StoredAdmission;

const OPERATION: &str = "ListTasks";
/// What the policy's input holds of a task, beside its capability.
const PARTICULARS: [&str; 4] = ["input.user", "input.arguments", "input.chain", "input.chain_attested_by"];
const HEADS_PER_READ: usize = 250;

// The work of one request.
const MAX_HEADS: usize = 10_000;
const MAX_DECISIONS: usize = 1_000;
const MAX_TIME: Duration = Duration::from_secs(5);
/// If so many are visible and policy hides no capability that the caller can use, the store's total is taken.
const SAMPLE: usize = 1_000;

/// What one caller may see.
struct Filter<'a> {
    backend: &'a TaskBackend,
    owner: &'a Owner,
    /// `None` for a capability whose tasks must be decided one by one.
    by_capability: HashMap<String, Option<bool>>,
    decisions: usize,
}

/// What a walk down the caller's tasks has found.
#[derive(Default)]
struct Found {
    /// The first visible ones, as many as a page needs.
    heads: Vec<Head>,
    visible: usize,
    /// The last task looked at, if the work ran out before the tasks did.
    stopped_at: Option<Head>,
}

impl TaskBackend {
    /// The first page counts the tasks, and each token carries that total on.
    pub(super) async fn list_tasks(&self, owner: &Owner, mut list: ListTasks) -> Result<TaskPage, Error> {
        let listing = format!("{OPERATION} {} {owner}", self.tasks.policy.identity().id());
        let carried =
            list.page_token.rsplit_once('.').and_then(|(place, total)| Some((place, total.parse().ok()?)));
        let (place, total) = carried.unzip();
        list.page_token = self.bookmarks.resolve(&listing, place.unwrap_or(&list.page_token)).await?;

        let mut filter = Filter { backend: self, owner, by_capability: HashMap::new(), decisions: 0 };
        let wanted = Engine::<TaskExecutor>::heads_for_page(&list);
        let Found { heads, visible, stopped_at } = filter.walk(list.clone(), wanted, total.is_none()).await?;
        let total: usize = total.unwrap_or_default();
        let stopped_at = stopped_at.filter(|_| heads.len() < wanted);

        let mut page = self.engine.page(&list, heads).await?;
        page.total_size = total.max(visible).try_into().unwrap_or(i32::MAX);
        if let Some(head) = stopped_at.filter(|_| page.next_page_token.is_empty()) {
            page.next_page_token = self.bookmarks.save(&listing, &head.page_token()).await?;
        }
        if !page.next_page_token.is_empty() {
            page.next_page_token = format!("{}.{}", page.next_page_token, page.total_size);
        }
        Ok(page)
    }
}

impl Filter<'_> {
    /// Finds `wanted` visible tasks, and goes on to count the rest if `counts`.
    async fn walk(&mut self, mut list: ListTasks, wanted: usize, counts: bool) -> Result<Found, Error> {
        let (began, mut found, mut seen) = (Instant::now(), Found::default(), 0);
        loop {
            let batch = self.backend.engine.heads(self.owner.as_str(), &list, HEADS_PER_READ).await?;
            let is_last = batch.heads().len() < HEADS_PER_READ;
            for head in batch.heads() {
                let is_for_page = found.heads.len() < wanted;
                if !is_for_page && !counts {
                    return Ok(found);
                }
                let is_visible = self.is_visible(head, is_for_page).await?;
                found.visible += usize::from(is_visible);
                seen += 1;
                if seen == SAMPLE && found.visible == seen && self.policy_hides_nothing().await {
                    return Ok(Found { visible: batch.total().try_into().unwrap_or(usize::MAX), ..found });
                }
                if is_visible && is_for_page {
                    found.heads.push(head.clone());
                } else if seen >= MAX_HEADS || self.decisions >= MAX_DECISIONS || began.elapsed() >= MAX_TIME
                {
                    return Ok(Found { stopped_at: Some(head.clone()), ..found });
                }
                list.page_token = head.page_token();
            }
            if is_last {
                return Ok(found);
            }
        }
    }

    /// A task that is shown has an audited decision of its own. One that is only counted needs none.
    async fn is_visible(&mut self, head: &Head, is_for_page: bool) -> Result<bool, Error> {
        match self.sees_all_of(head.action()).await {
            Some(is_visible) if !is_visible || !is_for_page => return Ok(is_visible),
            _ => self.decisions += 1,
        }
        let origin = match self.backend.engine.origin(self.owner.as_str(), head.id()).await {
            Err(error) if error.kind() == ErrorKind::TaskNotFound => return Ok(false),
            origin => origin?,
        };
        let live = self.decision(&self.backend.tasks.subject_of(&origin, &StoredAdmission::of(&origin)?));
        if !is_for_page && let Some(is_visible) = live.would_allow(&[]).await {
            return Ok(is_visible);
        }
        match live.about(head.id()).check_for_listing().await {
            Err(refusal) if is_denial(&refusal) => Ok(false),
            decision => decision.map(|_| true),
        }
    }

    /// Whether all of a capability's tasks are visible or none is. `None` if it depends on the task.
    async fn sees_all_of(&mut self, capability: &str) -> Option<bool> {
        if let Some(known) = self.by_capability.get(capability) {
            return *known;
        }
        let policy = &self.backend.tasks.policy;
        let answer = if !policy.admits(self.owner.caller(), OPERATION, capability) {
            Some(false)
        } else {
            let subject = Subject {
                action: capability.into(),
                arguments: Default::default(),
                behalf: Default::default(),
            };
            // A suspension hides the tasks whose chain holds that agent.
            let is_anyone_suspended = policy.roster().has_suspensions();
            // Unless the person is only named, all of the owner's tasks have the same one, or none.
            let is_user_known = self.owner.user() == self.owner.stated_user();
            let answer = self.decision(&subject).would_allow(&PARTICULARS[is_user_known.into()..]).await;
            answer.filter(|is_visible| !is_visible || !is_anyone_suspended)
        };
        self.by_capability.insert(capability.to_owned(), answer);
        answer
    }

    async fn policy_hides_nothing(&mut self) -> bool {
        let (backend, caller) = (self.backend, self.owner.caller());
        let usable: Vec<_> =
            backend.tasks.policy.skills().iter().filter(|rule| rule.admits(caller)).collect();
        for rule in usable {
            self.sees_all_of(&rule.name).await;
        }
        self.by_capability.values().all(|answer| *answer == Some(true))
    }

    fn decision(&self, subject: &Subject) -> LiveDecision {
        let decision = self.backend.tasks.policy.decision(self.owner.caller(), OPERATION, Some(subject));
        decision.for_user(self.owner.stated_user())
    }
}
