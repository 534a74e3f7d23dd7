//! The development issuer, as an OAuth client sees it.

use std::{collections::HashMap, time::Duration};

use jsonwebtoken::{Algorithm, DecodingKey, Validation, jwk::JwkSet};
use reqwest::{Client, Response, StatusCode, redirect::Policy};
use serde_json::{Value, json};
use url::{Url, form_urlencoded};
use weave_dev::{DevIssuer, DevPerson};

/// The pair from RFC 7636, appendix B.
const VERIFIER: &str = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk";
const CHALLENGE: &str = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM";
/// No test follows a redirect, so nothing is sent there.
const CALLBACK: &str = "http://127.0.0.1:1/callback";

struct Fixture {
    issuer: DevIssuer,
    http: Client,
    discovery: Value,
}

impl Fixture {
    async fn start() -> Self {
        let people = [DevPerson::new("alice", &["finance", "staff"]), DevPerson::new("<b>&\"", &["<i>"])];
        let issuer = DevIssuer::start(people).await.unwrap();
        let http = Client::builder().no_proxy().redirect(Policy::none()).build().unwrap();
        let found = http.get(format!("{}/.well-known/openid-configuration", issuer.url())).send().await;
        Self { discovery: found.unwrap().json().await.unwrap(), issuer, http }
    }

    fn endpoint(&self, name: &str) -> &str {
        self.discovery[name].as_str().unwrap()
    }

    async fn get(&self, url: &str) -> Response {
        self.http.get(url).send().await.unwrap()
    }

    async fn post(&self, endpoint: &str, fields: &[(&str, &str)]) -> Value {
        let mut form = HashMap::from([("client_id", DevIssuer::CLIENT_ID)]);
        form.extend(fields.iter().copied());
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
        self.http.post(self.endpoint(endpoint)).body(body).send().await.unwrap().json().await.unwrap()
    }

    async fn authorize(&self, changes: &[(&str, &str)]) -> Response {
        let password = self.issuer.password();
        let mut query = HashMap::from([
            ("password", password.as_str()),
            ("client_id", DevIssuer::CLIENT_ID),
            ("response_type", "code"),
            ("redirect_uri", CALLBACK),
            ("code_challenge", CHALLENGE),
            ("code_challenge_method", "S256"),
            ("state", "a b&c"),
            ("nonce", "once"),
            ("login_hint", "alice"),
        ]);
        query.extend(changes.iter().copied());
        self.get(Url::parse_with_params(self.endpoint("authorization_endpoint"), query).unwrap().as_str())
            .await
    }

    async fn redeem(&self, code: &str, verifier: &str, redirect_uri: &str) -> Value {
        let grant = ("grant_type", "authorization_code");
        let form = [grant, ("code", code), ("code_verifier", verifier), ("redirect_uri", redirect_uri)];
        self.post("token_endpoint", &form).await
    }

    async fn refresh(&self, tokens: &Value) -> Value {
        let token = ("refresh_token", text(&tokens["refresh_token"]));
        self.post("token_endpoint", &[("grant_type", "refresh_token"), token]).await
    }

    async fn poll(&self, device: &Value) -> Value {
        let grant = ("grant_type", "urn:ietf:params:oauth:grant-type:device_code");
        self.post("token_endpoint", &[grant, ("device_code", text(&device["device_code"]))]).await
    }

    /// The type and claims of a token that a published key has signed for `audience`.
    async fn verify(&self, token: &str, audience: &str) -> Option<(String, Value)> {
        let keys: JwkSet = self.get(self.endpoint("jwks_uri")).await.json().await.unwrap();
        let key = DecodingKey::from_jwk(keys.find(&jsonwebtoken::decode_header(token).ok()?.kid?)?).ok()?;
        let mut validation = Validation::new(Algorithm::ES256);
        validation.set_audience(&[audience]);
        validation.set_issuer(&[self.issuer.url()]);
        let token = jsonwebtoken::decode(token, &key, &validation).ok()?;
        Some((token.header.typ?, token.claims))
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn sent_back(answer: &Response) -> HashMap<String, String> {
    let location = answer.headers()["location"].to_str().unwrap();
    assert!(location.starts_with(CALLBACK), "{location}");
    Url::parse(location).unwrap().query_pairs().into_owned().collect()
}

#[tokio::test]
async fn a_code_gives_an_access_token_and_an_id_token_once() {
    let at = Fixture::start().await;
    let back = sent_back(&at.authorize(&[]).await);
    assert_eq!((back["state"].as_str(), back["iss"].as_str()), ("a b&c", at.issuer.url()));

    let tokens = at.redeem(&back["code"], VERIFIER, CALLBACK).await;
    let (typ, access) = at.verify(text(&tokens["access_token"]), "weave").await.unwrap();
    assert_eq!(
        json!([typ, access["sub"], access["groups"], access["client_id"], access["email"]]),
        json!(["at+jwt", "alice", ["finance", "staff"], "weave-dev", "alice@example.org"])
    );
    let (typ, id) = at.verify(text(&tokens["id_token"]), "weave-dev").await.unwrap();
    assert_eq!(json!([typ, id["nonce"], id["auth_time"]]), json!(["JWT", "once", access["auth_time"]]));
    assert_eq!(at.redeem(&back["code"], VERIFIER, CALLBACK).await["error"], "invalid_grant");
}

#[tokio::test]
async fn a_code_needs_its_verifier_and_its_redirect_uri() {
    let at = Fixture::start().await;
    for (verifier, redirect_uri) in [(CHALLENGE, CALLBACK), ("", CALLBACK), (VERIFIER, "http://127.0.0.1:1/")]
    {
        let back = sent_back(&at.authorize(&[]).await);
        assert_eq!(at.redeem(&back["code"], verifier, redirect_uri).await["error"], "invalid_grant");
    }
}

#[tokio::test]
async fn a_bad_authorization_request_gets_no_code() {
    let at = Fixture::start().await;
    for change in [
        ("redirect_uri", "https://example.org/callback"),
        ("redirect_uri", "http://127.0.0.1@example.org/"),
        ("redirect_uri", "ftp://127.0.0.1/"),
        ("client_id", "other"),
    ] {
        let answer = at.authorize(&[change]).await;
        assert_eq!((answer.status(), answer.headers().get("location")), (StatusCode::BAD_REQUEST, None));
    }
    for (change, error) in [
        (("code_challenge_method", "plain"), "invalid_request"),
        (("code_challenge", ""), "invalid_request"),
        (("response_type", "token"), "unsupported_response_type"),
        (("cancel", "true"), "access_denied"),
    ] {
        let back = sent_back(&at.authorize(&[change]).await);
        assert_eq!((back["error"].as_str(), back.get("code")), (error, None));
    }
}

#[tokio::test]
async fn the_page_has_a_button_for_each_person_and_keeps_text_as_text() {
    let at = Fixture::start().await;
    let page =
        at.authorize(&[("login_hint", "nobody"), ("state", "\"><script>")]).await.text().await.unwrap();
    assert!(!page.contains("<script>") && !page.contains("<b>") && !page.contains("<i>"), "{page}");

    assert!(!page.contains(&at.issuer.password()));

    // What a browser posts once the second person's button is pressed.
    let unescaped = |text: &str| {
        text.replace("&lt;", "<").replace("&gt;", ">").replace("&quot;", "\"").replace("&amp;", "&")
    };
    let field = |tag: &str| {
        let (name, rest) = tag.split_once("\" value=\"")?;
        (!name.contains('"')).then(|| (name.to_owned(), unescaped(rest.split('"').next().unwrap())))
    };
    let mut form: HashMap<_, _> = page.split(" name=\"").filter_map(field).collect();
    form.remove("cancel").unwrap();
    form.insert("password".into(), at.issuer.password());
    let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
    let back =
        sent_back(&at.http.post(at.endpoint("authorization_endpoint")).body(body).send().await.unwrap());
    let tokens = at.redeem(&back["code"], VERIFIER, CALLBACK).await;
    assert_eq!(at.verify(text(&tokens["access_token"]), "weave").await.unwrap().1["sub"], "<b>&\"");
}

#[tokio::test]
async fn nobody_signs_in_without_the_password() {
    let (at, other) = (Fixture::start().await, Fixture::start().await);
    let device = at.post("device_authorization_endpoint", &[]).await;
    for (password, status) in [("", 200), (other.issuer.password().as_str(), 403)] {
        let answer = at.authorize(&[("password", password)]).await;
        assert_eq!((answer.status().as_u16(), answer.headers().get("location")), (status, None));
        let page = text(&device["verification_uri_complete"]);
        assert_eq!(at.get(&format!("{page}&login_hint=alice&password={password}")).await.status(), status);
        assert_eq!(at.poll(&device).await["error"], "authorization_pending");
    }
}

#[tokio::test]
async fn a_refresh_token_works_once_and_can_be_revoked() {
    let at = Fixture::start().await;
    let first = at.redeem(&sent_back(&at.authorize(&[]).await)["code"], VERIFIER, CALLBACK).await;
    at.issuer.set_token_lifetime(Duration::from_secs(77));
    let second = at.refresh(&first).await;
    let (_, claims) = at.verify(text(&second["access_token"]), "weave").await.unwrap();
    assert_eq!(claims["exp"].as_i64().unwrap() - claims["iat"].as_i64().unwrap(), 77);
    assert_eq!(second["expires_in"], 77);
    assert_eq!(at.refresh(&first).await["error"], "invalid_grant");

    at.post("revocation_endpoint", &[("token", text(&second["refresh_token"]))]).await;
    assert_eq!(at.refresh(&second).await["error"], "invalid_grant");
}

#[tokio::test]
async fn a_device_waits_until_a_person_is_picked_or_cancels() {
    let at = Fixture::start().await;
    let device = at.post("device_authorization_endpoint", &[]).await;
    assert_eq!(at.poll(&device).await["error"], "authorization_pending");
    let (page, typed) = (text(&device["verification_uri"]), text(&device["user_code"]).to_lowercase());
    let page = format!("{page}?login_hint=alice&password={}", at.issuer.password());
    assert_eq!(at.get(&format!("{page}&user_code=AAAA")).await.status(), 400);
    assert_eq!(at.get(&format!("{page}&user_code={typed}")).await.status(), 200);
    let tokens = at.poll(&device).await;
    assert_eq!(at.verify(text(&tokens["access_token"]), "weave").await.unwrap().1["sub"], "alice");
    assert_eq!(at.poll(&device).await["error"], "expired_token");

    let device = at.post("device_authorization_endpoint", &[]).await;
    at.get(&format!("{}&cancel=true", text(&device["verification_uri_complete"]))).await;
    assert_eq!(at.poll(&device).await["error"], "access_denied");
}

#[tokio::test]
async fn a_test_can_rotate_the_key_and_send_the_issuer_away() {
    let at = Fixture::start().await;
    let old = at.issuer.token("alice");
    assert!(at.verify(&old, "weave").await.is_some());
    at.issuer.rotate_key();
    assert!(at.verify(&old, "weave").await.is_none());
    assert_eq!(at.verify(&at.issuer.token("stranger"), "weave").await.unwrap().1["groups"], json!([]));
    assert_eq!(at.issuer.key_fetches(), 3);

    at.issuer.set_away(true);
    assert_eq!(at.get(at.endpoint("jwks_uri")).await.status(), 503);
    at.issuer.set_away(false);
    assert_eq!(at.get(at.endpoint("jwks_uri")).await.status(), 200);
}

#[tokio::test]
async fn a_foreign_host_another_client_and_a_long_form_are_refused() {
    let at = Fixture::start().await;
    let foreign = at.http.get(at.endpoint("jwks_uri")).header("host", "example.org").send().await.unwrap();
    assert_eq!(foreign.status(), 403);
    let other = at.post("device_authorization_endpoint", &[("client_id", "other")]).await;
    assert_eq!(other["error"], "invalid_client");
    let long = at.post("device_authorization_endpoint", &[("scope", &"x".repeat(9000))]).await;
    assert_eq!(long["error"], "invalid_request");
}
