//! How the gateway keeps people's tokens, and when they go.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use serde_json::json;
use weave::{
    a2a::TaskState,
    agent::operator::{EraseTasks, Erasure},
    async_trait,
    gateway::GatewayAgent,
    id::User,
    prelude::*,
    tasks::{MemoryRecords, Records, StoreError, log::Written, records::Record},
};

use super::{Firm, book, by_way_of_back, eventually};
use crate::gateway::{now, send};

const PREFIX: &str = "person-token/";

#[derive(Default)]
struct Store {
    records: MemoryRecords,
    puts: AtomicUsize,
    deletes: AtomicUsize,
}

#[async_trait]
impl Records for Store {
    async fn get(&self, key: &str) -> Result<Option<Bytes>, StoreError> {
        self.records.get(key).await
    }

    async fn swap(&self, key: &str, old: Option<Bytes>, new: Option<Record>) -> Result<Written, StoreError> {
        let count = if new.is_some() { &self.puts } else { &self.deletes };
        count.fetch_add(key.starts_with(PREFIX).into(), Relaxed);
        self.records.swap(key, old, new).await
    }

    async fn scan(
        &self,
        prefix: &str,
        after: &str,
        limit: usize,
    ) -> Result<Vec<(String, Bytes)>, StoreError> {
        self.records.scan(prefix, after, limit).await
    }
}

impl Store {
    async fn tokens(&self) -> Vec<(String, Bytes)> {
        self.scan(PREFIX, "", 100).await.unwrap()
    }
}

async fn on_a_store() -> (Firm, Arc<Store>) {
    let (mut firm, store) = (Firm::new().await, Arc::new(Store::default()));
    firm.restart(Some(store.clone())).await;
    (firm, store)
}

#[tokio::test]
async fn a_token_outlasts_a_restart_and_no_file_holds_it_in_the_clear() {
    let mut firm = Firm::new().await;
    let token = firm.office.issuer.token("support-1");
    let task = firm.begin(&token, by_way_of_back(book("calendar"))).await;
    firm.restart(None).await;
    firm.gate.send_replace(true);
    firm.until(&task, TaskState::Completed).await;
    let [exchanged] = firm.calendar.tokens("SendMessage").try_into().unwrap();

    let office = &firm.office;
    for (name, agent) in [("gateway", &office.gateway), ("front", &office.front), ("back", &office._back)] {
        agent.stop().await;
        let files =
            fs::read_dir(office.site.path(name)).unwrap().flat_map(|entry| fs::read(entry.unwrap().path()));
        let text = String::from_utf8_lossy(&files.flatten().collect::<Vec<_>>()).into_owned();
        assert!(text.contains("support-1") && text.contains(PREFIX) == (name == "gateway"), "{name}");
        for secret in [&token, &exchanged] {
            let claims = secret.split('.').nth(1).unwrap();
            assert!(!text.contains(&claims[..64]) && !text.contains(&secret[secret.len() - 32..]), "{name}");
        }
    }
}

#[tokio::test]
async fn a_token_is_written_once_and_serves_every_replica() {
    let (firm, store) = on_a_store().await;
    let mut settings = firm.settings.clone();
    (settings["server"]["port"], settings["agent"]["data_dir"]) =
        (0.into(), json!(firm.office.site.path("replica")));
    let replica = Agent::from_value(settings).unwrap().records(store.clone()).start().await.unwrap();

    // The person calls one replica, and `front` asks the other.
    let token = firm.office.issuer.token("support-1");
    let call =
        json!({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": send("pass", book("calendar"))});
    let request = firm.office.http.post(format!("{}/front/", replica.gateway_url().unwrap())).json(&call);
    let answer = request.header("a2a-version", "1.0").bearer_auth(&token).send().await.unwrap();
    assert!(answer.text().await.unwrap().contains("youSent"));
    for _ in 0..5 {
        assert_eq!(firm.office.status(&token).await, 200);
    }
    assert_eq!(store.puts.load(Relaxed), 1);
}

#[tokio::test]
async fn a_token_goes_when_it_expires_or_its_person_is_erased_and_one_person_fills_no_store() {
    let (firm, store) = on_a_store().await;
    let office = &firm.office;
    office.status(&office.token_with("at+jwt", "support-1", json!({"exp": now() + 4}))).await;
    assert_eq!(store.puts.load(Relaxed), 1);
    eventually(async || (store.deletes.load(Relaxed) == 1).then_some(())).await;

    for sign_in in 0..20 {
        office.status(&office.token_with("at+jwt", "support-1", json!({"auth_time": sign_in}))).await;
    }
    office.status(&office.issuer.token("support-2")).await;
    assert_eq!(store.tokens().await.len(), 17);

    let erase = EraseTasks {
        of: Erasure::Origin(User::new("corp", "support-1").unwrap().id().clone()),
        force: false,
    };
    assert!(firm.outbound("back").await.operator("gateway").unwrap().erase(&erase).await.is_err());
    assert_eq!(store.tokens().await.len(), 17);
    firm.outbound("operator").await.operator("gateway").unwrap().erase(&erase).await.unwrap();
    assert_eq!(store.tokens().await.len(), 1);
}

#[tokio::test]
async fn no_token_is_kept_of_an_issuer_that_has_no_exchange() {
    let (mut firm, store) = on_a_store().await;
    let partner = weave_dev::DevIssuer::start([]).await.unwrap();
    firm.settings["gateway"]["issuers"]["partner"] = json!({"url": partner.url(), "audience": "weave"});
    firm.restart(Some(store.clone())).await;
    assert_eq!(firm.office.status(&partner.token("guest")).await, 200);
    assert_eq!(store.puts.load(Relaxed), 0);
}

#[tokio::test]
async fn a_token_opens_only_under_its_key_and_for_its_person() {
    for is_key_changed in [true, false] {
        let (firm, store) = on_a_store().await;
        let issuer = &firm.office.issuer;
        firm.office.status(&issuer.token("support-2")).await;
        let [(_, of_another)] = store.tokens().await.try_into().unwrap();
        let task = firm.begin(&issuer.token("support-1"), book("calendar")).await;
        if is_key_changed {
            firm.office.site.write("key", "another key, which is just as long as the first");
        } else {
            for (name, value) in store.tokens().await {
                store.swap(&name, Some(value), Some(Record::new(of_another.clone(), None))).await.unwrap();
            }
        }
        firm.gate.send_replace(true);
        firm.until(&task, TaskState::AuthRequired).await;
        assert_eq!(issuer.exchanges(), 0);

        assert!(firm.output(&issuer.token("support-1"), &task).await["youSent"].is_string());
        assert_eq!(firm.claims_sent("SendMessage")[0]["sub"], "support-1");
    }
}

#[cfg(feature = "console")]
#[tokio::test]
async fn after_a_sign_out_every_agent_on_the_way_waits_for_the_person() {
    let (firm, store) = on_a_store().await;
    let office = &firm.office;
    let session = office.sign_in("support-1").await;
    assert_eq!(store.tokens().await.len(), 1);
    let token = office.issuer.token("support-1");
    let task = firm.begin(&token, by_way_of_back(book("calendar"))).await;
    assert_eq!(office.api(&session, "sign-out", json!({})).await.0, 200);
    assert_eq!(store.tokens().await, []);

    // Every chain is still good, so only the gateway's answer can make `back`, and then `front`, wait.
    firm.gate.send_replace(true);
    firm.until(&task, TaskState::AuthRequired).await;
    assert_eq!(office.issuer.exchanges(), 0);
    let later = office.token_with("at+jwt", "support-1", json!({"auth_time": 1}));
    assert!(firm.output(&later, &task).await["youSent"].is_string());
    assert_eq!(firm.claims_sent("SendMessage")[0]["auth_time"], 1);
}

#[cfg(feature = "ai")]
#[tokio::test]
async fn a_token_that_comes_by_mcp_is_kept_too() {
    let firm = Firm::new().await;
    let params = json!({"name": "front__pass", "arguments": {"input": book("calendar")}});
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
    let request =
        firm.office.http.post(firm.office.url("/_mcp")).bearer_auth(firm.office.issuer.token("support-1"));
    let request = request.header("accept", "application/json, text/event-stream").json(&call);
    let answer =
        request.header("mcp-protocol-version", "2025-11-25").send().await.unwrap().text().await.unwrap();
    assert!(answer.contains("youSent"), "{answer}");
    assert_eq!(firm.claims_sent("SendMessage")[0]["sub"], "support-1");
}
