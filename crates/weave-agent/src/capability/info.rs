use serde::Serialize;
use serde_json::Value;
use weave_authz::AuditLevel;
use weave_guard::SkillRule;
use weave_id::PeerPattern;

/// A capability's name, rules and schemas.
#[derive(Debug, Clone, Serialize)]
pub struct CapabilityInfo {
    pub(super) name: String,
    pub(crate) description: String,
    pub(super) tags: Vec<String>,
    #[serde(rename = "requires_peer_patterns")]
    pub(crate) peers: Vec<PeerPattern>,
    pub(crate) audit_level: AuditLevel,
    #[serde(rename = "default")]
    pub(crate) is_default: bool,
    pub(super) input_modes: Vec<String>,
    pub(super) output_modes: Vec<String>,
    input_schema: Value,
    output_schema: Value,
}

impl CapabilityInfo {
    pub(crate) fn new(name: String, input_schema: Value, output_schema: Value) -> Self {
        Self {
            name,
            description: String::new(),
            tags: Vec::new(),
            peers: Vec::new(),
            audit_level: AuditLevel::default(),
            is_default: false,
            input_modes: modes(&input_schema),
            output_modes: modes(&output_schema),
            input_schema,
            output_schema,
        }
    }

    /// Its `skillId`, and policy's `action`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What it does.
    pub fn description(&self) -> &str {
        &self.description
    }

    /// Its keywords.
    pub fn tags(&self) -> &[String] {
        &self.tags
    }

    /// A caller must fit one of these, if there are any.
    pub fn peers(&self) -> &[PeerPattern] {
        &self.peers
    }

    /// The level of its audit records.
    pub fn audit_level(&self) -> AuditLevel {
        self.audit_level
    }

    /// The media types that it takes; empty if it takes both text and data.
    pub fn input_modes(&self) -> &[String] {
        &self.input_modes
    }

    /// The media types that it gives; empty if its type does not say.
    pub fn output_modes(&self) -> &[String] {
        &self.output_modes
    }

    /// The JSON Schema of its input.
    pub fn input_schema(&self) -> &Value {
        &self.input_schema
    }

    /// The JSON Schema of its output.
    pub fn output_schema(&self) -> &Value {
        &self.output_schema
    }

    pub(super) fn rule(&self) -> SkillRule {
        SkillRule { name: self.name.clone(), peers: self.peers.clone(), audit_level: self.audit_level }
    }
}

fn modes(schema: &Value) -> Vec<String> {
    match schema["type"].as_str() {
        Some("string") => vec!["text/plain".into()],
        Some("null") | None => Vec::new(),
        Some(_) => vec!["application/json".into()],
    }
}
