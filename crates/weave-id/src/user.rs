use std::{fmt, fmt::Write, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{ParseError, SpiffeId, text};

/// OpenID Connect allows 255 characters, and a few issuers give more.
const MAX_SUBJECT_BYTES: usize = 512;
const MAX_ISSUER_BYTES: usize = 64;

/// A person who has signed in, as an issuer describes them. Cheap to clone.
///
/// A person is an issuer and a subject. The rest can change from one sign-in to the next, so compare [`id`](Self::id)s.
/// Holding a `User` proves nothing.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Claims")]
pub struct User(Arc<Identified>);

#[derive(Clone, PartialEq, Eq, Serialize)]
struct Identified {
    #[serde(flatten)]
    claims: Claims,
    #[serde(skip)]
    id: SpiffeId,
}

/// An unknown member could be a limit that we would fail to keep, so it is refused.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Claims {
    issuer: String,
    subject: String,
    #[serde(default)]
    groups: Vec<String>,
    email: Option<String>,
    name: Option<String>,
    auth_time: Option<i64>,
}

impl User {
    /// The trust domain of people's [IDs](Self::id). No certificate is issued in it.
    pub const TRUST_DOMAIN: &str = "people.invalid";

    /// `issuer` is the name that a gateway's config gives it. `subject` is any text of up to 512 bytes.
    pub fn new(issuer: impl Into<String>, subject: impl Into<String>) -> Result<Self, ParseError> {
        Claims { issuer: issuer.into(), subject: subject.into(), ..Claims::default() }.try_into()
    }

    /// The person whom an [`id`](Self::id) stands for, with no other claims.
    pub fn from_id(id: &SpiffeId) -> Option<Self> {
        let path = (id.trust_domain().as_str() == Self::TRUST_DOMAIN).then(|| id.path())?;
        let (issuer, subject) = path.strip_prefix('/')?.split_once('/')?;
        Self::new(issuer, unescape(subject)?).ok().filter(|user| user.id() == id)
    }

    /// Sets their groups.
    #[must_use]
    pub fn with_groups(self, groups: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.edited(|claims| claims.groups = groups.into_iter().map(Into::into).collect())
    }

    /// Sets their email address.
    #[must_use]
    pub fn with_email(self, email: Option<String>) -> Self {
        self.edited(|claims| claims.email = email)
    }

    /// Sets their name.
    #[must_use]
    pub fn with_name(self, name: Option<String>) -> Self {
        self.edited(|claims| claims.name = name)
    }

    /// Sets when they signed in, in seconds since 1970.
    #[must_use]
    pub fn with_auth_time(self, auth_time: Option<i64>) -> Self {
        self.edited(|claims| claims.auth_time = auth_time)
    }

    /// The same person with only an issuer and a subject.
    #[must_use]
    pub fn without_claims(&self) -> Self {
        let (issuer, subject) = (self.issuer().to_owned(), self.subject().to_owned());
        let claims = Claims { issuer, subject, ..Claims::default() };
        Self(Arc::new(Identified { claims, id: self.id().clone() }))
    }

    /// Names the person wherever an origin is named by an ID: `spiffe://people.invalid/ISSUER/SUBJECT`. Each byte of
    /// the subject but letters, digits and dashes is written as `_` and two hexadecimal digits.
    pub fn id(&self) -> &SpiffeId {
        &self.0.id
    }

    /// The issuer's name in the gateway's config.
    pub fn issuer(&self) -> &str {
        &self.0.claims.issuer
    }

    /// The issuer's lasting name for them. It is arbitrary text.
    pub fn subject(&self) -> &str {
        &self.0.claims.subject
    }

    /// Their groups at that issuer.
    pub fn groups(&self) -> &[String] {
        &self.0.claims.groups
    }

    /// Their email address. It can pass to another person, so grant nothing by it.
    pub fn email(&self) -> Option<&str> {
        self.0.claims.email.as_deref()
    }

    /// Their name, for showing.
    pub fn name(&self) -> Option<&str> {
        self.0.claims.name.as_deref()
    }

    /// When they signed in, in seconds since 1970, if the issuer says.
    pub fn auth_time(&self) -> Option<i64> {
        self.0.claims.auth_time
    }

    fn edited(mut self, edit: impl FnOnce(&mut Claims)) -> Self {
        edit(&mut Arc::make_mut(&mut self.0).claims);
        self
    }
}

impl TryFrom<Claims> for User {
    type Error = ParseError;

    fn try_from(claims: Claims) -> Result<Self, ParseError> {
        check_issuer(&claims.issuer)?;
        if !(1..=MAX_SUBJECT_BYTES).contains(&claims.subject.len()) {
            return Err(ParseError::Subject(MAX_SUBJECT_BYTES));
        }
        let id =
            format!("{}{}/{}/{}", text::SCHEME, Self::TRUST_DOMAIN, claims.issuer, escape(&claims.subject));
        Ok(Self(Arc::new(Identified { id: id.parse()?, claims })))
    }
}

/// `user:ISSUER/SUBJECT`, with control characters escaped.
impl fmt::Display for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "user:{}/", self.issuer())?;
        self.subject().chars().try_for_each(|c| match c {
            '\'' | '"' | '\\' => f.write_char(c),
            _ => write!(f, "{}", c.escape_debug()),
        })
    }
}

/// The other claims are personal data, and stay out of logs.
impl fmt::Debug for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

pub(crate) fn check_issuer(name: &str) -> Result<(), ParseError> {
    let fits = name.len() <= MAX_ISSUER_BYTES && text::check_segment(name).is_ok();
    if fits { Ok(()) } else { Err(ParseError::Issuer(MAX_ISSUER_BYTES)) }
}

fn escape(subject: &str) -> String {
    subject.bytes().fold(String::new(), |mut escaped, byte| {
        match byte.is_ascii_alphanumeric() || byte == b'-' {
            true => escaped.push(byte.into()),
            false => escaped.push_str(&format!("_{byte:02x}")),
        }
        escaped
    })
}

fn unescape(escaped: &str) -> Option<String> {
    let mut pieces = escaped.split('_');
    let mut bytes = pieces.next()?.as_bytes().to_vec();
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(digits, 16).ok()?);
        bytes.extend(rest.bytes());
    }
    String::from_utf8(bytes).ok()
}
