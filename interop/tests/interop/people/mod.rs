//! People sign in at a real Keycloak, and reach agents through `weave gateway`.

mod assistant;
mod company;

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use reqwest::{Client, Response, StatusCode};
use serde_json::{Value, json};

use self::company::{Company, SIGN_IN};
use crate::harness::{Browser, chunks, eventually, output};

const APPROVE: &str = "button:text-is('Approve')";
const APPROVERS: [&str; 2] = ["first-approver", "second-approver"];

// One test, because Keycloak takes half a minute to start, and the last part searches what all the others left.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Keycloak, Chromium and Python; run by cargo xtask interop"]
async fn people_of_keycloak_ask_and_approve_and_leave_no_token_behind() {
    let mut company = Company::start().await;
    the_official_client_works_with_a_bearer_token(&company).await;
    only_a_persons_access_token_for_the_gateway_is_taken(&company).await;
    weave_login_signs_in_by_browser_and_by_device_code(&company).await;
    a_refund_is_paid_once_when_two_of_finance_have_approved(&mut company).await;
    an_operator_finds_the_run_and_its_approvers(&company).await;
    assistant::an_agent_with_no_key_uses_tools_a_model_and_its_persons_calendar(&mut company).await;
    company.stop();
    no_file_holds_a_token(&company);
}

async fn the_official_client_works_with_a_bearer_token(company: &Company) {
    let mut client = company.client("requester").await;
    let card = client.call("GetAgentCard", json!({})).await;
    let discovery = format!("{}/.well-known/openid-configuration", company.keycloak.url);
    assert!(card["securitySchemes"].to_string().contains(&discovery), "{card}");

    assert_eq!(output(&client.send("echo", json!({"text": "hello"})).await)["text"], "hello");
    let events = client.stream("count", json!({"data": {"to": 3}})).await;
    let counted = Vec::from_iter(chunks(&events).iter().map(|chunk| &chunk["artifact"]["parts"][0]["text"]));
    assert_eq!(counted, ["1", "2", "3"]);
}

async fn only_a_persons_access_token_for_the_gateway_is_taken(company: &Company) {
    let keycloak = &company.keycloak;
    let ours = keycloak.tokens_of("requester", SIGN_IN).await;
    let programs = keycloak.tokens_of_program("batch-job").await;
    let wikis = keycloak.tokens_of("requester", "wiki").await;
    let text = |token: &Value| token.as_str().unwrap().to_owned();
    let [good, id, program] = [&ours["access_token"], &ours["id_token"], &programs["access_token"]].map(text);
    // So it is not their audience for which they are refused.
    assert_eq!(
        (&claims(&id)["aud"], &claims(&program)["aud"]),
        (&json!([SIGN_IN, "weave"]), &json!("weave"))
    );

    let (signed, signature) = good.rsplit_once('.').unwrap();
    let (header, body) = signed.split_once('.').unwrap();
    let encoded = |json: Value| BASE64_URL_SAFE_NO_PAD.encode(json.to_string());
    let mut promoted = claims(&good);
    promoted["groups"] = json!(["support", "operators"]);

    let list = async |token: &str| post(company, token, "desk", "ListTasks", json!({})).await;
    assert_eq!(list(&good).await.status(), StatusCode::OK);
    for (what, token) in [
        ("an ID token", id),
        ("a refresh token", text(&ours["refresh_token"])),
        ("a client-credentials token", program),
        ("a token for another audience", text(&wikis["access_token"])),
        ("a token with changed claims", format!("{header}.{}.{signature}", encoded(promoted))),
        ("a token with no algorithm", format!("{}.{body}.", encoded(json!({"alg": "none"})))),
        ("a token with no signature", format!("{signed}.")),
    ] {
        let answer = list(&token).await;
        assert_eq!(answer.status(), StatusCode::UNAUTHORIZED, "{what}");
        let challenge = answer.headers()["www-authenticate"].to_str().unwrap();
        assert!(
            challenge.starts_with("Bearer ") && challenge.contains("invalid_token"),
            "{what}: {challenge}"
        );
    }
}

async fn weave_login_signs_in_by_browser_and_by_device_code(company: &Company) {
    for flag in ["--no-browser", "--device"] {
        let home = tempfile::tempdir().unwrap();
        let mut login = company.weave(home.path(), &["login", flag]);
        let page = login.wait_for(|line| line.strip_prefix("  http").map(|rest| format!("http{rest}"))).await;
        let mut browser = Browser::start();
        browser.open(&page).await;
        company.keycloak.sign_in(&mut browser, "requester").await;
        if flag == "--device" {
            browser.click("[name=accept]").await;
        }
        login.wait_for(|line| line.contains("requester@example.org").then_some(())).await;
        browser.close().await;

        let mut call = company.weave(home.path(), &["call", "desk", "echo", "--text", "hello"]);
        call.wait_for(|line| (line == "hello").then_some(())).await;
        let mut logout = company.weave(home.path(), &["logout"]);
        logout.wait_for(|line| line.starts_with("signed out").then_some(())).await;
    }
}

async fn a_refund_is_paid_once_when_two_of_finance_have_approved(company: &mut Company) {
    let mut requester = company.client("requester").await;
    let order = json!({"order": "A-1", "cents": 250_000});
    let relay = json!({"data": {"target": "payments", "capability": "refund", "input": order}});
    let mut send = requester.message("relay", relay);
    send["configuration"] = json!({"returnImmediately": true});
    let task = json!({"id": requester.call("SendMessage", send).await["task"]["id"]});

    let mut first = company.browser(APPROVERS[0], &format!("{}/_console/", company.url)).await;
    let shown = first.read(".request:has-text('0 of 2')").await;
    for words in ["A large refund", "A-1", "Support Requester", "desk"] {
        assert!(shown.contains(words), "{words} is not in {shown}");
    }
    assert_eq!(first.count("nav >> text=/Overview|Agents|Runs|Decisions/").await, 0);
    first.click("text=Open request").await;
    first.read("h1:text-is('Approval')").await;
    let address = first.address().await;

    // The requester is in finance too, and the outsider is not.
    for person in ["requester", "outsider"] {
        let mut browser = company.browser(person, &address).await;
        browser.read("text=No such request waits for you").await;
        browser.click("text=All approvals").await;
        browser.read("text=Nothing waits for you").await;
        assert_eq!(browser.close().await, json!([]));
        assert_eq!(approve(company, person, &address).await, StatusCode::FORBIDDEN, "{person}");
    }

    first.click(APPROVE).await;
    first.read("text=You have approved. It waits for 1 more person.").await;
    first.click("text=Sign out").await;
    first.read("#kc-logout, #kc-page-title").await;
    first.open(&address).await;
    first.read("a:text-is('Sign in')").await;
    assert_eq!(first.close().await, json!([]));
    company.restart("payments").await;
    company.restart("desk").await;
    assert_eq!(approve(company, APPROVERS[0], &address).await, StatusCode::FORBIDDEN);

    // As from a link in a chat message, on a phone.
    let mut second = company.browser(APPROVERS[1], &address).await;
    second.resize(390).await;
    second.read(".request:has-text('1 of 2') .votes li:has-text('First Approver')").await;
    assert_eq!(second.overflowing("body, .panel").await, json!([]));
    assert_eq!(company.payments(), [] as [Value; 0]);
    second.click(APPROVE).await;
    second.read(".request:has-text('2 of 2') .badge:text-is('Approved')").await;
    assert_eq!(second.close().await, json!([]));

    let is_open = |task: &Value| {
        ["SUBMITTED", "WORKING", "AUTH_REQUIRED"]
            .iter()
            .any(|it| task["status"]["state"] == format!("TASK_STATE_{it}"))
    };
    let ended =
        eventually(async || Some(requester.call("GetTask", task.clone()).await).filter(|it| !is_open(it)));
    assert_eq!(output(&ended.await)["text"], "paid");
    let [payment] = company.payments().try_into().unwrap();
    let user: Value = payment["headers"]["x-weave-user"].as_str().unwrap().parse().unwrap();
    assert_eq!(
        (&payment["order"]["order"], &user["email"]),
        (&json!("A-1"), &json!("requester@example.org"))
    );
}

async fn an_operator_finds_the_run_and_its_approvers(company: &Company) {
    let address = format!("{}/_console/#/runs?search=Requester+refund", company.url);
    let mut browser = company.browser("operator", &address).await;
    browser.click("tr:has-text('Completed'):has-text('Support Requester') a.run:text-is('relay')").await;
    browser.read(".tree summary:has-text('calls payments'):has-text('Completed')").await;
    for name in ["First Approver", "Second Approver"] {
        browser
            .read(&format!("[aria-label=Approvals] .answers li:has-text('Approved'):has-text('{name}')"))
            .await;
    }
    assert_eq!(browser.close().await, json!([]));
}

fn no_file_holds_a_token(company: &Company) {
    let (tokens, folder) = (company.keycloak.issued(), company.domain.folder());
    let files = Vec::from_iter(files_under(folder).into_iter().map(|path| {
        let text = String::from_utf8_lossy(&fs::read(&path).unwrap()).into_owned();
        (path.strip_prefix(folder).unwrap().display().to_string(), text)
    }));
    let holding =
        |piece: &str| Vec::from_iter(files.iter().filter(|it| it.1.contains(piece)).map(|it| &it.0));

    // The list has the tokens that only the console saw, and the search can read what the agents wrote.
    let second =
        Vec::from_iter(tokens.iter().map(|it| claims(it)).filter(|it| it["name"] == "Second Approver"));
    let subject = second[0]["sub"].as_str().unwrap();
    let kinds = tokens.iter().map(|it| claims(it)).filter(|it| it["sub"] == subject);
    let kinds = BTreeSet::from_iter(kinds.map(|it| it["typ"].as_str().unwrap().to_owned()));
    assert_eq!(Vec::from_iter(kinds), ["Bearer", "ID", "Refresh"]);
    let found = holding(subject);
    for file in ["payments/tasks.db", "payments/audit.jsonl", "gateway/audit.jsonl", "hub/tasks.db"] {
        assert!(found.iter().any(|path| path.contains(file)), "{file} is not among {found:?}");
    }
    assert!(holding("listening").iter().filter(|path| path.ends_with(".log")).count() >= 4);

    for token in &tokens {
        // A database may split a long value between pages, and a log may cut it short.
        let (signed, signature) = token.rsplit_once('.').unwrap();
        let body = signed.split_once('.').unwrap().1;
        for piece in [&body[..100], &signature[..32], &signature[signature.len() - 32..]] {
            assert_eq!(holding(piece), [] as [&String; 0], "{}", claims(token));
        }
    }
}

/// Answers the request at `address` without the console, which shows no button to those who may not.
async fn approve(company: &Company, person: &str, address: &str) -> StatusCode {
    let decision = json!({"id": address.rsplit('/').next(), "decision": "approved"});
    post(company, &company.access_token(person).await, "payments", "DecideApproval", decision).await.status()
}

async fn post(company: &Company, token: &str, agent: &str, method: &str, params: Value) -> Response {
    let request = Client::builder().no_proxy().build().unwrap().post(format!("{}/{agent}/", company.url));
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
    request.bearer_auth(token).header("a2a-version", "1.0").json(&call).send().await.unwrap()
}

fn claims(token: &str) -> Value {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1).unwrap()).unwrap()).unwrap()
}

fn files_under(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.into()],
    }
}
