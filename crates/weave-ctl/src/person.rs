//! People who have signed in, as options name them and as output shows them.

use weave::{
    User,
    id::{ParseError, Principal, SpiffeId},
};

/// Reads a SPIFFE ID, or `user:ISSUER/SUBJECT` as that person's ID.
pub(crate) fn id(text: &str) -> Result<SpiffeId, String> {
    let expected = |error: ParseError| format!("expected a SPIFFE ID or user:ISSUER/SUBJECT: {error}");
    if !text.starts_with("user:") {
        return text.parse().map_err(expected);
    }
    let user = text.parse::<Principal>().map_err(expected)?.as_user();
    user.map(|user| user.id().clone()).ok_or_else(|| expected(ParseError::Principal))
}

/// A person's ID as `user:ISSUER/SUBJECT`. Any other text stays as it is.
pub(crate) fn shown(id: &str) -> String {
    let user = id.parse().ok().and_then(|id| User::from_id(&id));
    user.map_or_else(|| id.to_owned(), |user| user.to_string())
}

/// A subject is often a number that tells a reader nothing.
pub(crate) fn described(user: &User) -> String {
    user.email().or(user.name()).map_or_else(|| user.to_string(), |known_as| format!("{user} ({known_as})"))
}
