//! What agents make of a person.

use std::sync::Arc;

use serde_json::{Value, json};
use weave::{
    User,
    a2a::{ErrorKind, Server},
    prelude::*,
    transport::{Listener, ServerSettings},
};

use super::{Office, send};
use crate::fixture::id;

#[tokio::test]
async fn the_person_reaches_the_context_and_the_audit_log_of_every_hop() {
    let office = Office::new().await;
    let token = office.token_with("at+jwt", "support-1", json!({"auth_time": 1000}));
    let user = json!({
        "issuer": "corp",
        "subject": "support-1",
        "groups": ["support"],
        "email": "support-1@example.org",
        "name": "support-1",
        "auth_time": 1000,
    });
    let first = office.call(&token, "whoami", json!({})).await;
    assert_eq!(first, json!({"user": user, "caller": id("gateway"), "chain": []}));
    let second = office.call(&token, "relay", json!({})).await;
    assert_eq!(second, json!({"user": user, "caller": id("front"), "chain": [id("gateway")]}));
    office.gateway.stop().await;
    office.front.stop().await;
    for name in ["gateway", "front"] {
        let records = office.site.audit_records(&format!("{name}/audit.jsonl"));
        assert!(
            !records.is_empty() && records.iter().all(|record| record.to_string().contains("support-1")),
            "{records:?}"
        );
    }
}

#[cfg(feature = "rego")]
#[tokio::test]
async fn policy_sees_the_person_at_the_gateway_and_at_each_agent() {
    for strict in ["gateway", "front", "back"] {
        let office = Office::with(|site, name, settings| {
            if name == strict {
                let policy = "package weave.authz\nallow if \"finance\" in input.user.groups\n";
                settings["authorization"] = json!({"policy_files": [site.write("people.rego", policy)]});
            }
        })
        .await;
        let allowed = office.call(&office.issuer.token("finance-1"), "relay", json!({})).await;
        assert_eq!(allowed["user"]["subject"], "finance-1");
        let denied =
            office.rpc(&office.issuer.token("support-1"), "SendMessage", send("relay", json!({}))).await;
        let is_denied = denied["error"].to_string().contains("PERMISSION_DENIED");
        let has_failed = denied["result"]["task"]["status"]["state"] == "TASK_STATE_FAILED";
        assert!(if strict == "back" { has_failed } else { is_denied }, "{strict}: {denied}");
    }
}

#[cfg(feature = "rego")]
#[tokio::test]
async fn a_demand_of_the_gateways_own_policy_refuses_the_call_since_no_task_can_wait() {
    let office = Office::with(|site, name, settings| {
        if name == "gateway" {
            let demand =
                r#"require_approval contains {"approvers": ["group:corp/finance"]} if input.arguments.large"#;
            let policy = site.write("people.rego", format!("package weave.authz\nallow := true\n{demand}\n"));
            settings["authorization"] = json!({"policy_files": [policy]});
        }
    })
    .await;
    let token = office.issuer.token("support-1");
    let refused = office.rpc(&token, "SendMessage", send("count", json!({"large": true}))).await;
    assert!(refused["error"]["message"].as_str().unwrap().contains("cannot wait"), "{refused}");
    assert_eq!(office.call(&token, "count", json!({})).await["count"], 1);
}

#[cfg(feature = "rego")]
#[tokio::test]
async fn under_the_starter_policy_a_gateway_that_never_saw_a_task_serves_it_and_approvers_see_all_that_was_sent()
 {
    let data = json!({"people": {
        "grants": {"group:corp/support": ["whoami"]},
        "approvals": {"whoami": {"over": 0, "approvers": ["group:corp/finance"], "quorum": 1}},
    }});
    let of_gateway = std::sync::OnceLock::new();
    let mut office = Office::with(|site, name, settings| {
        let policy = concat!(env!("CARGO_MANIFEST_DIR"), "/../../policies/people/policy.rego");
        let data = site.write("data.json", data.to_string());
        settings["authorization"] = json!({"policy_files": [policy], "data_files": [data]});
        if name == "gateway" {
            of_gateway.get_or_init(|| settings.clone());
        }
    })
    .await;
    let (token, mut request) = (office.issuer.token("support-1"), send("whoami", json!({"amount": 7})));
    (request["metadata"], request["message"]["metadata"]["payee"]) =
        (json!({"amount": 9000}), "other".into());
    let task = office.rpc(&token, "SendMessage", request).await["result"]["task"]["id"].clone();

    office.gateway.stop().await;
    let mut settings = of_gateway.get().unwrap().clone();
    settings["agent"]["data_dir"] = json!(office.site.path("another"));
    office.gateway = Agent::from_value(settings).unwrap().start().await.unwrap();
    let state = async |method| {
        office.rpc(&token, method, json!({"id": task})).await["result"]["status"]["state"].clone()
    };
    assert_eq!(state("GetTask").await, "TASK_STATE_AUTH_REQUIRED");
    assert_eq!(office.rpc(&token, "ListTasks", json!({})).await["result"]["tasks"][0]["id"], task);
    let listed = office.rpc(&office.issuer.token("finance-1"), "ListApprovals", json!({})).await;
    let whole = json!({"parts": [{"data": {"amount": 7}}], "metadata": {"payee": "other"}, "requestMetadata": {"amount": 9000}});
    assert_eq!(listed["result"]["approvals"][0]["action"], whole);
    assert_eq!(state("CancelTask").await, "TASK_STATE_CANCELED");
}

#[tokio::test]
async fn a_token_that_shows_no_sign_in_may_call_but_not_approve() {
    let office = Office::new().await;
    office.rpc(&office.issuer.token("support-1"), "SendMessage", send("ask", json!({}))).await;
    let bare =
        office.token_with("at+jwt", "finance-1", json!({"auth_time": null, "email": null, "name": null}));
    let request = office.rpc(&bare, "ListApprovals", json!({})).await["result"]["approvals"][0]["id"].clone();
    let approval = json!({"id": request, "decision": "approved"});
    let refused = office.rpc(&bare, "DecideApproval", approval.clone()).await;
    assert!(refused["error"]["message"].as_str().unwrap().contains("shows no sign-in"), "{refused}");
    let answer = office.rpc(&office.issuer.token("finance-1"), "DecideApproval", approval).await;
    assert_eq!(answer["result"]["decision"], "approved");
}

#[tokio::test]
async fn one_persons_task_context_and_key_are_not_anothers() {
    let office = Office::new().await;
    let [owner, other] = ["support-1", "support-2"].map(|name| office.issuer.token(name));
    let mut ask = send("ask", json!({}));
    ask["message"]["contextId"] = "shared".into();
    let start = async |token| {
        let request = office.request("SendMessage", ask.clone()).header("idempotency-key", "one");
        let answer: Value = request.bearer_auth(token).send().await.unwrap().json().await.unwrap();
        answer["result"]["task"]["id"].as_str().unwrap_or_else(|| panic!("{answer}")).to_owned()
    };
    let task = start(&owner).await;
    let mut follow_up = send("ask", json!({}));
    follow_up["message"]["taskId"] = task.clone().into();
    for (method, params) in [
        ("GetTask", json!({"id": task})),
        ("CancelTask", json!({"id": task})),
        ("SubscribeToTask", json!({"id": task})),
        ("ListTaskPushNotificationConfigs", json!({"taskId": task})),
        ("SendMessage", follow_up),
    ] {
        let answer = office.post(&other, method, params).await.text().await.unwrap();
        assert!(answer.contains("TASK_NOT_FOUND"), "{method}: {answer}");
    }
    let listed =
        async |token| office.rpc(token, "ListTasks", json!({"contextId": "shared"})).await["result"].clone();
    assert_eq!(listed(&other).await["totalSize"], 0);
    assert_eq!(listed(&owner).await["tasks"][0]["id"], task);
    assert_ne!(start(&other).await, task);
    assert_eq!(start(&owner).await, task);

    // A client's own header does not pick the person, and the gateway by itself owns nobody's tasks.
    let owners_id = User::new("corp", "support-1").unwrap().id().to_string();
    let request = office.request("GetTask", json!({"id": task})).header("weave-user", owners_id);
    assert!(
        request.bearer_auth(&other).send().await.unwrap().text().await.unwrap().contains("TASK_NOT_FOUND")
    );
    let own =
        office.gateway.outbound().client("front").unwrap().get_task(weave::a2a::TaskId::from(&*task)).await;
    assert_eq!(own.unwrap_err().kind(), ErrorKind::TaskNotFound);
}

#[tokio::test]
async fn any_text_is_a_subject_with_its_own_memory_at_every_hop() {
    let office = Office::new().await;
    for subject in
        ["a/b", "a_2fb", "a%2Fb", "A/B", "auth0|1", "../x", "*", " ", "名前\u{1f600}", "a\r\nb: \"c\"\0"]
    {
        let token = office.token_with("at+jwt", "support-1", json!({"sub": subject}));
        assert_eq!(office.call(&token, "relay", json!({})).await["user"]["subject"], subject);
        for count in [1, 2] {
            assert_eq!(office.call(&token, "count", json!({})).await["count"], count, "{subject:?}");
            assert_eq!(
                office.call(&token, "relay", json!({"to": "count"})).await["count"],
                count,
                "{subject:?}"
            );
        }
        let user = User::new("corp", subject).unwrap();
        assert_eq!(User::from_id(user.id()), Some(user));
    }
}

#[tokio::test]
async fn one_person_does_not_use_up_anothers_rate() {
    let office = Office::with(|_, name, settings| {
        if name == "front" {
            settings["limits"] = json!({"requests_per_second": 0.001, "burst": 3});
        }
    })
    .await;
    for name in ["support-1", "finance-1"] {
        let (token, mut answers) = (office.issuer.token(name), Vec::new());
        for _ in 0..4 {
            answers.push(office.rpc(&token, "SendMessage", send("whoami", json!({}))).await.to_string());
        }
        let limited = Vec::from_iter(answers.iter().map(|answer| answer.contains("RATE_LIMITED")));
        assert_eq!(limited, [false, false, false, true], "{answers:?}");
    }
}

#[tokio::test]
async fn only_a_listed_gateway_is_believed_at_any_hop() {
    for doubter in ["front", "back"] {
        let office = Office::with(|_, name, settings| {
            if name == doubter {
                settings["people"] = json!({});
            }
        })
        .await;
        let answer =
            office.rpc(&office.issuer.token("support-1"), "SendMessage", send("relay", json!({}))).await;
        assert!(answer["result"]["task"]["artifacts"].is_null(), "{answer}");
        assert!(
            doubter == "back" || answer["error"]["message"].as_str().unwrap().contains("people.gateways"),
            "{answer}"
        );
    }
    let office = Office::new().await;
    let mut settings = office.site.settings("liar");
    settings["peers"] = json!({"front": {"address": office.front.local_addr()}});
    let liar = Config::from_value(settings).unwrap().outbound().await.unwrap();
    assert!(liar.call::<_, Value>("front", "whoami", &json!({})).await.is_ok());
    let liar = liar.for_user(User::new("corp", "finance-1").unwrap().with_groups(["finance"]));
    assert!(matches!(
        liar.call::<_, Value>("front", "whoami", &json!({})).await,
        Err(CallError::Denied { .. })
    ));
    assert!(matches!(liar.approvals("front").unwrap().list("").await, Err(CallError::Denied { .. })));
}

/// Such an agent reads no `Weave-User`, and would take every person's request for the gateway's own.
#[tokio::test]
async fn an_agent_that_knows_no_people_refuses_each_request_for_one_and_the_caller_is_told_why() {
    let office = Office::new().await;
    let (identity, _provider) = office.site.ca.identity(&id("old")).unwrap();
    let listener =
        Listener::bind("127.0.0.1:0".parse().unwrap(), identity, ServerSettings::default()).await.unwrap();
    let bindings = Server::new(office.front.outbound().client("back").unwrap())
        .custom_methods(weave::client::OWN_METHODS);
    let bindings = Arc::new(bindings);
    let old = listener.serve(move |_, mut request| {
        request.headers_mut().remove("weave-user");
        let bindings = bindings.clone();
        async move { bindings.respond((), request).await }
    });
    let mut settings = office.site.settings("gateway-2");
    settings["peers"] = json!({"old": {"address": old.local_addr()}});
    let gateway = Config::from_value(settings).unwrap().outbound().await.unwrap();
    gateway.call::<_, Value>("old", "whoami", &json!({})).await.unwrap();

    let for_person = gateway.for_user(User::new("corp", "support-1").unwrap());
    for refusal in [
        for_person.call::<_, Value>("old", "whoami", &json!({})).await.unwrap_err().to_string(),
        for_person.client("old").unwrap().list_tasks(Default::default()).await.unwrap_err().to_string(),
        for_person.approvals("old").unwrap().list("").await.unwrap_err().to_string(),
    ] {
        assert!(refusal.contains("the call is for a person") && refusal.contains("upgrade it"), "{refusal}");
    }
}

#[tokio::test]
async fn a_card_declares_the_sign_in_and_a_stranger_learns_nothing_else() {
    let office = Office::new().await;
    let card_of = |name: &str| office.http.get(office.url(&format!("/{name}/.well-known/agent-card.json")));
    let card: Value = card_of("front")
        .bearer_auth(office.issuer.token("support-1"))
        .send()
        .await
        .unwrap()
        .json()
        .await
        .unwrap();
    assert_eq!((&card["name"], card["skills"].as_array().unwrap().len()), (&json!("front"), 4));
    assert_eq!(card["supportedInterfaces"][0]["url"], office.url("/front/"));
    let discovery = format!("{}/.well-known/openid-configuration", office.issuer.url());
    assert_eq!(card["securitySchemes"]["corp"]["openIdConnectSecurityScheme"]["openIdConnectUrl"], discovery);
    assert_eq!(card["securitySchemes"]["bearer"]["httpAuthSecurityScheme"]["scheme"], "Bearer");
    assert_eq!(card["securityRequirements"].as_array().unwrap().len(), 2);
    assert!(!card.to_string().contains(&office.front.local_addr().to_string()));

    let bare = async |name| card_of(name).send().await.unwrap().text().await.unwrap().replace(name, "NAME");
    let for_strangers = bare("front").await;
    assert_eq!(for_strangers, bare("payroll").await);
    assert_eq!(for_strangers.parse::<Value>().unwrap()["securitySchemes"], card["securitySchemes"]);
    assert_eq!(card_of("front").bearer_auth("bad").send().await.unwrap().status(), 401);
    for path in
        ["/front/tasks", "/front/extendedAgentCard", "/front/tasks/.well-known/agent-card.json", "/_inbox"]
    {
        assert_eq!(office.http.get(office.url(path)).send().await.unwrap().status(), 401, "{path}");
    }
}
