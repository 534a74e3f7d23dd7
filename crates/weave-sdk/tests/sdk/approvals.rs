use std::time::Duration;

use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::TcpListener,
    time::timeout,
};
use weave::{a2a::Message, prelude::*};

use crate::fixture::Site;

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
