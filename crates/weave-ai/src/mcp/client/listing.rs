//! A server's tools as they were last listed, less those that cannot be used.

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use tokio::time::Instant;
use weave_agent::{FoundCapability, Requester};

use super::{McpServer, headers::ArgumentHeaders, pins};
use crate::{AiError, AiErrorKind, schema::ObjectSchema};

/// How long a change that the server does not announce can go unnoticed.
const LIFETIME: Duration = Duration::from_secs(10);
const MAX_NAME_BYTES: usize = 256;
/// All else is about features that are not passed on.
const MEMBERS: [&str; 7] =
    ["name", "title", "description", "inputSchema", "outputSchema", "annotations", "icons"];

#[derive(Default)]
pub(crate) struct Listing {
    /// In the server's order.
    tools: Vec<Arc<Tool>>,
    by_name: HashMap<String, Arc<Tool>>,
    /// The names of those that do not fit their pins.
    withheld: HashSet<String>,
}

pub(crate) struct Tool {
    pub(crate) found: FoundCapability,
    pub(crate) definition: Map<String, Value>,
    pub(crate) schema: ObjectSchema,
    pub(super) headers: ArgumentHeaders,
    pub(super) digest: String,
}

/// The listing of one session.
pub(super) struct Listings {
    changes: Arc<AtomicU64>,
    kept: Mutex<Option<Kept>>,
    refreshing: tokio::sync::Mutex<()>,
}

struct Kept {
    listing: Arc<Listing>,
    at: Instant,
    after_changes: u64,
    has_stored_pins: bool,
}

impl Listing {
    pub(crate) fn tools(&self) -> impl Iterator<Item = &Tool> {
        self.tools.iter().map(|tool| &**tool)
    }

    pub(crate) fn tool(&self, name: &str) -> Result<&Tool, AiError> {
        match self.by_name.get(name) {
            Some(tool) => Ok(tool),
            None if self.withheld.contains(name) => Err(AiError::new(
                AiErrorKind::Denied,
                "the tool is withheld, since its description or schema is not the one that is pinned",
            )),
            None => Err(AiError::invalid("there is no such tool")),
        }
    }
}

impl Listings {
    pub(super) const MAX_TOOLS: usize = 1024;

    pub(super) fn new(changes: Arc<AtomicU64>) -> Self {
        Self { changes, kept: Mutex::default(), refreshing: Default::default() }
    }

    pub(super) fn fresh(&self, needs_stored_pins: bool) -> Option<Arc<Listing>> {
        let kept = self.kept.lock();
        let kept = kept.as_ref().filter(|kept| kept.has_stored_pins || !needs_stored_pins)?;
        let is_fresh = kept.after_changes == self.changes.load(Relaxed) && kept.at.elapsed() < LIFETIME;
        is_fresh.then(|| kept.listing.clone())
    }

    /// Of several at once, one fetches and the rest use what it got.
    pub(super) async fn refresh(
        &self,
        has_stored_pins: bool,
        fetch: impl Future<Output = Result<Arc<Listing>, AiError>>,
    ) -> Result<Arc<Listing>, AiError> {
        let _turn = self.refreshing.lock().await;
        if let Some(listing) = self.fresh(has_stored_pins) {
            return Ok(listing);
        }
        let after_changes = self.changes.load(Relaxed);
        let listing = fetch.await?;
        *self.kept.lock() =
            Some(Kept { listing: listing.clone(), at: Instant::now(), after_changes, has_stored_pins });
        Ok(listing)
    }
}

impl McpServer {
    pub(super) async fn listing_of(
        &self,
        definitions: Vec<Map<String, Value>>,
        requester: Option<&Requester>,
    ) -> Result<Arc<Listing>, AiError> {
        let latest = self.latest_listing.lock().upgrade().unwrap_or_default();
        let (mut names, mut tools) = (HashSet::new(), Vec::new());
        for mut definition in definitions {
            definition.retain(|member, value| MEMBERS.contains(&member.as_str()) && !value.is_null());
            let name = definition.get("name").and_then(Value::as_str).unwrap_or_default().to_owned();
            if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !names.insert(name.clone()) {
                continue;
            }
            let digest = pins::digest_of(&definition)?;
            let known = latest.by_name.get(&name).filter(|tool| tool.digest == digest).cloned();
            match known.map_or_else(|| self.tool_of(&name, definition, &digest), Ok) {
                Ok(tool) => tools.push(tool),
                Err(problem) if self.pins.is_news(&name, &digest) => {
                    tracing::warn!(server = self.name, tool = name, problem, "a tool is left out");
                }
                Err(_) => {}
            }
        }
        let withheld = self.pins.withheld(&self.name, &tools, requester).await?;
        tools.retain(|tool| !withheld.contains(&tool.found.name));
        let by_name = tools.iter().map(|tool| (tool.found.name.clone(), tool.clone())).collect();
        let listing = Arc::new(Listing { tools, by_name, withheld });
        *self.latest_listing.lock() = Arc::downgrade(&listing);
        Ok(listing)
    }

    fn tool_of(&self, name: &str, definition: Map<String, Value>, digest: &str) -> Result<Arc<Tool>, String> {
        let input_schema =
            definition.get("inputSchema").cloned().unwrap_or_else(|| json!({"type": "object"}));
        let (schema, headers) =
            (ObjectSchema::new(input_schema.clone(), "input")?, ArgumentHeaders::of(&input_schema)?);
        let mut found = FoundCapability::new(name);
        found.description = definition.get("description").and_then(Value::as_str).unwrap_or_default().into();
        (found.input_schema, found.output_schema) =
            (Some(input_schema), definition.get("outputSchema").cloned());
        found.tags.clone_from(&self.tags);
        Ok(Arc::new(Tool { found, definition, schema, headers, digest: digest.into() }))
    }
}
