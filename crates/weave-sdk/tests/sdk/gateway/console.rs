//! The console's sign-in, as a browser goes through it.

use std::time::Duration;

use reqwest::Response;
use serde_json::{Value, json};

use super::{Office, send};
use crate::fixture::id;

fn location(response: &Response) -> String {
    response.headers()["location"].to_str().unwrap().to_owned()
}

fn set_cookie<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    let mut cookies = response.headers().get_all("set-cookie").iter().map(|value| value.to_str().unwrap());
    cookies.find(|cookie| cookie.split('=').next().unwrap().contains(name))
}

fn cookie(response: &Response, name: &str) -> String {
    set_cookie(response, name).unwrap().split(';').next().unwrap().to_owned()
}

impl Office {
    async fn open(&self, url: &str, cookie: &str) -> Response {
        self.http.get(url).header("cookie", cookie).send().await.unwrap()
    }

    /// The URL to which the issuer sends the browser back, and the browser's cookie.
    async fn begin(&self, name: &str, query: &str) -> (String, String) {
        let begun = self.open(&self.url(&format!("/_console/sign-in?{query}")), "").await;
        let picked = format!("{}&login_hint={name}&password={}", location(&begun), self.issuer.password());
        let at_issuer = self.open(&picked, "").await;
        (location(&at_issuer), cookie(&begun, "sign-in"))
    }

    pub(super) async fn sign_in(&self, name: &str) -> String {
        let (callback, pending) = self.begin(name, "").await;
        cookie(&self.open(&callback, &pending).await, "session")
    }

    pub(super) async fn api(&self, session: &str, route: &str, body: Value) -> (u16, Value) {
        let request =
            self.http.post(self.url(&format!("/_console/api/{route}"))).header("origin", self.url(""));
        let response = request.header("cookie", session).json(&body).send().await.unwrap();
        (response.status().as_u16(), response.json().await.unwrap())
    }
}

#[tokio::test]
async fn an_approver_signs_in_decides_as_themselves_and_signs_out() {
    let office = Office::new().await;
    office.rpc(&office.issuer.token("support-1"), "SendMessage", send("ask", json!({}))).await;
    assert_eq!(
        office.api("", "session", json!({})).await,
        (401, json!({"error": "sign in first", "issuers": ["corp"]}))
    );

    let session = office.sign_in("finance-1").await;
    let (_, about) = office.api(&session, "session", json!({})).await;
    assert_eq!((&about["user"]["subject"], &about["isOperator"]), (&json!("finance-1"), &json!(false)));
    for route in ["agents", "runs", "edges", "decisions", "changes", "tasks", "cancel-task", "set-standing"] {
        assert_eq!(office.api(&session, route, json!({})).await.0, 403, "{route}");
    }
    let inbox = async |session| office.api(session, "approval-agents", json!({})).await.1;
    assert_eq!(inbox(&session).await, json!({"agents": [id("front")], "unanswered": 0}));
    let requester = office.sign_in("support-1").await;
    assert_eq!(inbox(&requester).await["agents"], json!([]));

    let request =
        office.api(&session, "approvals", json!({"agent": id("front")})).await.1["requests"][0].clone();
    let verdict = json!({"agent": id("front"), "id": request["id"], "digest": request["digest"], "decision": "approved"});
    assert_eq!(office.api(&requester, "decide", verdict.clone()).await.0, 403);
    let (status, answer) = office.api(&session, "decide", verdict).await;
    assert_eq!((status, &answer["votes"][0]["user"]["subject"]), (200, &json!("finance-1")), "{answer}");

    assert_eq!(office.api(&session, "sign-out", json!({})).await.0, 200);
    assert_eq!(office.api(&session, "session", json!({})).await.0, 401);
    assert_eq!(office.api(&requester, "session", json!({})).await.0, 200);
    office.gateway.stop().await;
    let log = std::fs::read_to_string(office.site.path("gateway/audit.jsonl")).unwrap();
    for event in ["SIGNED_IN", "SIGNED_OUT"] {
        assert!(log.lines().any(|line| line.contains(event) && line.contains("corp/finance-1")), "{event}");
    }
}

#[tokio::test]
async fn another_sites_request_is_refused_and_the_cookie_opens_nothing_but_the_console() {
    let office = Office::new().await;
    let session = office.sign_in("finance-1").await;
    for route in ["session", "sign-out", "decide", "approval-agents"] {
        for origin in [None, Some("null"), Some("https://example.org"), Some("http://127.0.0.1:1")] {
            let request =
                office.http.post(office.url(&format!("/_console/api/{route}"))).header("cookie", &session);
            let request =
                origin.into_iter().fold(request, |request, origin| request.header("origin", origin));
            assert_eq!(
                request.json(&json!({})).send().await.unwrap().status(),
                403,
                "{route} from {origin:?}"
            );
        }
        assert!(
            office
                .open(&office.url(&format!("/_console/api/{route}")), &session)
                .await
                .status()
                .is_client_error()
        );
    }
    assert_eq!(
        office.request("ListTasks", json!({})).header("cookie", &session).send().await.unwrap().status(),
        401
    );
    assert_eq!(office.api(&session, "session", json!({})).await.0, 200);

    let page = office.open(&office.url("/_console/"), "").await;
    assert!(page.headers()["content-security-policy"].to_str().unwrap().contains("frame-ancestors 'none'"));
    assert_eq!(location(&office.open(&office.url("/_console"), "").await), office.url("/_console/"));
}

#[tokio::test]
async fn a_sign_in_ends_only_in_its_own_browser_once_and_only_in_the_console() {
    let office = Office::new().await;
    let (callback, pending) = office.begin("finance-1", "next=%23/approvals/a/b").await;
    let (_, anothers) = office.begin("support-1", "").await;
    let of_another_issuer = callback.replace("iss=http", "iss=https");
    for (url, cookie) in [(&callback, ""), (&callback, &anothers), (&of_another_issuer, &pending)] {
        let refused = office.open(url, cookie).await;
        assert!(refused.status().is_client_error() && set_cookie(&refused, "session").is_none(), "{url}");
    }
    let ended = office.open(&callback, &pending).await;
    assert_eq!(location(&ended), office.url("/_console/#/approvals/a/b"));
    assert!(set_cookie(&ended, "session").unwrap().contains("; HttpOnly; SameSite=Lax"));
    assert_eq!(office.open(&callback, &pending).await.status(), 403);

    for next in ["https://example.org", "//example.org", "%23/%0d%0aSet-Cookie:a=b"] {
        let (callback, pending) = office.begin("finance-1", &format!("next={next}")).await;
        assert_eq!(location(&office.open(&callback, &pending).await), office.url("/_console/"));
    }
}

#[tokio::test]
async fn behind_tls_cookies_are_secure_and_bound_to_the_host() {
    let office = Office::with(|_, name, settings| {
        if name == "gateway" {
            settings["gateway"]["tls_ends_before"] = true.into();
            settings["gateway"]["public_url"] = "https://agents.example.org".into();
        }
    })
    .await;
    let begun = office.open(&office.url("/_console/sign-in?fresh=1"), "").await;
    let cookie = set_cookie(&begun, "sign-in").unwrap();
    assert!(cookie.starts_with("__Host-") && cookie.contains("; Path=/; Secure; HttpOnly"), "{cookie}");
    for part in
        ["redirect_uri=https%3A%2F%2Fagents.example.org%2F_console%2Fcallback", "S256", "prompt=login"]
    {
        assert!(location(&begun).contains(part), "{part}");
    }
}

#[tokio::test]
async fn a_session_outlasts_its_access_token_and_an_outage_of_the_issuer() {
    let office = Office::new().await;
    office.issuer.set_token_lifetime(Duration::from_secs(3));
    let session = office.sign_in("finance-1").await;
    office.issuer.set_away(true);
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert_eq!(office.api(&session, "session", json!({})).await.0, 503);

    office.issuer.set_token_lifetime(Duration::from_secs(600));
    office.issuer.set_away(false);
    let at_once = futures::future::join_all((0..8).map(|_| office.api(&session, "session", json!({})))).await;
    assert!(at_once.iter().all(|(status, _)| *status == 200), "{at_once:?}");
}
