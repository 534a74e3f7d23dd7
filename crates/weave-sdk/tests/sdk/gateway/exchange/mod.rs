//! Agents act for people at an outside service, with tokens that the gateway exchanges.

mod calendar;
mod chains;
mod firm;
mod keeping;
mod settings;
mod sidecar;

use serde_json::{Value, json};
use weave::a2a::TaskState;

use self::firm::{Firm, book, eventually};
use super::now;
use crate::fixture::id;

fn by_way_of_back(order: Value) -> Value {
    json!({"to": "back", "input": order})
}

impl Firm {
    /// The claims of each token that the outside service was sent with `method`, which must all be good there.
    fn claims_sent(&self, method: &str) -> Vec<Value> {
        let verify = |token: &String| self.office.issuer.verify(token, "calendar").unwrap();
        self.calendar.tokens(method).iter().map(verify).collect()
    }

    async fn error_of(&self, order: Value) -> String {
        let outcome = self.office.call(&self.office.issuer.token("support-1"), "pass", order).await;
        outcome["error"].as_str().unwrap_or_else(|| panic!("{outcome}")).to_owned()
    }
}

#[tokio::test]
async fn an_external_peer_gets_each_persons_own_token_and_cannot_show_it_to_anyone() {
    let firm = Firm::new().await;
    let office = &firm.office;
    let mut thrice = book("calendar");
    thrice["times"] = 3.into();
    for (person, order) in [("support-1", thrice), ("support-2", by_way_of_back(book("calendar")))] {
        let quoted = office.call(&office.issuer.token(person), "pass", order).await;
        assert!(
            quoted["youSent"].as_str().is_some_and(|it| it.len() > 100 && it.chars().all(|c| c == '*')),
            "{quoted}"
        );
    }
    let sent = firm.claims_sent("SendMessage");
    assert_eq!(
        Vec::from_iter(sent.iter().map(|it| &it["sub"])),
        ["support-1", "support-1", "support-1", "support-2"]
    );
    assert_eq!((&sent[0]["aud"], &sent[0]["scope"]), (&json!("calendar"), &json!("read book")));
    assert_eq!(office.issuer.exchanges(), 2, "a task asks once");
    assert!(firm.calendar.tokens("").iter().all(String::is_empty), "all people share the card");
    assert_eq!(office.status(&firm.calendar.tokens("SendMessage")[0]).await, 401);

    office.gateway.stop().await;
    office._back.stop().await;
    for record in [&firm.exchanges_at("gateway")[1], &firm.exchanges_at("back")[0]] {
        assert_eq!(
            json!([
                record["caller_id"],
                record["chain"],
                record["user"]["subject"],
                record["action"],
                record["decision"]
            ]),
            json!([id("back"), [id("gateway"), id("front")], "support-2", "calendar", "allow"]),
        );
    }
}

#[tokio::test]
async fn each_refusal_says_whose_it_is_and_nothing_is_exchanged_or_sent() {
    let firm = Firm::new().await;
    let mut narrowed = by_way_of_back(book("calendar"));
    narrowed["narrows"] = true.into();
    for (order, words) in [
        (book("payroll"), "denied by the callee's policy"),
        (book("wiki"), "denied by the caller's policy"),
        (book("unlisted"), "not listed under `exchange`"),
        (narrowed, "does not allow this capability"),
    ] {
        let error = firm.error_of(order).await;
        assert!(error.contains(words), "{error}");
    }
    let for_nobody: Value =
        firm.outbound("operator").await.call("front", "pass", &book("calendar")).await.unwrap();
    assert!(for_nobody["error"].to_string().contains("for no person"), "{for_nobody}");
    let with_no_task = firm.office.front.call::<_, Value>("calendar", "book", &json!({})).await;
    assert!(with_no_task.unwrap_err().to_string().contains("for no person"));

    assert_eq!((firm.office.issuer.exchanges(), firm.calendar.tokens("SendMessage").len()), (0, 0));
    firm.office.gateway.stop().await;
    let denied = firm.exchanges_at("gateway").into_iter().filter(|record| record["decision"] == "deny");
    assert_eq!(Vec::from_iter(denied.map(|record| record["action"].clone())), ["payroll", "unlisted"]);
}

#[tokio::test]
async fn what_is_set_up_wrongly_is_named() {
    let firm = Firm::with(|name, settings| {
        if name == "back" {
            settings["peers"].as_object_mut().unwrap().remove("gateway");
        }
    })
    .await;
    let mut plain = by_way_of_back(book("calendar"));
    plain["skill"] = "pass_at_once".into();
    let error = firm.error_of(plain).await;
    assert!(error.contains(id("gateway").as_str()) && error.contains("list it under `peers`"), "{error}");

    firm.office.site.write("client-secret", "not the secret");
    let error = firm.error_of(book("calendar")).await;
    assert!(error.contains("the issuer refused the exchange: invalid_client"), "{error}");
}

#[tokio::test]
async fn a_task_whose_person_has_expired_waits_and_goes_on_when_they_return() {
    let firm = Firm::new().await;
    let office = &firm.office;
    let brief = office.token_with("at+jwt", "support-1", json!({"exp": now() + 5}));
    let task = firm.begin(&brief, book("calendar")).await;
    eventually(async || (office.status(&brief).await == 401).then_some(())).await;
    firm.gate.send_replace(true);
    firm.until(&task, TaskState::AuthRequired).await;
    assert_eq!(office.issuer.exchanges(), 0);

    assert!(firm.output(&office.issuer.token("support-1"), &task).await["youSent"].is_string());
    assert_eq!(firm.claims_sent("SendMessage")[0]["sub"], "support-1");
}

#[tokio::test]
async fn a_call_that_outlasts_its_token_is_followed_and_canceled_with_the_next() {
    let firm = Firm::new().await;
    let office = &firm.office;
    let brief = office.token_with("at+jwt", "support-1", json!({"exp": now() + 8}));
    let task = firm.begin(&brief, json!({"to": "calendar", "skill": "hold", "input": {}})).await;
    firm.gate.send_replace(true);
    firm.until(&task, TaskState::AuthRequired).await;

    let token = office.issuer.token("support-1");
    let lasts = |token: &String| {
        office.issuer.verify(token, "calendar").is_some_and(|it| it["exp"].as_i64() > Some(now() + 60))
    };
    office.rpc(&token, "GetTask", json!({"id": task})).await;
    eventually(async || firm.calendar.tokens("GetTask").pop().filter(lasts)).await;
    assert_eq!(firm.calendar.tokens("SendMessage").len(), 1);
    office.rpc(&token, "CancelTask", json!({"id": task})).await;
    assert_eq!(eventually(async || firm.claims_sent("CancelTask").pop()).await["sub"], "support-1");
}
