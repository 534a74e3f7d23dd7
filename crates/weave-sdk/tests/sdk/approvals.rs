use std::time::Duration;

use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::TcpListener,
    time::timeout,
};
use weave::{a2a::Message, agent::ApprovalDecision, prelude::*};

use crate::fixture::{Site, id};

#[tokio::test]
async fn the_configured_webhook_needs_its_secret_and_hears_of_a_request() {
    let site = Site::new();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut settings = site.settings("worker");
    let url = format!("http://{}/requests", listener.local_addr().unwrap());
    settings["approvals"] = json!({"webhook": {"url": url, "secret_file": "webhook.key"}});
    let config = Config::from_file(site.write("weave.json", settings.to_string())).unwrap();
    let agent = || {
        let ask = |context: Context, action: String| async move {
            Ok(context
                .approval(Approval::of(&action).approvers("spiffe://example.org/user/*"))
                .await?
                .is_approved())
        };
        Agent::from_config(config.clone()).capability(Capability::new("ask", ask).durable())
    };

    let warnings = config.check().unwrap();
    assert!(warnings[0].contains("`approvals.webhook.secret_file`"), "{warnings:?}");
    assert_eq!(agent().start().await.unwrap_err().to_string(), warnings[0]);

    site.write("webhook.key", "a secret of more than thirty-two bytes");
    let worker = agent().start().await.unwrap();
    site.client("caller", &worker)
        .await
        .client("worker")
        .unwrap()
        .send_message(Message::user("deploy"))
        .await
        .unwrap();
    let (post, _) = timeout(Duration::from_secs(60), listener.accept()).await.unwrap().unwrap();
    assert_eq!(BufReader::new(post).lines().next_line().await.unwrap().unwrap(), "POST /requests HTTP/1.1");
}

#[tokio::test]
async fn svids_that_the_config_gives_one_holder_count_once() {
    let site = Site::new();
    for (svid, holder) in [("ada", "user:corp/ada"), (id("ada").as_str(), "group:corp/finance")] {
        let refusal = site.refusal(&format!("people: {{svids: {{'{svid}': '{holder}'}}}}")).to_string();
        assert!(refusal.contains("people.svids"), "{refusal}");
    }
    let mut settings = site.settings("worker");
    let svids = json!({id("laptop").as_str(): "user:corp/ada", id("desktop").as_str(): "user:corp/ada"});
    settings["people"] = json!({"svids": svids});
    let ask = |context: Context, action: String| async move {
        let approval = Approval::of(&action).approvers("spiffe://example.org/agent/*").quorum(2);
        Ok(context.approval(approval).await?.is_approved())
    };
    let config = Config::from_file(site.write("weave.json", settings.to_string())).unwrap();
    let worker = Agent::from_config(config).capability(Capability::new("ask", ask)).start().await.unwrap();
    let caller = site.client("caller", &worker).await.client("worker").unwrap();
    caller.send_message(Message::user("deploy")).await.unwrap();

    let desk = async |name| site.client(name, &worker).await.approvals("worker").unwrap();
    let request = desk("laptop").await.list("").await.unwrap().approvals.remove(0);
    let approve = async |name| desk(name).await.decide(ApprovalDecision::approve(&request.id)).await;
    assert_eq!(approve("laptop").await.unwrap().needed(), 1);
    assert!(approve("desktop").await.unwrap_err().to_string().contains("approved already"));
    assert!(approve("grace").await.unwrap().is_approved());
}
