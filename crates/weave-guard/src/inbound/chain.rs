//! The guard's check of on whose behalf a send is made. No mode skips it.

use weave_a2a::{Error, GetTask, Request};
use weave_id::{SpiffeId, User};

use super::{Inbound, target::ShownChain};
use crate::chain::{self, CHAIN_EXTENSION, ChainRefusal, Delegation, EXPIRED};

impl Inbound<'_> {
    /// Takes the chain out of a send, or out of an operation's target, and verifies it.
    pub(super) async fn verify_chain(&mut self) -> Result<(), Error> {
        if let Some(shown) = self.target.shown_chain.take() {
            return Box::pin(self.verify_own_person(*shown)).await;
        }
        let (Request::SendMessage(send) | Request::SendStreamingMessage(send)) = &mut self.request else {
            return Ok(());
        };
        let (carried, is_alone) =
            (send.metadata.remove(CHAIN_EXTENSION), chain::is_about_renewal(&send.message));
        let digest =
            || self.call.idempotency_key.as_deref().map(|key| chain::request_digest(send, Some(key)));
        let policy = &self.guard.policy;
        let is_gateway = |id: &SpiffeId| policy.roster().is_gateway(id);
        let taken = match chain::verify(policy.identity(), is_gateway, &self.call.caller, carried, digest) {
            Ok(brought) => {
                self.split_key_by(brought.behalf.chain.first());
                match self.target.delegation.take() {
                    None => self.begin_under(brought),
                    Some(known) => self.continue_under(known, brought, is_alone),
                }
            }
            Err(ChainRefusal::Invalid(problem)) => return Err(self.refuse_chain(&problem).await),
            Err(ChainRefusal::Expired { claimed_origin }) => {
                return Box::pin(self.repeat_under(claimed_origin)).await;
            }
        };
        match taken {
            Ok(()) => Ok(()),
            Err(problem) => Err(self.refuse_chain(problem).await),
        }
    }

    /// No other gateway's word counts here, not even a listed one's.
    async fn verify_own_person(&mut self, ShownChain { links, request }: ShownChain) -> Result<(), Error> {
        let (identity, caller) = (self.guard.policy.identity(), &self.call.caller);
        let taken = match chain::verify(identity, |_| true, caller, Some(links), || Some(request)) {
            Ok(brought) if brought.behalf.user.is_none() => Err("it is for no person"),
            Ok(brought) if brought.behalf.chain.first() != Some(identity.id()) => {
                Err("its person has signed in at another gateway")
            }
            Ok(brought) => self.act_under(brought),
            Err(ChainRefusal::Invalid(problem)) => return Err(self.refuse_chain(&problem).await),
            Err(ChainRefusal::Expired { .. }) => return Err(self.refuse_expired_chain().await),
        };
        match taken {
            Ok(()) => Ok(()),
            Err(problem) => Err(self.refuse_chain(problem).await),
        }
    }

    fn begin_under(&mut self, brought: Delegation) -> Result<(), &'static str> {
        let is_for_owner = brought.behalf.user.as_ref().map(User::id) == self.owner.user().map(User::id);
        let taken = self.act_under(brought);
        if is_for_owner { taken } else { Err("it is not for the person in the Weave-User header") }
    }

    fn act_under(&mut self, brought: Delegation) -> Result<(), &'static str> {
        let subject = self.target.subject.as_mut().ok_or("the message is for no capability")?;
        subject.behalf = brought.behalf.clone();
        if !brought.rights.allows(&subject.action) {
            return Err("it does not allow this capability");
        }
        if brought.rights.deadline.is_some_and(|deadline| deadline.remaining().is_zero()) {
            return Err("its deadline has passed");
        }
        self.delegation = brought;
        Ok(())
    }

    /// `known` is what the message's task began with. `is_alone` says that it brings nothing but a renewal.
    fn continue_under(
        &mut self,
        known: Delegation,
        brought: Delegation,
        is_alone: bool,
    ) -> Result<(), &'static str> {
        if brought.behalf.has_same_path_as(&known.behalf) {
            if brought.behalf.attested_by != known.behalf.attested_by && brought.behalf.attested_by.is_some()
            {
                return Err("it attests an origin that signed for the task");
            }
            // A person may have left a group since the task began.
            if let Some(subject) = &mut self.target.subject {
                subject.behalf.user.clone_from(&brought.behalf.user);
            }
            self.renewal = Some(Delegation { rights: brought.rights.within(&known.rights), ..brought });
        // The caller may speak to its own task as itself, but that renews nothing.
        } else if brought.behalf.origin().is_some() || is_alone {
            return Err("it is not the chain that the task began with");
        }
        self.delegation = known;
        Ok(())
    }

    /// A send that is repeated after a broken connection may be older than its links. It starts nothing.
    async fn repeat_under(&mut self, claimed_origin: Option<SpiffeId>) -> Result<(), Error> {
        self.split_key_by(claimed_origin.as_ref());
        // A follow-up's key leads to its task too, which may be another origin's than the key's.
        let first_use = self.delegation_of_key().await?;
        let Some(delegation) =
            first_use.filter(|stored| stored.behalf.chain.first() == claimed_origin.as_ref())
        else {
            return Err(self.refuse_expired_chain().await);
        };
        if let (Some(subject), None) = (&mut self.target.subject, &self.target.delegation) {
            subject.behalf = delegation.behalf.clone();
        }
        (self.delegation, self.is_only_repeat) = (delegation, true);
        Ok(())
    }

    fn split_key_by(&mut self, origin: Option<&SpiffeId>) {
        self.call.idempotency_key = self.sent_key().map(|key| chain::key_of_origin(key, origin));
    }

    async fn delegation_of_key(&self) -> Result<Option<Delegation>, Error> {
        let (backend, Some(key)) = (&self.guard.backend, &self.call.idempotency_key) else { return Ok(None) };
        let Some(task) = backend.task_of_key(&self.owner, key).await? else { return Ok(None) };
        Ok(backend.target(&self.owner, &Request::GetTask(GetTask::from(task))).await?.delegation)
    }

    async fn refuse_expired_chain(&self) -> Error {
        self.refuse_chain("it has expired").await.with_metadata(EXPIRED.0, EXPIRED.1)
    }

    async fn refuse_chain(&self, problem: &str) -> Error {
        Box::pin(self.refuse(&format!("the delegation chain is refused: {problem}"))).await
    }
}
