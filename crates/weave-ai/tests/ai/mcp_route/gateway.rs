//! The fleet, for people who have signed in.

use weave::{a2a::Timestamp, gateway::GatewayAgent, tasks::MemoryRecords};
use weave_dev::{DevIssuer, DevPerson};

use super::*;

struct Office {
    cluster: Cluster,
    issuer: DevIssuer,
    records: Arc<MemoryRecords>,
    effects: Effects,
}

impl Office {
    async fn start() -> Self {
        let people = [DevPerson::new("support-1", &["support"]), DevPerson::new("finance-1", &["finance"])];
        let (issuer, effects) = (DevIssuer::start(people).await.unwrap(), Effects::default());
        let cluster = Cluster::start([shop(&effects)]).await.unwrap();
        let mut office = Self { cluster, issuer, records: Arc::default(), effects };
        office.start_gateway().await;
        office
    }

    async fn start_gateway(&mut self) {
        let corp = json!({"url": self.issuer.url(), "audience": DevIssuer::AUDIENCE});
        let sections =
            json!({"peers": peers(), "gateway": {"listen": "127.0.0.1:0", "issuers": {"corp": corp}}});
        let records = self.records.clone();
        self.cluster.add_with(agent("gateway", sections), |it| it.records(records)).await.unwrap();
    }

    fn url(&self) -> &str {
        self.cluster.agent("gateway").unwrap().gateway_url().unwrap()
    }

    fn client(&self, person: &str) -> Mcp {
        Mcp::new(format!("{}/_mcp", self.url()), self.issuer.token(person))
    }
}

#[tokio::test]
async fn a_stranger_is_told_where_to_sign_in_and_another_origin_is_refused() {
    let office = Office::start().await;
    let (client, url) = (office.client("support-1"), office.url());
    let at = format!("{url}/.well-known/oauth-protected-resource/_mcp");
    let forged = Mcp { token: "forged".into(), ..client.clone() }.request("tools/list", json!({}));
    for request in [client.http.post(&client.url), forged] {
        let refused = request.send().await.unwrap();
        let challenge = refused.headers()["www-authenticate"].to_str().unwrap();
        assert_eq!(refused.status(), 401);
        assert!(
            challenge.ends_with(&format!(r#"resource_metadata="{at}", scope="openid profile email""#)),
            "{challenge}"
        );
    }
    let metadata: Value = client.http.get(at).send().await.unwrap().json().await.unwrap();
    let expected = json!({
        "resource": client.url, "authorization_servers": [office.issuer.url()],
        "scopes_supported": ["openid", "profile", "email"], "bearer_methods_supported": ["header"],
    });
    assert_eq!(metadata, expected);
    for (origin, status) in [("https://pages.example", 403), ("null", 403), (url, 200)] {
        let answer = client.request("tools/list", json!({})).header("origin", origin).send().await.unwrap();
        assert_eq!(answer.status(), status, "{origin}");
    }
}

#[tokio::test]
async fn each_person_lists_and_calls_what_they_may() {
    let office = Office::start().await;
    let (support, finance) = (office.client("support-1"), office.client("finance-1"));
    let books = "shop__books".to_owned();
    assert!(finance.names().await.contains(&books) && !support.names().await.contains(&books));
    assert_eq!(text(&finance.call(&books, json!({})).await), "balanced");
    assert_eq!(support.call(&books, json!({})).await["error"]["code"], -32602);
    assert_eq!(
        support.call("shop__whoami", json!({})).await["structuredContent"]["user"]["groups"],
        json!(["support"])
    );
}

#[tokio::test]
async fn a_pending_call_a_task_and_a_question_outlast_a_restart_and_stay_their_persons() {
    let mut office = Office::start().await;
    let (client, with_tasks) =
        (office.client("support-1").with_forms(), office.client("support-1").with_tasks());
    let (pending, task, asked) = tokio::join!(
        client.call("shop__refund", input("7")),
        with_tasks.call("shop__slow", input(3)),
        client.call("shop__greet", input("Hello")),
    );
    assert_pending(&pending);
    office.cluster.kill("gateway").unwrap();
    office.start_gateway().await;
    decide(&office.cluster, "shop", ApprovalDecision::approve).await;

    let (client, other) =
        (office.client("support-1").with_forms().with_tasks(), office.client("finance-1").with_tasks());
    let answer = json!({
        "name": "shop__greet", "arguments": input("Hello"),
        "requestState": asked["requestState"], "inputResponses": {"answer": accept("First")},
    });
    assert_eq!(other.ask("tasks/get", json!({"taskId": task["taskId"]})).await["error"]["code"], -32602);
    assert_eq!(other.ask("tools/call", answer.clone()).await["error"]["code"], -32602);
    assert_eq!(text(&client.task_when(&task["taskId"], "completed").await["result"]), "done");
    assert!(client.ask("tools/call", answer).await.to_string().contains("And your last?"));
    assert_eq!(text(&office.client("support-1").call("shop__refund", input("7")).await), "refunded");
    assert_eq!(office.effects.lock().iter().filter(|it| *it == "refund 7").count(), 1);
}

#[tokio::test]
async fn a_stream_ends_with_its_token_and_the_same_call_takes_the_task_up() {
    let office = Office::start().await;
    let client = office.client("support-1");
    // The listing comes first, so that the short token need last only for the send.
    client.names().await;
    let mut claims = office.issuer.claims("support-1");
    claims["exp"] = (Timestamp::now().unix_millis() / 1000 + 5).into();
    let brief = Mcp { token: office.issuer.sign("at+jwt", &claims), ..client.clone() };
    let call = json!({"name": "shop__slow", "arguments": input(8), "_meta": {"progressToken": 1}});
    let mut events = Events::of(brief.request("tools/call", call)).await;
    let ended = eventually(async || events.next().await.get("result").cloned()).await;
    assert_pending(&ended);
    assert!(text(&ended).contains("token expired"), "{ended}");

    assert_eq!(text(&client.call("shop__slow", input(8)).await), "done");
    assert_eq!(*office.effects.lock(), ["began", "stopped"]);
}
