//! Page tokens for places in a listing that its reader may not see.

use std::{sync::Arc, time::Duration};

use serde::{Serialize, de::DeserializeOwned};
use weave_a2a::{Error, Timestamp};
use weave_guard::jws;
use weave_tasks::{Records, records::Record};

const MARK: char = '~';
const LIFETIME: Duration = Duration::from_secs(60 * 60);

/// Keeps places in the store, where every replica finds them, and gives out only their digests.
#[derive(Clone)]
pub struct Bookmarks(pub Arc<dyn Records>);

impl Bookmarks {
    /// Gives the token for a place. `listing` names the listing and its reader. A place has one record, however often it is reached.
    pub async fn save(&self, listing: &str, place: &impl Serialize) -> Result<String, Error> {
        let place = serde_json::to_vec(place).map_err(Error::internal)?;
        let token = format!("{MARK}{}", jws::digest(&place));
        self.0.put(&key(listing, &token), Record::new(place, Some(Timestamp::now().after(LIFETIME)))).await?;
        Ok(token)
    }

    /// The place that `token` stands for in that listing.
    pub async fn load<T: DeserializeOwned>(&self, listing: &str, token: &str) -> Result<T, Error> {
        let place =
            self.0.get(&key(listing, token)).await?.and_then(|place| serde_json::from_slice(&place).ok());
        place.ok_or_else(|| {
            Error::invalid_field("pageToken", "has expired, or is not one that this agent gave out")
        })
    }

    /// For a listing that gives out plain tokens where it can: the plain token that `token` is or stands for.
    pub async fn resolve(&self, listing: &str, token: &str) -> Result<String, Error> {
        if token.starts_with(MARK) { self.load(listing, token).await } else { Ok(token.to_owned()) }
    }
}

fn key(listing: &str, token: &str) -> String {
    format!("bookmark/v1/{}", jws::digest(format!("{listing} {token}").as_bytes()))
}
