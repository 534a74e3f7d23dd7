//! The registered agents in memory, by ID, capability, tag and health.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap},
    ops::Bound::{Excluded, Included, Unbounded},
    sync::Arc,
};

use weave_a2a::Timestamp;
use weave_id::SpiffeId;

use super::{
    filter::{Filter, Glob},
    presence::{Judge, Presence},
    profile::Profile,
    wire::{Instance, Liveness},
};

/// How many terms or IDs a filter's patterns may span. Past it, the index is no better than a walk.
const MAX_SPAN: usize = 1024;

type Key = Arc<str>;
type Run<'a> = Box<dyn Iterator<Item = &'a Key> + 'a>;

pub(super) struct Index {
    pub(super) judge: Judge,
    agents: BTreeMap<Key, Arc<Entry>>,
    handles: HashMap<String, Key>,
    capabilities: Postings,
    tags: Postings,
    health: Postings,
    /// The versions at which agents left, so that a reading from before does not bring one back.
    departed: HashMap<SpiffeId, i64>,
}

/// An agent with at least one instance.
pub(super) struct Entry {
    pub(super) presence: Presence,
    pub(super) profile: Arc<Profile>,
    pub(super) health: Liveness,
    /// For each seat; `None` if it has expired.
    verdicts: Vec<Option<Liveness>>,
}

/// The agents that have each term.
#[derive(Default)]
struct Postings(BTreeMap<Box<str>, BTreeSet<Key>>);

impl Entry {
    pub(super) fn instances(&self) -> Vec<Instance> {
        let seats = self.presence.seats.iter().zip(&self.verdicts);
        seats
            .filter_map(|(seat, health)| Some(Instance { health: (*health)?, ..seat.instance.clone() }))
            .collect()
    }

    /// Whether they differ in no more than the times of their heartbeats.
    fn is_listed_like(&self, other: &Self) -> bool {
        let registrations = |entry: &Self| -> Vec<_> {
            entry.presence.seats.iter().map(|seat| seat.instance.registered_at).collect()
        };
        Arc::ptr_eq(&self.profile, &other.profile)
            && self.verdicts == other.verdicts
            && registrations(self) == registrations(other)
    }
}

impl Index {
    pub(super) fn new(judge: Judge) -> Self {
        let (capabilities, tags, health) = Default::default();
        let (agents, handles, departed) = Default::default();
        Self { judge, agents, handles, capabilities, tags, health, departed }
    }

    pub(super) fn len(&self) -> usize {
        self.agents.len()
    }

    pub(super) fn get(&self, id: &SpiffeId) -> Option<&Arc<Entry>> {
        self.agents.get(id.as_str())
    }

    pub(super) fn id_behind(&self, handle: &str) -> Option<&str> {
        self.handles.get(handle).map(|key| &**key)
    }

    pub(super) fn knows(&self, id: &SpiffeId, version: i64) -> bool {
        let known =
            self.get(id).map(|entry| entry.presence.version).or_else(|| self.departed.get(id).copied());
        known.is_some_and(|known| known >= version)
    }

    /// When the last heartbeat of any agent came.
    pub(super) fn last_heard(&self) -> Option<Timestamp> {
        self.agents.values().flat_map(|entry| &entry.presence.seats).map(|seat| seat.instance.seen_at).max()
    }

    /// Takes in `presence`, unless a later one is known. With no profile the agent is not listed. Returns whether
    /// its listing has changed.
    pub(super) fn apply(&mut self, presence: Presence, profile: Option<Arc<Profile>>) -> bool {
        !self.knows(&presence.id, presence.version) && self.put(presence, profile, Timestamp::now())
    }

    /// Judges every instance anew. Returns whether any listing has changed.
    pub(super) fn refresh(&mut self) -> bool {
        let now = Timestamp::now();
        self.departed
            .retain(|_, version| now < Timestamp::from_unix_millis(*version).after(self.judge.lifetime));
        let is_outdated = |entry: &&Arc<Entry>| {
            let verdicts = entry.presence.seats.iter().map(|seat| self.judge.health(seat, now));
            verdicts.ne(entry.verdicts.iter().copied())
        };
        let outdated: Vec<_> = self.agents.values().filter(is_outdated).cloned().collect();
        for entry in &outdated {
            self.put(entry.presence.clone(), Some(entry.profile.clone()), now);
        }
        !outdated.is_empty()
    }

    /// The next `limit` agents after `after` that may pass `filter`, found through its narrowest kind.
    pub(super) fn candidates(&self, filter: &Filter, after: &str, limit: usize) -> Vec<Arc<Entry>> {
        let by_health = filter.health.iter().filter_map(|health| self.health.0.get(health.as_str()));
        let by_health = (!filter.health.is_empty()).then(|| by_health.collect());
        let kinds =
            [self.capabilities.matching(&filter.capabilities), self.tags.matching(&filter.tags), by_health];
        let size = |sets: &Vec<&BTreeSet<Key>>| sets.iter().map(|set| set.len()).sum::<usize>();
        let narrowest = kinds.into_iter().flatten().min_by_key(size);

        let by_id = || filter.agents.iter().map(|glob| self.spanned(glob, after));
        let ids_are_narrower = |than: usize| {
            let than = than.min(MAX_SPAN);
            by_id().flatten().take(than).count() < than
        };
        let runs: Vec<Run<'_>> = match narrowest {
            Some(sets) if filter.agents.is_empty() || !ids_are_narrower(size(&sets)) => {
                let rest = (Excluded(after), Unbounded);
                sets.into_iter().map(|set| Box::new(set.range::<str, _>(rest)) as Run<'_>).collect()
            }
            None if filter.agents.is_empty() => {
                vec![Box::new(self.agents.range::<str, _>((Excluded(after), Unbounded)).map(|(key, _)| key))]
            }
            _ => by_id().collect(),
        };
        merged(runs, limit).into_iter().filter_map(|key| self.agents.get(key).cloned()).collect()
    }

    fn spanned<'a>(&'a self, glob: &'a Glob, after: &str) -> Run<'a> {
        let start =
            if after < glob.prefix.as_str() { Included(glob.prefix.as_str()) } else { Excluded(after) };
        let keys = self.agents.range::<str, _>((start, Unbounded)).map(|(key, _)| key);
        Box::new(keys.take_while(move |key| glob.spans(key)))
    }

    fn put(&mut self, presence: Presence, profile: Option<Arc<Profile>>, now: Timestamp) -> bool {
        let (key, before) = match self.agents.remove_entry(presence.id.as_str()) {
            Some((key, before)) => (key, Some(before)),
            None => (presence.id.as_str().into(), None),
        };
        let verdicts: Vec<_> = presence.seats.iter().map(|seat| self.judge.health(seat, now)).collect();
        let after = match (profile, verdicts.iter().flatten().min().copied()) {
            (Some(profile), Some(health)) => {
                self.departed.remove(&presence.id);
                Some(Arc::new(Entry { presence, profile, health, verdicts }))
            }
            _ => {
                self.departed.insert(presence.id, presence.version);
                None
            }
        };
        let both = before.as_ref().zip(after.as_ref());
        let keeps_profile = both.is_some_and(|(before, after)| Arc::ptr_eq(&before.profile, &after.profile));
        let is_changed =
            both.map_or(before.is_some() || after.is_some(), |(old, new)| !old.is_listed_like(new));
        if let Some(before) = before {
            self.handles.remove(&before.presence.handle);
            self.health.remove([before.health.as_str()], &key);
            if !keeps_profile {
                self.capabilities.remove(before.profile.names(), &key);
                self.tags.remove(before.profile.tags(), &key);
            }
        }
        if let Some(after) = after {
            self.handles.insert(after.presence.handle.clone(), key.clone());
            self.health.add([after.health.as_str()], &key);
            if !keeps_profile {
                self.capabilities.add(after.profile.names(), &key);
                self.tags.add(after.profile.tags(), &key);
            }
            self.agents.insert(key, after);
        }
        is_changed
    }
}

impl Postings {
    fn add<'a>(&mut self, terms: impl IntoIterator<Item = &'a str>, key: &Key) {
        for term in terms {
            self.0.entry(term.into()).or_default().insert(key.clone());
        }
    }

    fn remove<'a>(&mut self, terms: impl IntoIterator<Item = &'a str>, key: &Key) {
        for term in terms {
            if self.0.get_mut(term).is_some_and(|agents| agents.remove(key) && agents.is_empty()) {
                self.0.remove(term);
            }
        }
    }

    /// `None` if `globs` do not narrow the search.
    fn matching(&self, globs: &[Glob]) -> Option<Vec<&BTreeSet<Key>>> {
        let (mut sets, mut room) = (Vec::new(), MAX_SPAN);
        for glob in globs {
            let terms = self.0.range::<str, _>((Included(glob.prefix.as_str()), Unbounded));
            for (term, agents) in terms.take_while(|(term, _)| glob.spans(term)) {
                room = room.checked_sub(1)?;
                sets.extend(glob.matches(term).then_some(agents));
            }
        }
        (!globs.is_empty()).then_some(sets)
    }
}

/// The first `limit` distinct keys of runs that are each in order.
fn merged<'a>(mut runs: Vec<Run<'a>>, limit: usize) -> Vec<&'a Key> {
    let firsts = runs.iter_mut().enumerate().filter_map(|(place, run)| Some(Reverse((run.next()?, place))));
    let (mut heads, mut keys): (BinaryHeap<_>, Vec<&Key>) = (firsts.collect(), Vec::new());
    while keys.len() < limit
        && let Some(Reverse((key, place))) = heads.pop()
    {
        if keys.last() != Some(&key) {
            keys.push(key);
        }
        heads.extend(runs[place].next().map(|next| Reverse((next, place))));
    }
    keys
}
