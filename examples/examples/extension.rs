//! An extension written outside Weave: `cargo run -p weave-examples --example extension`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;
use weave::{
    a2a::{self, Activation, Extension, Metadata, SendMessage},
    prelude::*,
};
use weave_dev::DevCa;

/// Lets a caller choose the language of the answer.
struct Locale {
    languages: [&'static str; 2],
}

#[derive(Serialize, Deserialize)]
struct Choice {
    language: String,
}

impl Extension for Locale {
    const URI: &'static str = "https://example.org/extensions/locale/v1";
    type Data = Choice;

    fn description(&self) -> &str {
        "Answers in the caller's language."
    }

    fn params(&self) -> Metadata {
        let mut params = Metadata::default();
        params.insert("languages".into(), json!(self.languages));
        params
    }

    fn check_send(&self, _caller: &str, _: &SendMessage, choice: Option<Choice>) -> Result<(), a2a::Error> {
        match choice {
            Some(choice) if !self.languages.contains(&choice.language.as_str()) => {
                Err(a2a::Error::invalid_field("language", "is not one that this agent speaks"))
            }
            _ => Ok(()),
        }
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let ca = DevCa::new("example.org".parse()?)?;
    let agent = |name: &str, peers| -> Result<Agent> {
        let agent = Agent::from_value(json!({
            "agent": {"name": name, "trust_domain": "example.org"},
            "authorization": {
                "rules": [{"callers": ["spiffe://example.org/agent/visitor"], "actions": ["greet"]}],
                "audit": {"destination": "stderr"},
            },
            "server": {"host": "127.0.0.1", "port": 0},
            "tasks": {"store": "memory"},
            "peers": peers,
        }))?;
        let (_, provider) = ca.identity(agent.config().spiffe_id())?;
        Ok(agent.identity_provider(Arc::new(provider)))
    };

    let greet = Capability::new("greet", |ctx: Context, name: String| async move {
        let in_french = ctx.extension_data::<Locale>().is_some_and(|choice| choice.language == "fr");
        Ok(format!("{}, {name}!", if in_french { "Bonjour" } else { "Hello" }))
    });
    let locale = Locale { languages: ["en", "fr"] };
    let greeter = agent("greeter", json!({}))?.capability(greet).extension(locale).start().await?;
    let visitor = agent("visitor", json!({"greeter": {"address": greeter.local_addr()}}))?.start().await?;

    let client = visitor.outbound().client("greeter")?.with_extensions(Activation::requesting([Locale::URI]));
    for language in ["fr", "la"] {
        let choice = Choice { language: language.into() };
        let message = Message::user("Ada").with_skill("greet").with_extension::<Locale>(&choice)?;
        match client.send_message(message).await {
            Ok(reply) => println!("{language}: {}", reply.output()),
            Err(refusal) => println!("{language}: {refusal}"),
        }
    }
    Ok(())
}
