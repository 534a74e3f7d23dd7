//! When a call is answered with an MCP task.
//!
//! A call that has reached a peer needs nothing of us but its ID, which is the signed name of the peer's task. So it
//! outlasts a restart and a person's token. Any other call goes on as a [local task](super::local_tasks).

use std::time::Duration;

use tokio::{sync::watch, time::sleep};
use weave_agent::a2a::Timestamp;

use super::{Exchange, call::BRIEF_WAIT, local_tasks::LONGEST_LIFE, tasks::SIGNED_FOR};
use crate::mcp::fleet::{AT_WORK, Answer, Outcome, PeerTask, Target, Wait};

/// A call that ends sooner is answered directly, if its client lets us choose. It is a little longer than the
/// first wait for approval, so that we know by then whether the call is pending.
const QUICK: Duration = Duration::from_millis(1500);
const FIRST_WAIT: Duration = Duration::from_secs(1);
/// Each try is audited, so one in the background waits long.
const LATER_WAIT: Duration = Duration::from_secs(60 * 60);

impl Exchange {
    pub(super) async fn call_as_task(&self, target: Target, wait: Wait) -> Answer {
        let (tasks, scope, may_choose) =
            (&self.endpoint.local_tasks, &self.place.scope, self.client.is_stateless);
        let (call, is_peer, has_progress) =
            (target.name(), matches!(target, Target::Peer(_)), wait.progress.is_some());
        if let Some(task) = tasks.pending(scope, &call) {
            return Ok(self.created(&task.id, task.created, &task.why()));
        }
        tasks.make_room(scope)?;
        // A task shows no progress, so a client that wants some gets a task only for a call that is pending.
        let for_work = if may_choose { (!has_progress).then_some(QUICK) } else { Some(Duration::ZERO) };
        let wait = Wait { for_work, ..wait };
        let (reason, mut pending) = watch::channel(None);
        let (endpoint, requester, mut own_wait) =
            (self.endpoint.clone(), self.requester.clone(), wait.clone());
        let mut work = Box::pin(async move {
            own_wait.for_person = if is_peer { own_wait.for_person } else { FIRST_WAIT };
            loop {
                match endpoint.fleet.call(&requester, target.clone(), &own_wait).await {
                    Outcome::Unsent(why) => drop(reason.send_replace(Some(why))),
                    outcome => return outcome,
                }
                own_wait.for_person = LATER_WAIT;
            }
        });
        // A peer's call says by itself when it is time, unless the peer has not answered at all.
        let is_due = async {
            let brief_wait = sleep(if is_peer { BRIEF_WAIT + QUICK } else { BRIEF_WAIT });
            match for_work {
                Some(time) => sleep(time).await,
                None => drop(pending.wait_for(Option::is_some).await),
            }
            if is_peer || may_choose && pending.borrow().is_some() {
                brief_wait.await;
            }
        };
        let ended = tokio::select! { biased; outcome = &mut work => Some(outcome), () = is_due => None };
        let (requester, scope) = (self.requester.clone(), scope.clone());
        let task = match ended {
            Some(outcome) if may_choose => return self.conclude(outcome, &wait).await,
            Some(Outcome::Open(at, why)) => return self.peers_task(at, why).await,
            Some(Outcome::Question(at, _)) => return self.peers_task(at, AT_WORK.into()).await,
            Some(outcome) => tasks.start(requester, scope, call, pending, async { outcome }),
            None => tasks.start(requester, scope, call, pending, work),
        };
        Ok(self.created(&task.id, task.created, &task.why()))
    }

    /// A client that has asked for a task gets a tool's error as one too.
    pub(super) async fn refuse_call(&self, refusal: Answer) -> Answer {
        if self.client.is_stateless || !self.client.takes_tasks || refusal.is_err() {
            return refusal;
        }
        let (tasks, scope) = (&self.endpoint.local_tasks, self.place.scope.clone());
        tasks.make_room(&scope)?;
        let (refused, pending) = (async { Outcome::Over(refusal) }, watch::channel(None).1);
        let task = tasks.start(self.requester.clone(), scope, String::new(), pending, refused);
        Ok(self.created(&task.id, task.created, &task.why()))
    }

    pub(super) async fn peers_task(&self, at: PeerTask, why: String) -> Answer {
        let (signer, created) = (self.endpoint.fleet.peers.signer(&self.requester).await?, Timestamp::now());
        Ok(self.created(&signer.sign(SIGNED_FOR, LONGEST_LIFE, &(at, created.unix_millis())), created, &why))
    }
}
