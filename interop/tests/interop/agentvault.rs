//! The `agentvault` library holds a conversation with the reference agent's `chat`.

use serde_json::{Value, json};

use crate::harness::{Domain, Process};

#[tokio::test]
#[ignore = "needs Python; run by cargo xtask interop"]
async fn agentvault_chats_over_mtls() {
    let domain = Domain::new();
    let agent = domain.reference_agent(Some("agentvault")).await;
    let mut script = Process::python("vault/client.py");
    script.arg(format!("{}/agent-card.json", agent.url)).args(domain.pem_files("client"));
    chat(Library(Process::start(&mut script))).await;
}

#[tokio::test]
#[ignore = "needs Python; run by cargo xtask interop"]
async fn agentvault_chats_through_the_proxy() {
    let domain = Domain::new();
    let agent = domain.reference_agent(None).await;
    let proxy = domain.proxy(&agent, &["--agentvault"]).await;
    let mut script = Process::python("vault/client.py");
    script.arg(format!("{}/agent-card.json", proxy.url));
    chat(Library(Process::start(&mut script))).await;
}

async fn chat(mut library: Library) {
    let id = library.ask(json!({"do": "start", "skill": "chat", "text": "one"})).await;
    library.run("subscribe").await;
    assert_eq!(library.next_reply().await, "history: 1");

    assert_eq!(library.ask(json!({"do": "send", "text": "two"})).await, true);
    assert_eq!(library.next_reply().await, "history: 2");

    let task = library.run("get").await;
    assert_eq!((&task["id"], &task["state"]), (&id, &json!("WORKING")));
    let said_by = |role: &str| -> Vec<_> {
        let messages = task["messages"].as_array().unwrap().iter();
        messages.filter(|message| message["role"] == role).map(text).collect()
    };
    assert_eq!(said_by("user"), ["one", "two"]);
    assert_eq!(said_by("assistant"), ["history: 1", "history: 2"]);

    assert_eq!(library.run("cancel").await, true);
    let mut last = Value::Null;
    while let Some(event) = library.next_event().await {
        last = event;
    }
    assert_eq!((&last["taskId"], &last["state"]), (&id, &json!("CANCELED")));
    assert_eq!(library.run("get").await["state"], "CANCELED");
}

/// `vault/client.py`.
struct Library(Process);

impl Library {
    async fn ask(&mut self, command: Value) -> Value {
        self.0.ask(command).await["result"].take()
    }

    async fn run(&mut self, action: &str) -> Value {
        self.ask(json!({"do": action})).await
    }

    async fn next_event(&mut self) -> Option<Value> {
        Some(self.run("next").await).filter(|event| !event.is_null())
    }

    async fn next_reply(&mut self) -> String {
        loop {
            let event = self.next_event().await.expect("the stream ended before a reply");
            if event["message"]["role"] == "assistant" {
                return text(&event["message"]).to_owned();
            }
        }
    }
}

fn text(message: &Value) -> &str {
    message["parts"][0]["content"].as_str().unwrap()
}
