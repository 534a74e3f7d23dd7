//! Which of two signed bundles is newer. A signature has no counter, so an old bundle verifies for ever.

use std::cmp::Ordering;

#[derive(Clone, Debug)]
pub(super) struct Version {
    revision: String,
    numbers: Vec<u128>,
    signed_at: Option<u64>,
    /// Of the policies and data.
    digest: String,
}

impl Version {
    pub(super) fn new(revision: &str, signed_at: Option<u64>, digest: String) -> Result<Self, String> {
        let numbers = numbers(revision);
        if numbers.is_empty() && signed_at.is_none() {
            return Err(format!(
                "its revision {revision:?} does not tell a newer bundle from an older one; build it with a number \
                 that grows, as in `opa build --revision 42` or `42-COMMIT`, or sign it with an `iat` claim"
            ));
        }
        Ok(Self { revision: revision.to_owned(), numbers, signed_at, digest })
    }

    /// Fails unless this is newer than `last`, or the same bundle.
    pub(super) fn check_follows(&self, last: &Self) -> Result<(), String> {
        let by_time = self.signed_at.zip(last.signed_at).map(|(new, last)| new.cmp(&last));
        let has_numbers = !self.numbers.is_empty() && !last.numbers.is_empty();
        let by_revision = has_numbers.then(|| self.numbers.cmp(&last.numbers));
        let (new, old) = (&self.revision, &last.revision);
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
    let version = |revision: &str| Version::new(revision, None, revision.to_owned());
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

    let signed_at = |revision: &str, time| Version::new(revision, Some(time), revision.to_owned()).unwrap();
    assert_eq!(signed_at("3fa9c01", 2).check_follows(&signed_at("a1b2c3d", 1)), Ok(()));
    assert!(signed_at("9", 1).check_follows(&signed_at("8", 2)).is_err());
}
