//! Whose answers count. One person may have a sign-in and SVIDs, and must not pass for two.

use std::{collections::HashMap, iter::once};

use weave_a2a::Timestamp;
use weave_client::approvals::{Hindrance, Vote};
use weave_guard::observe::Decision;
use weave_id::{SpiffeId, User};

use super::{Terms, request::only_named};

/// How far an issuer's clock may be ahead of ours.
const CLOCK_SKEW_SECONDS: i64 = 60;

/// The person who holds each of some SVIDs.
pub(crate) type SvidHolders = HashMap<SpiffeId, User>;

/// Someone who would answer a request.
#[derive(Clone, Copy)]
pub(crate) struct Voter<'a> {
    pub(crate) caller: &'a SpiffeId,
    /// If there is one, the caller is only their gateway.
    pub(crate) user: Option<&'a User>,
    pub(crate) holders: &'a SvidHolders,
}

/// What is known of who someone is. At least one of the two is.
#[derive(Clone, Copy)]
struct Party<'a> {
    svid: Option<&'a SpiffeId>,
    person: Option<&'a User>,
}

impl<'a> Voter<'a> {
    /// Why they are no approver of the request, whatever policy says.
    pub(crate) fn objection(self, terms: &Terms) -> Option<&'static str> {
        let svids = once(&terms.caller)
            .chain(&terms.behalf.chain)
            .chain(&terms.sender)
            .map(|svid| self.holder_of(svid));
        let mut requesters = svids.chain(terms.behalf.user.as_ref().map(Party::signed_in));
        if requesters.any(|requester| self.party().may_be(requester)) {
            return Some("the requester and those in its chain cannot decide");
        }
        let fits = terms.approvers.iter().any(|approver| approver.matches(self.caller, self.user));
        (!fits).then_some("the caller fits none of the approver patterns")
    }

    /// Why an approver cannot give that answer now, after the `earlier` approvals.
    pub(crate) fn hindrance(self, terms: &Terms, earlier: &[Vote], decision: Decision) -> Option<Hindrance> {
        let hindrance = |reason: &str, message| Some(Hindrance { reason: reason.into(), message });
        let party = self.party();
        // A refusal adds nothing to the count, so whoever has approved can still change their mind.
        let counted = if decision == Decision::Approved { earlier } else { &[] };
        if counted.iter().any(|vote| party.is(self.giver_of(vote))) {
            return hindrance("already_approved", "you have approved already; someone else must too".into());
        }
        if let Some(seconds) = terms.signed_in_within_seconds.filter(|age| !self.signed_in_within(*age)) {
            let advice = match self.user.map(User::auth_time) {
                Some(Some(_)) => "sign in again",
                Some(None) => "sign in again, with an issuer whose access tokens have `auth_time`",
                None => "an SVID is none, so sign in at a gateway",
            };
            let message = format!("this request needs a sign-in of the last {seconds} seconds; {advice}");
            return hindrance("stale_sign_in", message);
        }
        let unlinked = counted.iter().find_map(|vote| match (self.user, &vote.user) {
            (Some(_), None) => self.giver_of(vote).unlinked_svid(),
            (None, Some(_)) => party.unlinked_svid(),
            _ => None,
        })?;
        let message = format!(
            "{unlinked} and a person who signed in may be the same, so their approvals cannot count together; \
             name the SVID's holder under `people.svids` in the agent's config"
        );
        hindrance("unlinked_svid", message)
    }

    pub(crate) fn vote(self, decision: Decision, feedback: Option<String>) -> Vote {
        Vote {
            caller: self.caller.clone(),
            user: self.user.map(only_named),
            holder: self.party().person.filter(|_| self.user.is_none()).map(only_named),
            decision,
            feedback,
            at: Timestamp::now(),
        }
    }

    fn signed_in_within(self, seconds: u64) -> bool {
        let now = Timestamp::now().unix_millis() / 1000;
        let ages = -CLOCK_SKEW_SECONDS..=seconds.try_into().unwrap_or(i64::MAX);
        self.user.and_then(User::auth_time).is_some_and(|time| ages.contains(&now.saturating_sub(time)))
    }

    fn party(self) -> Party<'a> {
        self.user.map_or_else(|| self.holder_of(self.caller), Party::signed_in)
    }

    fn holder_of(self, svid: &'a SpiffeId) -> Party<'a> {
        Party { svid: Some(svid), person: self.holders.get(svid) }
    }

    /// An SVID may have changed hands since, or have been linked only since.
    fn giver_of(self, vote: &'a Vote) -> Party<'a> {
        match (&vote.user, &vote.holder) {
            (Some(user), _) => Party::signed_in(user),
            (None, Some(holder)) => Party { svid: Some(&vote.caller), person: Some(holder) },
            (None, None) => self.holder_of(&vote.caller),
        }
    }
}

impl<'a> Party<'a> {
    fn signed_in(user: &'a User) -> Self {
        Self { svid: None, person: Some(user) }
    }

    fn unlinked_svid(self) -> Option<&'a SpiffeId> {
        self.svid.filter(|_| self.person.is_none())
    }

    fn is(self, other: Party<'_>) -> bool {
        self.svid.zip(other.svid).is_some_and(|(one, other)| one == other)
            || self.person.zip(other.person).is_some_and(|(one, other)| one.id() == other.id())
    }

    /// A name proves nothing, so this may only be used to refuse.
    fn may_be(self, other: Party<'_>) -> bool {
        let mut pairs = self.svid.zip(other.person).into_iter().chain(other.svid.zip(self.person));
        self.is(other) || pairs.any(|(svid, person)| is_named_after(svid, person))
    }
}

fn is_named_after(svid: &SpiffeId, person: &User) -> bool {
    let name = svid.as_str().rsplit('/').next().unwrap_or_default();
    let mailbox = person.email().and_then(|email| Some(email.rsplit_once('@')?.0));
    once(person.subject()).chain(mailbox).any(|known| known.eq_ignore_ascii_case(name))
}
