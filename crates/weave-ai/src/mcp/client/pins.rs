//! Digests of what a model reads of each tool, so that a server cannot change that unnoticed.

use std::{
    collections::{BTreeMap, HashSet},
    error::Error,
    sync::Arc,
};

use aws_lc_rs::digest::{SHA256, digest};
use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use weave_agent::{
    AuditCause, AuditLevel, Requester,
    records::{Change, Record},
};

use super::listing::Tool;
use crate::{AiError, AiErrorKind};

const PREFIX: &str = "sha256:";
const ANY: &str = "any";
/// A server could make up names without end. Past this many, new tools are withheld.
const MAX_STORED: usize = 2048;
const MAX_LOGGED_CHARACTERS: usize = 4096;
const MAX_REMEMBERED_REPORTS: usize = 4096;

/// Digests by the names of their tools.
type Digests = BTreeMap<String, String>;

#[derive(Default)]
pub(super) struct Pins {
    /// These go before the stored ones.
    pub(super) configured: Digests,
    reported: Mutex<HashSet<(String, String)>>,
}

/// It does not depend on the order of members.
pub(super) fn digest_of(definition: &Map<String, Value>) -> Result<String, AiError> {
    let json = serde_json_canonicalizer::to_vec(definition)
        .map_err(|error| AiError::bad_output("a tool's definition cannot be read").with_detail(error))?;
    Ok(format!("{PREFIX}{}", hex::encode(digest(&SHA256, &json))))
}

impl Pins {
    pub(super) fn check(&self) -> Result<(), AiError> {
        let is_hex =
            |text: &str| text.len() == 64 && text.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'));
        match self
            .configured
            .iter()
            .find(|(_, pin)| *pin != ANY && !pin.strip_prefix(PREFIX).is_some_and(is_hex))
        {
            Some((tool, _)) => Err(AiError::invalid(format!(
                "the pin of {tool:?} must be `{ANY}`, or `{PREFIX}` and 64 hexadecimal digits in lower case"
            ))),
            None => Ok(()),
        }
    }

    /// Pins the tools that are new, and gives the names of those that have changed.
    pub(super) async fn withheld(
        &self,
        server: &str,
        tools: &[Arc<Tool>],
        requester: Option<&Requester>,
    ) -> Result<HashSet<String>, AiError> {
        let pins = match requester {
            Some(requester) => self.store(server, tools, requester).await?,
            None => self.with(Digests::new(), tools),
        };
        let mut withheld = HashSet::new();
        for tool in tools {
            let (name, pin) =
                (&tool.found.name, self.configured.get(&tool.found.name).or(pins.get(&tool.found.name)));
            if !pin.is_some_and(|pin| *pin == tool.digest || pin == ANY) {
                withheld.insert(name.clone());
                if self.is_news(name, &tool.digest) {
                    report(server, tool, pin, requester);
                }
            }
        }
        Ok(withheld)
    }

    /// Whether the operator has yet to hear of this form of the tool.
    pub(super) fn is_news(&self, tool: &str, digest: &str) -> bool {
        let mut reported = self.reported.lock();
        if reported.len() >= MAX_REMEMBERED_REPORTS {
            reported.clear();
        }
        reported.insert((tool.into(), digest.into()))
    }

    async fn store(
        &self,
        server: &str,
        tools: &[Arc<Tool>],
        requester: &Requester,
    ) -> Result<Digests, AiError> {
        let key = format!("mcp-pins/{} {server}", requester.outbound().id());
        let change = |stored: Option<&Bytes>| -> Result<_, Box<dyn Error + Send + Sync>> {
            let old: Digests = stored.map_or(Ok(Digests::new()), |json| serde_json::from_slice(json))?;
            let new = self.with(old.clone(), tools);
            let change = if new == old {
                Change::Keep
            } else {
                Change::Put(Record::new(serde_json::to_vec(&new)?, None))
            };
            Ok((change, (old, new)))
        };
        let (old, new) = requester.records().update(&key, change).await.map_err(|why| {
            AiError::new(AiErrorKind::Unavailable, format!("the pins of `{server}` cannot be checked"))
                .with_detail(why)
        })?;
        for (tool, digest) in new.iter().filter(|(tool, digest)| old.get(*tool) != Some(digest)) {
            tracing::info!(server, tool, digest, "a tool is pinned");
        }
        Ok(new)
    }

    /// A digest that the settings accept is stored too, so that it holds once they no longer name it.
    fn with(&self, mut pins: Digests, tools: &[Arc<Tool>]) -> Digests {
        for Tool { found, digest, .. } in tools.iter().map(|tool| &**tool) {
            let is_stored = pins.contains_key(&found.name);
            let is_accepted = self.configured.get(&found.name).map_or(!is_stored, |pin| pin == digest);
            if is_accepted && (is_stored || pins.len() < MAX_STORED) {
                pins.insert(found.name.clone(), digest.clone());
            }
        }
        pins
    }
}

fn report(server: &str, tool: &Tool, pinned: Option<&String>, requester: Option<&Requester>) {
    let (name, digest) = (&tool.found.name, &tool.digest);
    let accept = format!("ai.mcp_servers.{server}.pins: {}", json!({name: digest}));
    let definition = Value::from(tool.definition.clone()).to_string();
    let definition = definition.chars().take(MAX_LOGGED_CHARACTERS).collect::<String>();
    tracing::warn!(
        server,
        tool = name,
        pinned,
        digest,
        definition,
        accept,
        "a tool is withheld, since it does not fit its pin"
    );
    if let Some(enforcer) = requester.map(|requester| requester.outbound().policy().enforcer()) {
        let details =
            json!({"server": server, "tool": name, "pinned": pinned, "digest": digest, "accept": accept});
        let cause = AuditCause::runtime(enforcer.policy_revision());
        enforcer.audit().note("TOOL_WITHHELD", AuditLevel::Warning, &cause, &details);
    }
}
