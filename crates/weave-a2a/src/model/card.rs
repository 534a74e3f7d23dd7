use std::collections::BTreeMap;

use crate::{
    Metadata, SecurityRequirement, SecurityScheme,
    json::{plainly_optional, record},
};

record! {
    /// What an agent says about itself.
    pub struct AgentCard {
        always {
            /// A name for people. It proves nothing.
            name: String,
            /// What the agent does.
            description: String,
            /// The agent's own version.
            version: String,
            /// Where and how to call it, the preferred way first.
            #[serde(alias = "supported_interfaces")]
            supported_interfaces: Vec<AgentInterface>,
            /// The optional parts of the protocol that it offers.
            capabilities: AgentCapabilities,
            /// Media types that it takes, unless a skill says otherwise.
            #[serde(alias = "default_input_modes")]
            default_input_modes: Vec<String>,
            /// Media types that it gives, unless a skill says otherwise.
            #[serde(alias = "default_output_modes")]
            default_output_modes: Vec<String>,
            /// What it can do.
            skills: Vec<AgentSkill>,
        }
        when_set {
            /// Who runs it.
            provider: Option<AgentProvider>,
            /// Where its manual is.
            #[serde(alias = "documentation_url")]
            documentation_url: Option<String>,
            /// Where its icon is.
            #[serde(alias = "icon_url")]
            icon_url: Option<String>,
            /// Ways to authenticate, by name.
            #[serde(alias = "security_schemes")]
            security_schemes: BTreeMap<String, SecurityScheme>,
            /// A caller must meet one of these.
            #[serde(alias = "security_requirements")]
            security_requirements: Vec<SecurityRequirement>,
            /// Signatures over the rest of the card.
            signatures: Vec<CardSignature>,
        }
    }
}

impl AgentCard {
    /// The declaration of an extension, if the agent offers it.
    pub fn extension(&self, uri: &str) -> Option<&AgentExtension> {
        self.capabilities.extensions.iter().find(|extension| extension.uri == uri)
    }
}

record! {
    /// One binding of one protocol version at one address.
    pub struct AgentInterface {
        always {
            /// A URL, or `host:port` for gRPC.
            url: String,
            /// `JSONRPC`, `HTTP+JSON`, `GRPC`, or the URI of another binding.
            #[serde(alias = "protocol_binding")]
            protocol_binding: String,
            /// Such as `1.0`.
            #[serde(alias = "protocol_version")]
            protocol_version: String,
        }
        when_set {
            /// A label that clients copy into every request.
            tenant: String,
        }
    }
}

impl AgentInterface {
    /// An interface with no tenant.
    pub fn new(url: impl Into<String>, binding: impl Into<String>, version: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            protocol_binding: binding.into(),
            protocol_version: version.into(),
            tenant: String::new(),
        }
    }
}

record! {
    /// The optional parts of the protocol that an agent offers.
    pub struct AgentCapabilities {
        always {}
        when_set {
            /// Streaming sends and subscriptions.
            streaming: Option<bool>,
            /// Webhooks.
            #[serde(alias = "push_notifications")]
            push_notifications: Option<bool>,
            /// A card for each authenticated caller.
            #[serde(alias = "extended_agent_card")]
            extended_agent_card: Option<bool>,
            /// Extensions.
            extensions: Vec<AgentExtension>,
        }
    }
}

record! {
    /// An extension that an agent offers.
    pub struct AgentExtension {
        always {
            /// Names the extension and its version.
            uri: String,
        }
        when_set {
            /// How the agent uses it.
            description: String,
            /// Whether callers must activate it.
            required: bool,
            /// Its settings.
            params: Metadata,
        }
    }
}

record! {
    /// Something that an agent can do.
    pub struct AgentSkill {
        always {
            /// Unique within the card.
            id: String,
            /// A name for people.
            name: String,
            /// What it does.
            description: String,
            /// Keywords.
            tags: Vec<String>,
        }
        when_set {
            /// Sample requests.
            examples: Vec<String>,
            /// Media types that it takes.
            #[serde(alias = "input_modes")]
            input_modes: Vec<String>,
            /// Media types that it gives.
            #[serde(alias = "output_modes")]
            output_modes: Vec<String>,
            /// A caller must meet one of these.
            #[serde(alias = "security_requirements")]
            security_requirements: Vec<SecurityRequirement>,
        }
    }
}

record! {
    /// Who runs an agent.
    pub struct AgentProvider {
        always {
            /// Their name.
            organization: String,
            /// Their site.
            url: String,
        }
        when_set {}
    }
}

record! {
    /// A detached JWS over a card.
    pub struct CardSignature {
        always {
            /// The protected header, in base64url.
            protected: String,
            /// The signature, in base64url.
            signature: String,
        }
        when_set {
            /// The unprotected header.
            header: Metadata,
        }
    }
}

plainly_optional!(Option<AgentProvider>);
