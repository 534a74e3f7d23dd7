//! What an issuer's answer must be before an agent gets it. Issuers widen audiences unless they are set up with care.

use std::time::Duration;

use weave_a2a::Timestamp;
use weave_client::exchange::ExchangedToken;

use crate::{
    AudienceSettings,
    oauth::{ACCESS_TOKEN_TYPE, Issued},
    token::{MAX_TOKEN_BYTES, unverified_audiences},
    vault::Kept,
};

const JWT_TYPE: &str = "urn:ietf:params:oauth:token-type:jwt";
/// For a token whose issuer does not say.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(60);

/// The error says what is wrong with it.
pub(super) fn checked(
    issued: Issued,
    subject: &Kept,
    audience: &str,
    wanted: &AudienceSettings,
) -> Result<ExchangedToken, &'static str> {
    let Issued { access_token, issued_token_type, token_type, expires_in } = issued;
    if ![ACCESS_TOKEN_TYPE, JWT_TYPE].contains(&issued_token_type.as_str())
        || !token_type.eq_ignore_ascii_case("bearer")
    {
        return Err("it is no bearer access token");
    }
    if !(1..=MAX_TOKEN_BYTES).contains(&access_token.len())
        || !access_token.bytes().all(|it| it.is_ascii_graphic())
    {
        return Err("it does not fit in a header");
    }
    // The gateway takes only JWTs, and none of the names below is its audience. So it would take no token that passes.
    if let Some(audiences) = unverified_audiences(&access_token)
        && (audiences.is_empty()
            || !audiences.iter().all(|given| wanted.names(audience).any(|it| it == given)))
    {
        return Err("it is not for that audience alone");
    }
    let expires_at = Timestamp::now().after(expires_in.map_or(ASSUMED_LIFETIME, Duration::from_secs));
    Ok(ExchangedToken { access_token, expires_at: expires_at.min(subject.expires_at) })
}

#[cfg(test)]
mod tests {
    use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
    use serde_json::{Value, json};

    use super::*;

    fn check(changes: Value) -> Result<ExchangedToken, &'static str> {
        let mut answer =
            json!({"access_token": "opaque", "issued_token_type": ACCESS_TOKEN_TYPE, "token_type": "bearer"});
        answer.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let subject =
            Kept { token: String::new(), expires_at: Timestamp::now().after(Duration::from_secs(600)) };
        let wanted =
            AudienceSettings { scopes: Vec::new(), resource: Some("https://calendar.example".into()) };
        checked(serde_json::from_value(answer).unwrap(), &subject, "calendar", &wanted)
    }

    fn jwt_for(audiences: Value) -> Value {
        let claims = BASE64_URL_SAFE_NO_PAD.encode(json!({"aud": audiences}).to_string());
        json!({"access_token": format!("e30.{claims}.signature")})
    }

    #[test]
    fn only_a_bearer_token_for_that_audience_alone_passes() {
        for good in [json!({}), jwt_for(json!("calendar")), jwt_for(json!(["https://calendar.example"]))] {
            assert!(check(good.clone()).is_ok(), "{good}");
        }
        let bad = [
            json!({"issued_token_type": "urn:ietf:params:oauth:token-type:refresh_token"}),
            json!({"issued_token_type": "urn:ietf:params:oauth:token-type:id_token"}),
            json!({"token_type": "N_A"}),
            json!({"access_token": ""}),
            json!({"access_token": "a\r\nX-Other: b"}),
            json!({"access_token": "a".repeat(MAX_TOKEN_BYTES + 1)}),
            jwt_for(json!(["calendar", "weave"])),
            jwt_for(json!(["calendar", 7])),
            jwt_for(json!("payroll")),
            jwt_for(Value::Null),
        ];
        for answer in bad {
            assert!(check(answer.clone()).is_err(), "{answer}");
        }
    }

    #[test]
    fn a_token_is_used_no_longer_than_the_persons_own_lasts() {
        let left = |changes| check(changes).unwrap().expires_at.remaining().as_secs();
        assert!(left(json!({"expires_in": u64::MAX})) <= 600);
        assert!(left(json!({})) <= 60);
    }
}
