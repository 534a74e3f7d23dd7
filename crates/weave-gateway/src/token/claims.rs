//! What a token's claims must say for it to be a person's access token for this gateway.

use serde::Deserialize;
use serde_json::{Map, Value};
use weave_a2a::Timestamp;
use weave_id::User;

use super::{Person, Refusal};
use crate::IssuerSettings;

/// How far an issuer's clock may be ahead of ours. Expiry has no such allowance.
const CLOCK_SKEW_SECONDS: i64 = 30;

/// Claims that come of a sign-in or of a person's profile.
const SIGNS_OF_A_PERSON: &[&str] =
    &["auth_time", "amr", "sid", "session_state", "email", "name", "preferred_username", "upn"];

#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct Claims(Map<String, Value>);

impl Claims {
    pub(super) fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.as_str()
    }

    pub(super) fn audiences(&self) -> Vec<&str> {
        self.0.get("aud").and_then(texts).unwrap_or_default()
    }

    /// Whom they name. `typ` is that of the token's header.
    pub(super) fn person(&self, typ: Option<&str>, issuer: &IssuerSettings) -> Result<Person, Refusal> {
        require(
            self.audiences().contains(&issuer.audience.as_str()),
            "the token is not for this gateway's audience",
        )?;
        let expires_at = self.lifetime()?;
        self.check_is_access_token(typ, issuer)?;
        require(!self.has("cnf"), "the token is bound to a key, and is no bearer token")?;
        require(!self.has("act"), "the token is for someone who acts in a person's place")?;

        let user = self.text("sub").and_then(|subject| User::new(&issuer.name, subject).ok());
        let user = user.ok_or(Refusal::Invalid("the token has no subject of up to 512 bytes"))?;
        require(!self.is_of_a_program(user.subject()), "the token is a program's own, and not a person's")?;
        let is_unverified = self.0.get("email_verified").is_some_and(|it| it == false || it == "false");
        let user = user
            .with_groups(self.groups(&issuer.groups_claim)?)
            .with_email(self.text("email").filter(|_| !is_unverified).map(Into::into))
            .with_name(self.text("name").or(self.text("preferred_username")).map(Into::into))
            .with_auth_time(self.time("auth_time")?);
        require(weave_guard::describe_user(&user).is_ok(), "the token's groups and names are over 8 KiB")?;
        Ok(Person { user, expires_at, shows_sign_in: self.has_any(SIGNS_OF_A_PERSON) })
    }

    /// When the token expires, if it is good now. Many issuers give no `nbf`, and then `iat` is its start.
    fn lifetime(&self) -> Result<Timestamp, Refusal> {
        let expiry = self.time("exp")?.ok_or(Refusal::Invalid("the token has no expiry"))?;
        let expires_at = Timestamp::from_unix_millis(expiry.saturating_mul(1000));
        check_unexpired(expires_at)?;
        let start = self
            .time("nbf")?
            .max(self.time("iat")?)
            .ok_or(Refusal::Invalid("the token has neither nbf nor iat"))?;
        require(
            start <= Timestamp::now().unix_millis() / 1000 + CLOCK_SKEW_SECONDS,
            "the token is not valid yet",
        )?;
        Ok(expires_at)
    }

    /// An ID token can have the same issuer, key and audience. So a token must show what it is: by its type, or, at
    /// the many issuers that call both a `JWT`, by a claim that only access tokens have.
    fn check_is_access_token(&self, typ: Option<&str>, issuer: &IssuerSettings) -> Result<(), Refusal> {
        let typ = typ.unwrap_or("jwt").to_ascii_lowercase();
        let typ = typ.strip_prefix("application/").unwrap_or(&typ);
        require(typ == "at+jwt" || !issuer.require_at_jwt, "the token's type is not at+jwt")?;
        let is_access_token = match (typ, self.text("typ").or(self.text("token_use"))) {
            ("at+jwt" | "jwt", Some(kind)) => kind.eq_ignore_ascii_case("bearer") || kind == "access",
            _ if self.has_any(&["at_hash", "c_hash", "events"]) => false,
            ("at+jwt", None) => true,
            ("jwt", None) if self.has("nonce") => false,
            // Every ID token of our own sign-ins then has the right audience, and a few issuers give those a scope.
            ("jwt", None) if issuer.is_audience_a_client() => self.has("scp"),
            ("jwt", None) => self.has_any(&["scope", "scp", "client_id", "cid"]),
            _ => false,
        };
        require(is_access_token, "the token is not an access token")
    }

    /// A token from the client credentials grant has a subject too. Each issuer marks one in its own way.
    fn is_of_a_program(&self, subject: &str) -> bool {
        let is_any = |names: &[&str], value| names.iter().any(|name| self.text(name) == Some(value));
        // RFC 9068 and Okta name the client as the subject, and Entra the client's object.
        is_any(&["client_id", "azp", "cid", "appid", "oid"], subject)
            || is_any(&["idtyp"], "app")
            || is_any(&["gty", "grant_type"], "client-credentials")
            || is_any(&["gty", "grant_type"], "client_credentials")
            || subject.ends_with("@clients")
            // Keycloak makes a user for the client, and no session.
            || self.text("preferred_username").is_some_and(|name| name.starts_with("service-account-"))
            || self.has_any(&["clientHost", "clientAddress"])
            || is_any(&["typ"], "Bearer") && !self.has_any(&["sid", "session_state", "auth_time"])
    }

    /// Groups that cannot be read are never taken for none, since policy may refuse by group.
    fn groups(&self, name: &str) -> Result<Vec<&str>, Refusal> {
        let nested = || {
            let (first, rest) = name.split_once('.')?;
            rest.split('.').try_fold(self.0.get(first)?, |object, member| object.get(member))
        };
        match self.0.get(name).or_else(nested) {
            None | Some(Value::Null) => {
                let is_elsewhere = self.0.get("_claim_names").is_some_and(|names| names.get(name).is_some());
                let problem = "the person has more groups than the issuer puts in a token";
                require(!is_elsewhere && !self.has("hasgroups"), problem).map(|()| Vec::new())
            }
            Some(groups) => {
                texts(groups).ok_or(Refusal::Invalid("the token's groups are not a list of names"))
            }
        }
    }

    fn time(&self, name: &str) -> Result<Option<i64>, Refusal> {
        let seconds = |time: &Value| time.as_f64().map(|seconds| seconds as i64);
        let problem = Refusal::Invalid("a time in the token is not a number");
        self.0.get(name).map(|time| seconds(time).ok_or(problem)).transpose()
    }

    fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    fn has_any(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.has(name))
    }
}

pub(super) fn check_unexpired(expires_at: Timestamp) -> Result<(), Refusal> {
    require(Timestamp::now() < expires_at, "the token has expired")
}

/// A list of one is often written as its member.
fn texts(value: &Value) -> Option<Vec<&str>> {
    match value {
        Value::Array(members) => members.iter().map(Value::as_str).collect(),
        other => Some(vec![other.as_str()?]),
    }
}

fn require(holds: bool, problem: &'static str) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(Refusal::Invalid(problem)) }
}
