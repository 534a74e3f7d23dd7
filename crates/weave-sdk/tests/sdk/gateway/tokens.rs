//! Which tokens are taken.

use std::{fs, path::Path};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jsonwebtoken::{EncodingKey, Header};
use serde_json::{Value, json};
use weave_dev::DevIssuer;

use super::{Office, now, send};

fn encoded(part: &Value) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(part.to_string())
}

/// `token` with another header or other claims, and its old signature.
fn altered(token: &str, index: usize, change: impl FnOnce(&mut Value)) -> String {
    let mut parts = Vec::from_iter(token.split('.').map(String::from));
    let mut part = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(&parts[index]).unwrap()).unwrap();
    change(&mut part);
    parts[index] = encoded(&part);
    parts.join(".")
}

async fn bad_tokens(office: &Office) -> Vec<(String, &'static str)> {
    let (good, claims) = (office.issuer.token("support-1"), office.issuer.claims("support-1"));
    let stranger = DevIssuer::start([]).await.unwrap();
    let secret = EncodingKey::from_secret(office.issuer.url().as_bytes());
    let mut table = vec![
        ("opaque-token".into(), "not a signed JWT"),
        ("a.b.c".into(), "not a signed JWT"),
        (format!("{good}.more"), "not a signed JWT"),
        ("x".repeat(17 << 10), "over 16 KiB"),
        (format!("{}.{}.", encoded(&json!({"alg": "none"})), encoded(&claims)), "algorithm"),
        (jsonwebtoken::encode(&Header::default(), &claims, &secret).unwrap(), "algorithm"),
        (format!("{}.", good.rsplit_once('.').unwrap().0), "signature"),
        (altered(&good, 0, |header| header["alg"] = "RS256".into()), "signature"),
        (altered(&good, 0, |header| header["crit"] = json!(["b64"])), "extension"),
        (altered(&good, 1, |claims| claims["groups"] = json!(["finance"])), "signature"),
        (stranger.token("support-1"), "issuer"),
        (stranger.sign("at+jwt", &claims), "key"),
    ];
    let bare = json!({"scope": null, "client_id": null});
    let changes = [
        ("at+jwt", json!({"iss": null}), "issuer"),
        ("at+jwt", json!({"iss": format!("{}/other", office.issuer.url())}), "issuer"),
        ("at+jwt", json!({"iss": [office.issuer.url()]}), "issuer"),
        ("at+jwt", json!({"aud": null}), "audience"),
        ("at+jwt", json!({"aud": []}), "audience"),
        ("at+jwt", json!({"aud": ["weave2", "wiki"]}), "audience"),
        ("at+jwt", json!({"exp": null}), "no expiry"),
        ("at+jwt", json!({"exp": now() - 1}), "expired"),
        ("at+jwt", json!({"exp": -1e300}), "expired"),
        ("at+jwt", json!({"exp": "4102444800"}), "not a number"),
        ("at+jwt", json!({"nbf": now() + 300}), "not valid yet"),
        ("at+jwt", json!({"nbf": null, "iat": now() + 300}), "not valid yet"),
        ("at+jwt", json!({"nbf": null, "iat": null}), "neither"),
        ("at+jwt", json!({"sub": null}), "subject"),
        ("at+jwt", json!({"sub": ""}), "subject"),
        ("at+jwt", json!({"sub": 7}), "subject"),
        ("at+jwt", json!({"sub": "s".repeat(513)}), "subject"),
        ("at+jwt", json!({"groups": [{"name": "finance"}]}), "groups"),
        ("at+jwt", json!({"groups": null, "_claim_names": {"groups": "src1"}}), "more groups"),
        ("at+jwt", json!({"groups": vec!["g".repeat(100); 90]}), "8 KiB"),
        ("at+jwt", json!({"cnf": {"jkt": "key"}}), "bound to a key"),
        ("at+jwt", json!({"act": {"sub": "an-agent"}}), "acts"),
        ("JWT", bare, "not an access token"),
        ("JWT", json!({"nonce": "n"}), "not an access token"),
        ("JWT", json!({"at_hash": "h"}), "not an access token"),
        ("JWT", json!({"typ": "ID"}), "not an access token"),
        ("JWT", json!({"typ": "Refresh"}), "not an access token"),
        ("JWT", json!({"token_use": "id"}), "not an access token"),
        ("logout+jwt", json!({}), "not an access token"),
        ("at+jwt", json!({"sub": DevIssuer::CLIENT_ID}), "program's own"),
        ("JWT", json!({"oid": "support-1"}), "program's own"),
        ("JWT", json!({"idtyp": "app"}), "program's own"),
        ("JWT", json!({"gty": "client-credentials"}), "program's own"),
        ("JWT", json!({"preferred_username": "service-account-batch"}), "program's own"),
        ("JWT", json!({"typ": "Bearer", "auth_time": null}), "program's own"),
    ];
    table
        .extend(changes.map(|(typ, changes, reason)| (office.token_with(typ, "support-1", changes), reason)));
    table
}

#[tokio::test]
async fn a_bad_token_is_refused_with_a_challenge_that_says_why() {
    let office = Office::new().await;
    for (row, (token, reason)) in bad_tokens(&office).await.into_iter().enumerate() {
        let response = office.post(&token, "SendMessage", send("count", json!({}))).await;
        assert_eq!(response.status(), 401, "row {row}");
        let challenge = response.headers()["www-authenticate"].to_str().unwrap();
        assert!(challenge.starts_with(r#"Bearer error="invalid_token""#), "{challenge}");
        assert!(challenge.contains(reason), "row {row}: {challenge}");
    }
    assert_eq!(office.call(&office.issuer.token("support-1"), "count", json!({})).await["count"], 1);
    office.gateway.stop().await;
    let log = fs::read_to_string(office.site.path("gateway/audit.jsonl")).unwrap();
    assert!(
        log.lines()
            .any(|line| ["TOKEN_REFUSED", "has expired", "127.0.0.1"].iter().all(|it| line.contains(it)))
    );
}

#[tokio::test]
async fn where_the_audience_is_our_own_client_a_scope_does_not_make_an_access_token() {
    let office = Office::with(|_, name, settings| {
        if name == "gateway" {
            settings["gateway"]["issuers"]["corp"]["client_id"] = DevIssuer::AUDIENCE.into();
        }
    })
    .await;
    for (typ, changes, status) in
        [("JWT", json!({}), 401), ("JWT", json!({"scp": "call"}), 200), ("at+jwt", json!({}), 200)]
    {
        assert_eq!(office.status(&office.token_with(typ, "support-1", changes)).await, status);
    }
}

#[tokio::test]
async fn a_strangers_unknown_keys_do_not_keep_out_the_new_key_of_another_address() {
    let office = Office::with(|_, name, settings| {
        if name == "gateway" {
            settings["gateway"]["tls_ends_before"] = true.into();
            settings["gateway"]["public_url"] = "https://agents.example.org".into();
        }
    })
    .await;
    let status = async |token: String, addresses: &str| {
        let request = office.request("ListTasks", json!({})).header("x-forwarded-for", addresses);
        request.bearer_auth(token).send().await.unwrap().status()
    };
    for number in 0..10 {
        let token =
            altered(&office.issuer.token("finance-1"), 0, |header| header["kid"] = number.to_string().into());
        assert_eq!(status(token, "192.0.2.2, 192.0.2.1").await, 401);
    }
    office.issuer.rotate_key();
    assert_eq!(status(office.issuer.token("support-1"), "192.0.2.2").await, 200);
}

#[tokio::test]
async fn only_one_authorization_header_is_read() {
    let office = Office::new().await;
    let (token, list) = (office.issuer.token("support-1"), || office.request("ListTasks", json!({})));
    let missing = list().header("cookie", format!("access_token={token}")).send().await.unwrap();
    let metadata = office.url("/.well-known/oauth-protected-resource");
    assert_eq!(missing.status(), 401);
    assert_eq!(missing.headers()["www-authenticate"], format!(r#"Bearer resource_metadata="{metadata}""#));
    for request in [
        office.http.get(office.url(&format!("/front/tasks?access_token={token}"))),
        list().basic_auth("support-1", Some(&token)),
        list().bearer_auth(&token).bearer_auth(&token),
    ] {
        assert_eq!(request.send().await.unwrap().status(), 401);
    }
    assert_eq!(
        list().header("authorization", format!("bearer  {token}")).send().await.unwrap().status(),
        200
    );

    let metadata: Value = office.http.get(metadata).send().await.unwrap().json().await.unwrap();
    assert_eq!(metadata["resource"], office.url(""));
    assert_eq!(metadata["authorization_servers"], json!([office.issuer.url()]));
}

#[tokio::test]
async fn access_tokens_are_taken_in_the_forms_that_issuers_give() {
    let office = Office::with(|_, name, settings| {
        if name == "gateway" {
            settings["gateway"]["issuers"]["corp"]["groups_claim"] = "realm_access.roles".into();
        }
    })
    .await;
    for (typ, changes, groups) in [
        ("application/AT+JWT", json!({"aud": ["wiki", "weave"]}), json!([])),
        (
            "JWT",
            json!({"typ": "Bearer", "nonce": "n", "nbf": null, "realm_access": {"roles": ["a"]}}),
            json!(["a"]),
        ),
        (
            "JWT",
            json!({"client_id": null, "scope": null, "scp": "call", "realm_access.roles": "b"}),
            json!(["b"]),
        ),
        (
            "at+jwt",
            json!({"iss": format!("{}/", office.issuer.url()), "nbf": now() + 10, "exp": 1e300}),
            json!([]),
        ),
    ] {
        let token = office.token_with(typ, "support-1", changes);
        assert_eq!(office.call(&token, "whoami", json!({})).await["user"]["groups"], groups);
    }
    let unverified = office.token_with("at+jwt", "support-1", json!({"email_verified": false}));
    assert_eq!(office.call(&unverified, "whoami", json!({})).await["user"]["email"], Value::Null);
}

#[tokio::test]
async fn an_issuer_can_be_held_to_a_type_and_to_algorithms() {
    for (key, value, statuses) in
        [("require_at_jwt", json!(true), [200, 401]), ("algorithms", json!(["RS256"]), [401; 2])]
    {
        let office = Office::with(|_, name, settings| {
            if name == "gateway" {
                settings["gateway"]["issuers"]["corp"][key] = value.clone();
            }
        })
        .await;
        let [typed, plain] = ["at+jwt", "JWT"].map(|typ| office.token_with(typ, "support-1", json!({})));
        assert_eq!([office.status(&typed).await, office.status(&plain).await], statuses);
    }
}

#[tokio::test]
async fn a_new_key_is_fetched_and_tokens_of_a_withdrawn_one_stop_working() {
    let office = Office::new().await;
    let old = office.issuer.token("support-1");
    assert_eq!(office.status(&old).await, 200);
    office.issuer.rotate_key();
    assert_eq!(office.status(&office.issuer.token("support-1")).await, 200);
    assert_eq!(office.status(&old).await, 401);
}

#[tokio::test]
async fn unknown_keys_cause_few_fetches_and_forgeries_few_checks() {
    let office = Office::new().await;
    let (known, began) = (office.issuer.token("support-1"), std::time::Instant::now());
    assert_eq!(office.status(&known).await, 200);
    for number in 0..60 {
        let token = altered(&known, 0, |header| header["kid"] = number.to_string().into());
        assert_eq!(office.status(&token).await, 401);
    }
    assert!(office.issuer.key_fetches() as u64 <= 1 + 3 + began.elapsed().as_secs() / 5);

    let forged = altered(&known, 1, |claims| claims["sub"] = "finance-1".into());
    let mut statuses = Vec::new();
    while !statuses.contains(&429) && statuses.len() < 5000 {
        statuses.extend(futures::future::join_all((0..50).map(|_| office.status(&forged))).await);
    }
    assert!(statuses.contains(&429) && statuses.iter().all(|status| [401, 429].contains(status)));
    assert_eq!(office.status(&known).await, 200);
}

#[tokio::test]
async fn while_the_issuer_is_away_known_keys_work_and_a_new_one_is_unavailable() {
    let office = Office::new().await;
    assert_eq!(office.status(&office.issuer.token("support-1")).await, 200);
    office.issuer.set_away(true);
    let of_known_key = office.issuer.token("finance-1");
    office.issuer.rotate_key();
    let of_new_key = office.issuer.token("finance-1");
    let response = office.post(&of_new_key, "ListTasks", json!({})).await;
    assert_eq!((response.status().as_u16(), response.headers().contains_key("retry-after")), (503, true));
    assert_eq!(office.status(&of_known_key).await, 200);
    office.issuer.set_away(false);
    assert_eq!(office.status(&of_new_key).await, 200);
}

fn contents(folder: &Path) -> String {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let read = |path: &Path| String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned();
    entries.map(|path| if path.is_dir() { contents(&path) } else { read(&path) }).collect()
}

#[tokio::test]
async fn no_store_and_no_audit_log_holds_a_token() {
    let office = Office::new().await;
    let mut tokens = Vec::from_iter(bad_tokens(&office).await.into_iter().map(|(token, _)| token));
    tokens.push(office.issuer.token("support-1"));
    for token in &tokens {
        office.post(token, "SendMessage", send("relay", json!({"note": "kept-text"}))).await;
        office.post(token, "SendMessage", send("ask", json!({}))).await;
    }
    office.gateway.stop().await;
    office.front.stop().await;
    let kept = contents(&office.site.path(""));
    assert!(kept.contains("support-1") && kept.contains("kept-text"));
    for part in tokens.iter().flat_map(|token| token.split('.').skip(1)).filter(|part| part.len() > 20) {
        assert!(!kept.contains(part), "{part}");
    }
}
