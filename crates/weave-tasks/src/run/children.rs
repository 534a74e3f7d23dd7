//! The tasks that a run starts at other agents. The engine cancels those that it does not see to their end.

use std::sync::atomic::{AtomicBool, Ordering};

use weave_a2a::Timestamp;

use super::{Run, RunError};
use crate::{Child, Waits, log::Cancel, log::Head};

const MAX_CHILDREN: usize = 1024;

impl Run {
    /// Has `child` canceled if this task ends first. Call it before the send that starts the child, so that no
    /// crash falls in between. False if it was adopted before.
    pub async fn adopt(&self, child: &Child) -> Result<bool, RunError> {
        let is_new = AtomicBool::new(false);
        let adopt = |head: &Head| {
            if head.state.is_terminal() {
                return Err(RunError::Ended);
            }
            let is_known = head.children.iter().any(|known| known.is(child));
            is_new.store(!is_known, Ordering::Relaxed);
            match head.children.len() {
                _ if is_known => Ok(None),
                MAX_CHILDREN.. => Err(RunError::TooMany("open calls", MAX_CHILDREN)),
                _ => Ok(head.changing_children(|children| children.push(child.clone()))?),
            }
        };
        self.0.leased.write(adopt).await?;
        Ok(is_new.into_inner())
    }

    /// Saves the task ID of an adopted child. The answer that brings it may outlast the run and its lease.
    pub async fn name_child(&self, child: &Child) -> Result<(), RunError> {
        let name = |children: &mut Vec<Child>| match children.iter_mut().find(|known| known.is(child)) {
            Some(known) => {
                known.task = child.task.clone();
                known.cancel = known.cancel.map(|_| Cancel::due(Timestamp::now()));
            }
            // Its cancel has found nothing, and was given up.
            None => children.push(Child { cancel: Some(Cancel::due(Timestamp::now())), ..child.clone() }),
        };
        self.0.leased.write_even_if_lost(|head| Ok(head.changing_children(name)?)).await
    }

    /// Forgets a child that has ended, or that was never started.
    pub async fn disown(&self, child: &Child) -> Result<(), RunError> {
        self.change_children(|children| children.retain(|known| !known.is(child))).await
    }

    /// Has a child canceled now, while this task goes on.
    pub async fn abandon(&self, child: &Child) -> Result<(), RunError> {
        self.change_child(child, |known| _ = known.cancel.get_or_insert(Cancel::due(Timestamp::now()))).await
    }

    /// [Abandons](Self::abandon) a child in the background. It does nothing if the whole run is being dropped,
    /// since the task has then ended, or comes back to the child in a replay.
    pub fn abandon_soon(&self, child: Child) {
        if !self.0.is_over.load(Ordering::Relaxed) && tokio::runtime::Handle::try_current().is_ok() {
            let run = self.clone();
            self.shielded(async move { run.abandon(&child).await.ok() });
        }
    }

    /// What is stored of `child`, if it is [adopted](Self::adopt).
    pub async fn adopted(&self, child: &Child) -> Result<Option<Child>, RunError> {
        let head = self.0.leased.watch().current().await?;
        Ok(head.children.iter().find(|known| known.is(child)).cloned())
    }

    /// The adopted children that are not abandoned.
    pub async fn children(&self) -> Result<Vec<Child>, RunError> {
        let head = self.0.leased.watch().current().await?;
        Ok(head.children.iter().filter(|child| child.cancel.is_none()).cloned().collect())
    }

    /// What was last [saved](Self::save_waits) of a child's waits.
    pub async fn waits_of(&self, child: &Child) -> Result<Waits, RunError> {
        Ok(self.adopted(child).await?.and_then(|known| known.waits).unwrap_or_default())
    }

    /// While a child waits, this task's status [says so](crate::awaits_person).
    pub async fn save_waits(&self, child: &Child, waits: Waits) -> Result<(), RunError> {
        self.change_child(child, |known| known.waits = Some(waits).filter(|waits| *waits != Waits::default()))
            .await
    }

    async fn change_child(&self, child: &Child, change: impl Fn(&mut Child)) -> Result<(), RunError> {
        self.change_children(|children| children.iter_mut().filter(|known| known.is(child)).for_each(&change))
            .await
    }

    async fn change_children(&self, change: impl Fn(&mut Vec<Child>)) -> Result<(), RunError> {
        self.0.leased.write(|head| Ok(head.changing_children(&change)?)).await.map(drop)
    }
}
