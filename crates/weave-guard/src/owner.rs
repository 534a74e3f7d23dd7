//! Whose a task is, and how a request says for which person it is made.

use std::{fmt::Write, str::FromStr};

use http::HeaderValue;
use weave_a2a::{Error, ErrorKind};
use weave_id::{ParseError, Principal, SpiffeId, User};

/// The most that a person's claims may take as JSON. A link must have room for them and for its certificates.
pub const MAX_USER_BYTES: usize = 8 << 10;

/// A caller, and the person for whom it calls. Tasks, contexts, push configs and idempotency keys belong to the two
/// together.
#[derive(Debug, Clone)]
pub struct Owner {
    caller: SpiffeId,
    person: Option<Person>,
}

#[derive(Debug, Clone)]
struct Person {
    user: User,
    /// Whether the caller has stated their claims, which only a listed gateway may.
    is_described: bool,
    /// The two IDs, with a space between.
    owner_name: Box<str>,
}

impl Owner {
    /// The owner of a task that `caller` has started for `user`.
    pub fn new(caller: SpiffeId, user: Option<&User>) -> Self {
        match user {
            Some(user) => Self::for_person(caller, user.clone(), false),
            None => caller.into(),
        }
    }

    /// `caller`, for the person in a `Weave-User` header. That holds their ID, which only picks among the caller's own
    /// tasks, or their [claims](describe_user).
    pub(crate) fn of(caller: &SpiffeId, header: Option<&HeaderValue>) -> Result<Self, Error> {
        let Some(header) = header.map(HeaderValue::as_bytes) else { return Ok(caller.clone().into()) };
        let is_described = header.starts_with(b"{");
        let user = match is_described {
            _ if header.len() > MAX_USER_BYTES => None,
            true => serde_json::from_slice(header).ok(),
            false => str::from_utf8(header).ok().and_then(|id| User::from_id(&id.parse().ok()?)),
        };
        let user = user.ok_or_else(|| Error::invalid_field("Weave-User", "does not name a person"))?;
        Ok(Self::for_person(caller.clone(), user, is_described))
    }

    fn for_person(caller: SpiffeId, user: User, is_described: bool) -> Self {
        let owner_name = [caller.as_str(), " ", user.id().as_str()].concat().into();
        Self { caller, person: Some(Person { user, is_described, owner_name }) }
    }

    /// Who calls, as its certificate says.
    pub fn caller(&self) -> &SpiffeId {
        &self.caller
    }

    /// The person. Their groups and other claims are there only if a gateway has [stated](Self::stated_user) them.
    pub fn user(&self) -> Option<&User> {
        self.person.as_ref().map(|person| &person.user)
    }

    /// The person, if the caller is a listed gateway at which they have signed in.
    pub fn stated_user(&self) -> Option<&User> {
        self.person.as_ref().filter(|person| person.is_described).map(|person| &person.user)
    }

    /// The person's ID, or else the caller's.
    pub fn actor(&self) -> &SpiffeId {
        self.user().map_or(&self.caller, User::id)
    }

    /// Whether any of `principals` covers the person, or the caller if it calls for nobody.
    pub fn is_any_of(&self, principals: &[Principal]) -> bool {
        principals.iter().any(|principal| principal.matches(&self.caller, self.user()))
    }

    /// The name under which its tasks are stored.
    pub fn as_str(&self) -> &str {
        self.person.as_ref().map_or(self.caller.as_str(), |person| &person.owner_name)
    }
}

impl From<SpiffeId> for Owner {
    fn from(caller: SpiffeId) -> Self {
        Self { caller, person: None }
    }
}

impl FromStr for Owner {
    type Err = ParseError;

    fn from_str(name: &str) -> Result<Self, ParseError> {
        let Some((caller, person)) = name.split_once(' ') else { return name.parse().map(SpiffeId::into) };
        let user = User::from_id(&person.parse()?).ok_or(ParseError::Principal)?;
        Ok(Self::for_person(caller.parse()?, user, false))
    }
}

impl std::fmt::Display for Owner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.as_str())
    }
}

/// A person's claims as a header's value: JSON in which all but printable ASCII is escaped.
pub fn describe_user(user: &User) -> Result<HeaderValue, Error> {
    let json = serde_json::to_string(user).map_err(Error::internal)?;
    let mut ascii = String::with_capacity(json.len());
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ b' '..=b'~') => ascii.push(byte.into()),
            _ => write!(ascii, "\\u{unit:04x}").map_err(Error::internal)?,
        }
    }
    if ascii.len() > MAX_USER_BYTES {
        let problem = format!("a person's groups and other claims are over {MAX_USER_BYTES} bytes");
        return Err(Error::new(ErrorKind::InvalidRequest, problem));
    }
    let mut value = HeaderValue::try_from(ascii).map_err(Error::internal)?;
    value.set_sensitive(true);
    Ok(value)
}
