use serde::Deserialize;
use serde_json::Value;
use weave_a2a::Timestamp;
use weave_id::{SpiffeId, User};
use weave_identity::{Identity, VerifiedPeer};

use super::{
    Behalf, Delegation, Purse,
    link::{Link, TYPE},
};
use crate::jws::{self, UnverifiedJws};

const MAX_LINKS: usize = 16;

pub(crate) enum ChainRefusal {
    /// With the origin that it claims, which is good only for finding a task that the caller has already.
    Expired {
        claimed_origin: Option<SpiffeId>,
    },
    Invalid(String),
}

#[derive(Deserialize)]
struct Carried {
    links: Vec<String>,
}

/// Checks the chain that `caller` sent with the request whose digest `request` gives. With none, it acts as itself.
pub(crate) fn verify(
    identity: &Identity,
    is_gateway: impl Fn(&SpiffeId) -> bool,
    caller: &VerifiedPeer,
    carried: Option<Value>,
    request: impl FnOnce() -> Option<String>,
) -> Result<Delegation, ChainRefusal> {
    let mut delegation =
        Delegation { expires_at: moment(jws::unix_seconds(caller.expires_at())), ..Delegation::default() };
    let Some(carried) = carried else { return Ok(delegation) };
    let invalid = |problem: &str| ChainRefusal::Invalid(problem.to_owned());
    let Carried { links } =
        serde_json::from_value(carried).map_err(|_| invalid("it is not a list of links"))?;
    if links.is_empty() || links.len() > MAX_LINKS {
        return Err(invalid(&format!("it must have from 1 to {MAX_LINKS} links")));
    }
    let parsed: Vec<_> = links.iter().map(|token| UnverifiedJws::<Link>::of(TYPE, token)).collect();
    check_expiry(&parsed.iter().flatten().map(|link| &link.claims).collect::<Vec<_>>())?;

    let mut expiry = i64::MAX;
    let mut before: Option<(Link, &str)> = None;
    for ((number, token), parsed) in (1..).zip(&links).zip(parsed) {
        let invalid =
            |problem: &dyn std::fmt::Display| ChainRefusal::Invalid(format!("link {number} {problem}"));
        let (signer, link) =
            parsed.and_then(|link| link.verify(identity, Some(caller))).map_err(|broken| invalid(&broken))?;
        if let Some(problem) = flaw(&link, &signer, before.as_ref()) {
            return Err(invalid(&problem));
        }
        if link.user.is_some() && !is_gateway(&link.iss) {
            return Err(invalid(&"names a person, and its signer is not listed under `people.gateways`"));
        }
        let Behalf { chain, attested_by, user } = &mut delegation.behalf;
        *user = user.take().or(link.user.clone());
        if let Some(origin) = &link.attests {
            chain.push(origin.clone());
            *attested_by = Some(link.iss.clone());
        }
        chain.extend(before.map(|(before, _)| before.iss));
        if let Some(cents) = link.rights.budget {
            let name = format!("{} {}", link.iss, link.purse.as_ref().unwrap_or(&link.req));
            delegation.purses.push(Purse { name: jws::digest(name.as_bytes()), cents });
        }
        // A root or an intermediate may end before the leaf does.
        expiry = expiry.min(link.exp).min(jws::unix_seconds(signer.expires_at()));
        before = Some((link, token));
    }

    let last = before.map(|(last, _)| last).ok_or_else(|| invalid("it is empty"))?;
    if last.iss != *caller.id() {
        return Err(invalid("its last link is not signed by the caller"));
    }
    if last.aud != *identity.id() {
        return Err(invalid("it was made for another agent"));
    }
    // The digest covers the idempotency key, so a replay can do no more than find the first task.
    if request().is_none_or(|request| request != last.req) {
        return Err(invalid("it was made for another request, or its Idempotency-Key is missing"));
    }
    Ok(Delegation { links, rights: last.rights, expires_at: moment(expiry), ..delegation })
}

fn flaw(link: &Link, signer: &VerifiedPeer, before: Option<&(Link, &str)>) -> Option<&'static str> {
    if link.iss != *signer.id() {
        return Some("names another issuer than its certificate");
    }
    if link.exp > jws::unix_seconds(signer.leaf_expires_at()) {
        return Some("would outlive its certificate");
    }
    if link.prev != before.map(|(_, token)| jws::digest(token.as_bytes())) {
        return Some("does not follow the link before it");
    }
    let is_person = |origin: &SpiffeId| origin.trust_domain().as_str() == User::TRUST_DOMAIN;
    if link.attests.as_ref().is_some_and(|origin| link.user.is_some() || is_person(origin)) {
        return Some("attests a person, or an origin beside one");
    }
    let (before, _) = before?;
    if link.attests.is_some() || link.user.is_some() {
        Some("attests an origin or names a person, which only a first link can")
    } else if before.aud != link.iss {
        Some("is not signed by the agent that the link before it names")
    } else if before.rights.onward().is_none_or(|most| link.rights.within(&most) != link.rights) {
        Some("widens the rights of the link before it")
    } else {
        None
    }
}

/// Comes before the signatures, since an expired certificate would make an old link look forged.
fn check_expiry(claims: &[&Link]) -> Result<(), ChainRefusal> {
    if claims.iter().all(|link| Timestamp::now() < moment(link.exp)) {
        return Ok(());
    }
    let origin =
        |first: &&Link| first.attests.clone().or_else(|| (claims.len() > 1).then(|| first.iss.clone()));
    Err(ChainRefusal::Expired { claimed_origin: claims.first().and_then(origin) })
}

fn moment(unix_seconds: i64) -> Timestamp {
    Timestamp::from_unix_millis(unix_seconds.saturating_mul(1000))
}
