//! Which of two signed bundles is newer. A signature has no counter, so an old bundle verifies for ever.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

/// Where a signed bundle stands among those of its scope. It serializes, so that it can be kept in a store.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BundleVersion {
    scope: String,
    revision: String,
    signed_at: Option<u64>,
    /// Of the policies and data.
    digest: String,
}

impl BundleVersion {
    pub(super) fn new(
        scope: &str,
        revision: &str,
        signed_at: Option<u64>,
        digest: String,
    ) -> Result<Self, String> {
        if numbers(revision).is_empty() && signed_at.is_none() {
            return Err(format!(
                "its revision {revision:?} does not tell a newer bundle from an older one; build it with a number \
                 that grows, as in `opa build --revision 42` or `42-COMMIT`, or sign it with an `iat` claim"
            ));
        }
        Ok(Self { scope: scope.to_owned(), revision: revision.to_owned(), signed_at, digest })
    }

    /// The scope that it is signed for. Each has an order of its own.
    pub fn scope(&self) -> &str {
        &self.scope
    }

    /// Fails unless this is newer than `last`, or the same bundle.
    pub fn check_follows(&self, last: &Self) -> Result<(), String> {
        let by_time = self.signed_at.zip(last.signed_at).map(|(new, last)| new.cmp(&last));
        let (new, old) = (&self.revision, &last.revision);
        let (ours, theirs) = (numbers(new), numbers(old));
        let by_revision = (!ours.is_empty() && !theirs.is_empty()).then(|| ours.cmp(&theirs));
        match by_time.filter(|order| order.is_ne()).or(by_revision).or(by_time) {
            Some(Ordering::Greater) => Ok(()),
            Some(Ordering::Equal) if self.digest == last.digest => Ok(()),
            Some(Ordering::Less) => Err(format!("its revision {new:?} is older than {old:?}, which we have")),
            _ => Err(format!("its revision {new:?} is not newer than {old:?}, which we have; raise it")),
        }
    }
}

/// The numbers that a revision starts with, after a word such as `v` or `release-`. A commit's hash has none.
fn numbers(revision: &str) -> Vec<u128> {
    let words = revision.trim_start_matches(|c: char| c.is_ascii_alphabetic() || "-_./ ".contains(c));
    let prefix = &revision[..revision.len() - words.len()];
    if !prefix.is_empty() && prefix.chars().all(|c| c.is_ascii_hexdigit()) {
        return Vec::new();
    }
    let words = words.split(['.', '-', '_', ':', '+', ' ', 'T', 'Z']);
    words.map_while(|word| word.parse().ok()).collect()
}

#[test]
fn revisions_are_ordered_by_the_numbers_that_they_start_with() {
    let version = |revision: &str| BundleVersion::new("", revision, None, revision.to_owned());
    for (older, newer) in [
        ("9", "10"),
        ("v1.9.3", "v1.10"),
        ("rev-1", "rev-1.1"),
        ("41-ffe01ab", "42-03c9d2e"),
        ("2027-01-02T09:59:59Z", "2027-01-02T10:00:00Z"),
    ] {
        let (older, newer) = (version(older).unwrap(), version(newer).unwrap());
        assert_eq!(newer.check_follows(&older), Ok(()));
        assert!(older.check_follows(&newer).unwrap_err().contains("is older"), "{older:?}");
    }
    for unordered in ["", "latest", "3fa9c01", "a1b2c3d", "ab12345"] {
        assert!(version(unordered).is_err(), "{unordered}");
    }
    assert!(version("1-a").unwrap().check_follows(&version("1-b").unwrap()).is_err());

    let signed_at =
        |revision: &str, time| BundleVersion::new("", revision, Some(time), revision.to_owned()).unwrap();
    assert_eq!(signed_at("3fa9c01", 2).check_follows(&signed_at("a1b2c3d", 1)), Ok(()));
    assert!(signed_at("9", 1).check_follows(&signed_at("8", 2)).is_err());
}
