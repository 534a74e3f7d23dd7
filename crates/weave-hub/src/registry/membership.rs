//! Registering, heartbeats and leaving. Each touches only the records of the ID in the caller's certificate.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::Value;
use weave_a2a::{Error, ErrorKind, Timestamp, WEAVE_EXTENSION};
use weave_agent::{Asker, CardError, verify_card};
use weave_id::SpiffeId;

use super::{
    Registry,
    presence::{Judge, Presence, Seat},
    profile::Profile,
    store::News,
    wire::{Heartbeat, Instance, Lease, Leave, Registration},
};
use crate::stored;

const MAX_INSTANCE_BYTES: usize = 64;
const MAX_HOST_BYTES: usize = 255;
/// One writer wins each round, so this lets as many instances write at once.
const MAX_ATTEMPTS: usize = 128;

/// A presence on its way from the store and back.
struct Draft {
    bytes: Option<Bytes>,
    presence: Presence,
    judge: Judge,
    now: Timestamp,
}

impl Registry {
    pub(super) async fn register(
        &self,
        asker: Asker<'_>,
        registration: Registration,
    ) -> Result<Lease, Error> {
        let (id, Registration { card, instance, address, health }) = (asker.id(), registration);
        self.0.registrations.spend(id)?;
        check_name(&instance)?;
        if address.host().len() > MAX_HOST_BYTES {
            return Err(Error::invalid_field(
                "address",
                format!("the host is longer than {MAX_HOST_BYTES} bytes"),
            ));
        }
        let profile = self.profile_of(asker, &card).await?;
        let _place = self.reserve_place(id)?;
        let mut profile_until = None;
        for _ in 0..MAX_ATTEMPTS {
            let mut draft = self.draft(id).await?;
            draft.presence.seats.retain(|seat| seat.instance.id != instance);
            draft.make_room(self.0.settings.max_instances)?;
            // Before the presence, so that whoever reads that finds the profile.
            let until = profile_until.unwrap_or_else(|| self.profile_expiry());
            if profile_until.replace(until).is_none() {
                self.0.store.put_profile(id, &profile, until).await?;
            }
            let (registered_at, seen_at) = (draft.now, draft.now);
            let instance =
                Instance { id: instance.clone(), address: address.clone(), health, registered_at, seen_at };
            draft.presence.seats.push(Seat { instance, profile: profile.digest.clone() });
            (draft.presence.profile, draft.presence.profile_until) = (profile.digest.clone(), until);
            if let Some(presence) = self.save(draft, true).await? {
                self.apply(presence, Some(Arc::new(profile.without_schemas())));
                return Ok(self.lease());
            }
        }
        Err(stored::contended().into())
    }

    /// `None` asks the instance to register again.
    pub(super) async fn heartbeat(
        &self,
        id: &SpiffeId,
        heartbeat: Heartbeat,
    ) -> Result<Option<Lease>, Error> {
        for _ in 0..MAX_ATTEMPTS {
            let mut draft = self.draft(id).await?;
            let Some(place) = draft.presence.seat_of(&heartbeat.instance) else { return Ok(None) };
            let seat = &mut draft.presence.seats[place];
            let is_news = seat.instance.health != heartbeat.health || draft.judge.is_silent(seat, draft.now);
            (seat.instance.health, seat.instance.seen_at) = (heartbeat.health, draft.now);
            if !draft.lists_a_running_card() || !self.keep_profile(&mut draft).await? {
                return Ok(None);
            }
            if let Some(presence) = self.save(draft, is_news).await? {
                self.adopt(presence).await?;
                return Ok(self.0.index.read().get(id).map(|_| self.lease()));
            }
        }
        Err(stored::contended().into())
    }

    pub(super) async fn leave(&self, id: &SpiffeId, leave: Leave) -> Result<(), Error> {
        for _ in 0..MAX_ATTEMPTS {
            let mut draft = self.draft(id).await?;
            let Some(place) = draft.presence.seat_of(&leave.instance) else { return Ok(()) };
            draft.presence.seats.remove(place);
            if let Some(presence) = self.save(draft, true).await? {
                return Ok(self.adopt(presence).await?);
            }
        }
        Err(stored::contended().into())
    }

    async fn profile_of(&self, asker: Asker<'_>, card: &Value) -> Result<Profile, Error> {
        const FOREIGN: &str = "an agent may register only a card of its own";
        let (json, limit) = (card.to_string(), self.0.settings.max_card_bytes);
        if json.len() > limit {
            return Err(Error::invalid_field("card", format!("is larger than {limit} bytes")));
        }
        let card = match verify_card(json.as_bytes(), &self.0.identity, asker.id()) {
            Ok(card) => card,
            Err(CardError::WrongSigner { .. }) => return Err(asker.refuse(FOREIGN).await),
            Err(problem) => return Err(Error::invalid_field("card", problem.to_string())),
        };
        let claimed = card.extension(WEAVE_EXTENSION).and_then(|ours| ours.params.get("spiffeId"));
        if claimed.is_some_and(|claimed| claimed != asker.id().as_str()) {
            return Err(asker.refuse(FOREIGN).await);
        }
        Profile::of(&card)
    }

    fn reserve_place(&self, id: &SpiffeId) -> Result<Option<Arc<()>>, Error> {
        let (index, limit) = (self.0.index.read(), self.0.settings.max_agents);
        if index.get(id).is_some() {
            return Ok(None);
        }
        let place = self.0.joining.clone();
        if index.len() + Arc::strong_count(&place) - 1 > limit {
            let full =
                Error::new(ErrorKind::RateLimited, format!("the hub is full: it lists {limit} agents"));
            return Err(full.with_retry_after(self.0.settings.heartbeat_interval));
        }
        Ok(Some(place))
    }

    async fn draft(&self, id: &SpiffeId) -> Result<Draft, Error> {
        let (bytes, presence) = self.0.store.presence(id).await?;
        let mut presence = presence.unwrap_or_else(|| Presence::new(id.clone()));
        let (judge, now) = (self.0.index.read().judge, Timestamp::now());
        presence.seats.retain(|seat| judge.health(seat, now).is_some());
        Ok(Draft { bytes, presence, judge, now })
    }

    /// `None` if another write came first.
    async fn save(&self, draft: Draft, is_news: bool) -> Result<Option<Presence>, Error> {
        let Draft { bytes, mut presence, judge, now } = draft;
        presence.version = now.unix_millis().max(presence.version + 1);
        if !self.0.store.swap_presence(bytes, &presence, now.after(judge.lifetime)).await? {
            return Ok(None);
        }
        let news = News { id: presence.id.clone(), version: presence.version };
        if is_news && let Err(error) = self.0.store.put_news(&news).await {
            tracing::debug!(%error, "other replicas learn of this change only at their next sweep");
        }
        Ok(Some(presence))
    }

    /// Makes the profile outlast the presence. It is large, so it is rewritten once a lifetime.
    async fn keep_profile(&self, draft: &mut Draft) -> Result<bool, Error> {
        let Presence { id, profile, profile_until, .. } = &mut draft.presence;
        if *profile_until >= draft.now.after(draft.judge.lifetime) {
            return Ok(true);
        }
        *profile_until = self.profile_expiry();
        Ok(self.0.store.keep_profile(id, profile, *profile_until).await?)
    }

    fn profile_expiry(&self) -> Timestamp {
        Timestamp::now().after(self.0.settings.lifetime() * 2)
    }

    fn lease(&self) -> Lease {
        Lease { heartbeat_ms: crate::millis(self.0.settings.heartbeat_interval) }
    }
}

impl Draft {
    /// The instances that are silent for longest give way, so that a crash loop does not lock an agent out.
    fn make_room(&mut self, limit: usize) -> Result<(), Error> {
        let seats = &mut self.presence.seats;
        while seats.len() >= limit {
            let silent = seats.iter().enumerate().filter(|(_, seat)| self.judge.is_silent(seat, self.now));
            let Some((place, _)) = silent.min_by_key(|(_, seat)| seat.instance.seen_at) else {
                let full = Error::new(ErrorKind::RateLimited, format!("an agent may have {limit} instances"));
                return Err(full.with_retry_after(self.judge.lapse));
            };
            seats.remove(place);
        }
        Ok(())
    }

    /// False once all instances with the listed card have gone, as after a rollback.
    fn lists_a_running_card(&self) -> bool {
        let runs_it =
            |seat: &Seat| seat.profile == self.presence.profile && !self.judge.is_silent(seat, self.now);
        self.presence.seats.iter().any(runs_it)
    }
}

fn check_name(instance: &str) -> Result<(), Error> {
    let is_plain = instance.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
    if is_plain && (1..=MAX_INSTANCE_BYTES).contains(&instance.len()) {
        return Ok(());
    }
    let problem = format!("expected 1 to {MAX_INSTANCE_BYTES} letters, digits, dots, dashes and underscores");
    Err(Error::invalid_field("instance", problem))
}
