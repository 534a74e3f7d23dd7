use std::{
    fs::{self, Permissions},
    future,
    os::unix::fs::PermissionsExt,
    time::Duration,
};

use bytes::Bytes;
use futures::future::join_all;
use http::Response;
use http_body_util::Full;
use serde_json::json;
use weave::transport::{LocalLimits, LocalListener};

use super::{Company, TICKS};

const WHO: &[&str] = &["call", "worker", "who"];

impl Company {
    fn expire(&self, person: &str) {
        let mut login = self.kept(person);
        login["received_at"] = 0.into();
        self.keep(person, &login);
    }
}

#[tokio::test]
async fn commands_that_run_at_once_share_a_refresh() {
    let company = Company::start().await;
    company.sign_in("support").await;
    for _ in 0..3 {
        let before = company.kept("support");
        company.expire("support");
        for ran in join_all((0..6).map(|_| company.run("support", WHO))).await {
            assert_eq!(ran.exits(0).stdout, "user:corp/support\n");
        }
        assert_ne!(company.kept("support")["refresh_token"], before["refresh_token"]);
    }
}

#[tokio::test]
async fn a_refused_token_is_replaced_and_else_a_sign_in_is_asked_for() {
    let company = Company::start().await;
    company.sign_in("support").await;
    let mut login = company.kept("support");
    let mut claims = company.issuer.claims("support");
    claims["exp"] = 1.into();
    login["access_token"] = company.issuer.sign("at+jwt", &claims).into();
    company.keep("support", &login);
    company.run("support", WHO).await.exits(0);

    login["refresh_token"] = json!(null);
    company.keep("support", &login);
    company
        .run("support", WHO)
        .await
        .exits(4)
        .says("401")
        .says(&format!("run `weave login {}`", company.url));
}

#[tokio::test]
async fn an_issuer_that_is_away_ends_no_sign_in() {
    let company = Company::start().await;
    company.sign_in("support").await;
    company.issuer.set_away(true);
    let mut due = company.kept("support");
    due["received_at"] = (due["received_at"].as_i64().unwrap() - 571_000).into();
    company.keep("support", &due);
    company.run("support", WHO).await.exits(0);

    company.expire("support");
    company.run("support", WHO).await.exits(4).says("cannot refresh").says("still signed in");
    company.issuer.set_away(false);
    company.run("support", WHO).await.exits(0);

    company.issuer.set_away(true);
    company.run("support", &["logout"]).await.exits(4).says("forgotten, but not revoked");
    assert_eq!(company.kept("support"), json!(null));
}

#[tokio::test]
async fn a_stream_outlasts_its_tokens_with_no_event_lost_or_repeated() {
    let company = Company::start().await;
    company.issuer.set_token_lifetime(Duration::from_secs(3));
    company.sign_in("support").await;
    let all: String = (1..=TICKS).map(|number| format!("{number} ")).collect();
    for binding in ["jsonrpc", "rest"] {
        let ran = company.run("support", &["call", "worker", "tick", "--binding", binding]).await.exits(0);
        assert_eq!(ran.stdout, format!("{all}\n"));
    }
    let audit = fs::read_to_string(company.dir.path().join("worker.jsonl")).unwrap();
    assert!(audit.contains("SubscribeToTask"), "no stream was resumed");
}

#[tokio::test]
async fn a_damaged_or_open_file_is_named_and_not_quoted() {
    let company = Company::start().await;
    company.sign_in("support").await;
    let (file, mut login) = (company.token_file("support"), company.kept("support"));
    let whole = fs::read_to_string(&file).unwrap();
    let token = login["refresh_token"].as_str().unwrap().to_owned();
    login["received_at"] = token.as_str().into();
    for (content, cause) in [
        (whole[..whole.len() - 9].to_owned(), "it ends too early"),
        (format!("{whole}{token}"), "it is not JSON"),
        (json!({"logins": [login]}).to_string(), "a value is missing or wrong"),
        (whole.replace(&company.url, "http://gateway.invalid"), "a value is missing or wrong"),
    ] {
        fs::write(&file, content).unwrap();
        for command in [WHO, &["login", &company.url], &["logout"]] {
            let ran =
                company.run("support", command).await.exits(2).says("tokens.json is damaged").says(cause);
            assert!(!ran.stderr.contains(&token));
        }
    }
    fs::write(&file, whole).unwrap();
    fs::set_permissions(&file, Permissions::from_mode(0o640)).unwrap();
    company.run("support", WHO).await.exits(2).says("open to other users").says("chmod 600");
}

#[tokio::test]
async fn a_token_goes_only_to_its_gateway_and_is_never_shown() {
    let company = Company::start().await;
    let mut shown = vec![company.sign_in("support").await];
    let mut login = company.kept("support");

    // It quotes the token, and sends some requests on to the real gateway.
    let listener = LocalListener::bind("127.0.0.1:0".parse().unwrap()).await.unwrap();
    let (other, real) = (format!("http://{}", listener.local_addr().unwrap()), company.url.clone());
    let _server =
        listener.serve(LocalLimits { max_connections: 8, connection_lifetime: None }, move |request| {
            let quoted = format!("saw {:?}", request.headers().get("authorization"));
            let answer = Response::builder()
                .status(if request.uri().path() == "/_inbox" { 307 } else { 500 })
                .header("location", format!("{real}/_inbox"));
            let body = Bytes::from(json!({"error": {"message": quoted}}).to_string());
            future::ready(answer.body(Full::new(body)).unwrap())
        });
    let elsewhere = ["call", "worker", "who", "--gateway", &other];
    company.run("support", &elsewhere).await.exits(4).says("not signed in");

    shown.push(company.run("support", WHO).await.exits(0));
    shown.push(company.run("support", &["login", "--status", "--json"]).await.exits(0));
    login["gateway"] = other.as_str().into();
    company.keep("support", &login);
    shown.push(company.run("support", WHO).await.exits(4).says("Bearer ****"));
    shown.push(company.run("support", &["login", "--status"]).await.exits(1).says("follows no redirect"));

    let logs = ["gateway.log", "gateway.jsonl", "worker.jsonl"];
    let logs = logs.map(|name| fs::read_to_string(company.dir.path().join(name)).unwrap());
    for text in shown.into_iter().flat_map(|ran| [ran.stdout, ran.stderr]).chain(logs) {
        for token in ["access_token", "refresh_token"].map(|name| login[name].as_str().unwrap()) {
            assert!(!text.contains(token), "{text}");
        }
    }
}
