//! The guard's check of on whose behalf a send is made. No mode skips it.

use weave_a2a::{Call, Error, Request, SendMessage};
use weave_id::SpiffeId;
use weave_identity::VerifiedPeer;
use weave_tasks::Renewal;

use super::Guard;
use crate::{
    CHAIN_EXTENSION,
    delegation::{self, Delegation, Refusal},
    pass::Memo,
    vigil::Subject,
};

/// Marks the refusal that a fresh link would mend.
pub(crate) const EXPIRED: (&str, &str) = ("chain", "expired");

/// What a send's chain came to.
#[derive(Default)]
pub(super) struct Checked {
    pub(super) delegation: Delegation,
    pub(super) renewal: Option<Renewal>,
    /// Its links were not verified, so it may find a task but never start one.
    pub(super) is_only_repeat: bool,
}

impl Guard {
    /// Takes the chain out of `send` and verifies it. `known` is the delegation of the task that it continues.
    pub(super) async fn check_chain(
        &self,
        call: &mut Call<VerifiedPeer>,
        operation: &str,
        send: &mut SendMessage,
        subject: &mut Subject,
        known: Option<Delegation>,
    ) -> Result<Checked, Error> {
        let (caller, key) = (&call.caller, call.idempotency_key.as_deref());
        let carried = send.metadata.remove(CHAIN_EXTENSION);
        let request = || key.map(|key| delegation::request_digest(send, Some(key)));
        let refuse = async |subject: &Subject, problem: &str| {
            let reason = format!("the delegation chain is refused: {problem}");
            self.checkpoint.watch(caller.id(), operation, Some(subject)).refuse(&reason).await
        };
        let brought = match delegation::verify(&self.card.identity, caller, carried, request) {
            Ok(delegation) => delegation,
            Err(Refusal::Invalid(problem)) => return Err(refuse(subject, &problem).await),
            // A send that is repeated after a broken connection may be older than its links. It starts nothing.
            Err(Refusal::Expired { claimed_origin }) => {
                let key = key.map(|key| delegation::key_of_origin(key, claimed_origin.as_ref()));
                let first_use = self.delegation_of_key(caller, key.as_deref()).await?;
                // A follow-up's key leads to its task too, which may be another origin's than the key's.
                let Some(delegation) =
                    first_use.filter(|stored| stored.behalf.chain.first() == claimed_origin.as_ref())
                else {
                    return Err(refuse(subject, "it has expired").await.with_metadata(EXPIRED.0, EXPIRED.1));
                };
                if known.is_none() {
                    subject.behalf = delegation.behalf.clone();
                }
                call.idempotency_key = key;
                return Ok(Checked { delegation, renewal: None, is_only_repeat: true });
            }
        };

        let is_alone = delegation::is_about_renewal(&send.message);
        let scoped_key = key.map(|key| delegation::key_of_origin(key, brought.behalf.chain.first()));
        let (delegation, renewal) = match known {
            None => {
                subject.behalf = brought.behalf.clone();
                if !brought.rights.allows(&subject.action) {
                    return Err(refuse(subject, "it does not allow this capability").await);
                }
                if brought.rights.deadline.is_some_and(|deadline| deadline.remaining().is_zero()) {
                    return Err(refuse(subject, "its deadline has passed").await);
                }
                (brought, None)
            }
            Some(known) if brought.behalf.chain == known.behalf.chain => {
                if brought.behalf.attested_by != known.behalf.attested_by
                    && brought.behalf.attested_by.is_some()
                {
                    return Err(refuse(subject, "it attests an origin that signed for the task").await);
                }
                let renewed = Delegation { rights: brought.rights.within(&known.rights), ..brought };
                let renewal = Renewal::new(serde_json::json!(renewed), renewed.expires_at);
                (known, Some(if is_alone { renewal.alone() } else { renewal }))
            }
            // The caller may speak to its own task as itself, but that renews nothing.
            Some(known) if brought.behalf.chain.is_empty() && !is_alone => (known, None),
            Some(_) => return Err(refuse(subject, "it is not the chain that the task began with").await),
        };
        call.idempotency_key = scoped_key;
        Ok(Checked { delegation, renewal, is_only_repeat: false })
    }

    /// A cancel may name its task by the key of the send that started it. Keys are looked up under their owner.
    pub(super) async fn resolve_alias(&self, caller: &SpiffeId, request: &mut Request) -> Result<(), Error> {
        if let Request::CancelTask(cancel) = request
            && let Some(key) = delegation::key_of_alias(&cancel.id)
        {
            let task = self.engine.task_of_key(caller.as_str(), &key).await?;
            cancel.id = task.ok_or_else(Error::task_not_found)?;
        }
        Ok(())
    }

    async fn delegation_of_key(
        &self,
        caller: &VerifiedPeer,
        key: Option<&str>,
    ) -> Result<Option<Delegation>, Error> {
        let (owner, Some(key)) = (caller.id().as_str(), key) else { return Ok(None) };
        let Some(task) = self.engine.task_of_key(owner, key).await? else { return Ok(None) };
        Ok(Some(Memo::of(&self.engine.origin(owner, &task).await?)?.delegation))
    }
}
