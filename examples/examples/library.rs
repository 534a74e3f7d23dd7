//! An agent as you would deploy it: `cargo run -p weave-examples --example library -- weave.yaml`.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::RwLock;
use weave::prelude::*;

struct Library {
    titles: RwLock<BTreeSet<String>>,
}

#[derive(Deserialize, JsonSchema)]
struct Query {
    /// Part of a title.
    text: String,
}

#[capabilities]
impl Library {
    /// Search the catalogue.
    #[capability(peer = "spiffe://example.org/agent/*", tags = ["search"])]
    async fn search(&self, _: Context, query: Query) -> Result<Vec<String>> {
        Ok(self.titles.read().await.iter().filter(|title| title.contains(&query.text)).cloned().collect())
    }

    /// Remove a title from the catalogue.
    #[capability(peer = "spiffe://example.org/agent/admin-*", audit = "warning")]
    async fn remove(&self, _: Context, title: String) -> Result<()> {
        if self.titles.write().await.remove(&title) { Ok(()) } else { Err(Error::rejected("no such title")) }
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let config = std::env::args().nth(1).unwrap_or("weave.yaml".into());
    let titles = ["Middlemarch", "Moby-Dick"].map(String::from).into();
    Agent::from_file(config)?.capabilities(Library { titles: RwLock::new(titles) }).run().await
}
