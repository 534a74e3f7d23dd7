//! How many records of refusals each caller may cause.

use std::{
    collections::{HashMap, VecDeque},
    time::{Duration, Instant},
};

use weave_id::SpiffeId;

use super::{Count, Entry, Kind, Period};
use crate::{Direction, PolicyInput};

/// A caller earns one record in this time, and may save up a burst of them.
const INTERVAL: Duration = Duration::from_secs(1);
const BURST: u32 = 200;
const MAX_DEBT: u32 = 60;
/// A longer record counts as several.
const RECORD_BYTES: usize = 2 << 10;
const PERIOD: Duration = Duration::from_secs(5);
/// Any further callers share one account.
const MAX_ACCOUNTS: usize = 10_000;
/// For each account. A caller can make up the name of an action.
const MAX_KINDS: usize = 8;

#[derive(Default)]
pub(super) struct Quotas {
    accounts: HashMap<Owner, Account>,
    period: Period,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Owner {
    direction: Direction,
    caller: Option<SpiffeId>,
    /// An outage of policy is not the caller's doing, so it does not use up what denials may.
    is_for_outages: bool,
}

struct Account {
    /// When the whole burst will be there again.
    full_at: Instant,
    holds: VecDeque<HeldCall>,
    counts: HashMap<Kind, Count>,
}

struct HeldCall {
    operation: String,
    action: String,
    until: Instant,
}

impl Quotas {
    /// Takes one record from the caller's quota, or else counts the refusal and gives the wait for the next.
    pub(super) fn charge(&mut self, input: &PolicyInput, is_outage: bool, kind: Kind) -> Option<Duration> {
        let account = self.account(input, is_outage);
        let wait = account.wait();
        match wait {
            Some(_) => self.count(input, is_outage, kind),
            None => account.spend(1),
        }
        wait
    }

    pub(super) fn charge_for_size(&mut self, input: &PolicyInput, is_outage: bool, bytes: usize) {
        self.account(input, is_outage).spend((bytes / RECORD_BYTES) as u32);
    }

    pub(super) fn count(&mut self, input: &PolicyInput, is_outage: bool, mut kind: Kind) {
        let caller_id = self.owner(input, is_outage).caller;
        let counts = &mut self.account(input, is_outage).counts;
        if counts.len() >= MAX_KINDS && !counts.contains_key(&kind) {
            kind = Kind {
                caller_id,
                callee_id: None,
                operation: None,
                action: None,
                policy_revision: None,
                ..kind
            };
        }
        let count = Count::after(counts.get(&kind).copied());
        counts.insert(kind, count);
    }

    /// Charges the record of `allowed`, and holds back its like until that is paid for.
    pub(super) fn hold(&mut self, allowed: &PolicyInput) {
        let account = self.account(allowed, false);
        account.spend(1);
        account.holds.retain(|hold| !hold.is_on(allowed));
        account.holds.push_front(HeldCall {
            operation: allowed.operation().to_owned(),
            action: allowed.action().to_owned(),
            until: Instant::now() + account.wait().unwrap_or_default(),
        });
        account.holds.truncate(MAX_KINDS);
    }

    /// How long `input` is still held back.
    pub(super) fn hold_on(&self, input: &PolicyInput) -> Option<Duration> {
        let holds = &self.accounts.get(&self.owner(input, false))?.holds;
        holds.iter().find(|hold| hold.is_on(input))?.until.checked_duration_since(Instant::now())
    }

    pub(super) fn has_holds(&self) -> bool {
        let now = Instant::now();
        self.accounts.values().flat_map(|account| &account.holds).any(|hold| hold.until > now)
    }

    /// Also forgets the callers whose quota is whole again.
    pub(super) fn take(&mut self, is_early: bool) -> Vec<Entry> {
        let (mut entries, now) = (Vec::new(), Instant::now());
        if self.period.end_after(PERIOD) || is_early {
            self.accounts.retain(|_, account| {
                entries.extend(account.counts.drain().map(|(kind, count)| Entry { kind, count }));
                account.full_at > now
            });
        }
        entries
    }

    fn owner(&self, input: &PolicyInput, is_for_outages: bool) -> Owner {
        // One person's refusals must not use up what everyone at a gateway shares.
        let caller = input.user().map_or(input.caller(), weave_id::User::id);
        let owner = Owner { direction: input.direction(), caller: Some(caller.clone()), is_for_outages };
        let has_room = self.accounts.len() < MAX_ACCOUNTS || self.accounts.contains_key(&owner);
        if has_room { owner } else { Owner { caller: None, ..owner } }
    }

    fn account(&mut self, input: &PolicyInput, is_outage: bool) -> &mut Account {
        let new = || Account { full_at: Instant::now(), holds: VecDeque::new(), counts: HashMap::new() };
        self.accounts.entry(self.owner(input, is_outage)).or_insert_with(new)
    }
}

impl Account {
    /// The time until there is a record to spend, if there is none now.
    fn wait(&self) -> Option<Duration> {
        self.full_at.saturating_duration_since(Instant::now()).checked_sub(INTERVAL * (BURST - 1))
    }

    fn spend(&mut self, records: u32) {
        let now = Instant::now();
        self.full_at = (self.full_at.max(now) + INTERVAL * records).min(now + INTERVAL * (BURST + MAX_DEBT));
    }
}

impl HeldCall {
    fn is_on(&self, input: &PolicyInput) -> bool {
        self.operation == input.operation() && self.action == input.action()
    }
}
