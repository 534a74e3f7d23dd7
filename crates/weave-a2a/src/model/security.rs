use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::json::{plainly_optional, record};

/// A way to authenticate to an agent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum SecurityScheme {
    /// A key in a header, query or cookie.
    #[serde(rename = "apiKeySecurityScheme", alias = "api_key_security_scheme")]
    ApiKey(ApiKeyScheme),
    /// The `Authorization` header.
    #[serde(rename = "httpAuthSecurityScheme", alias = "http_auth_security_scheme")]
    HttpAuth(HttpAuthScheme),
    /// OAuth 2.0.
    #[serde(rename = "oauth2SecurityScheme", alias = "oauth2_security_scheme")]
    OAuth2(Box<OAuth2Scheme>),
    /// OpenID Connect.
    #[serde(rename = "openIdConnectSecurityScheme", alias = "open_id_connect_security_scheme")]
    OpenIdConnect(OpenIdConnectScheme),
    /// A client certificate.
    #[serde(rename = "mtlsSecurityScheme", alias = "mtls_security_scheme")]
    MutualTls(MutualTlsScheme),
}

record! {
    /// Schemes that a caller must use together.
    pub struct SecurityRequirement {
        always {}
        when_set {
            /// The scopes needed, by scheme name.
            schemes: BTreeMap<String, Scopes>,
        }
    }
}

record! {
    /// The scopes that one scheme needs.
    pub struct Scopes {
        always {}
        when_set {
            /// Their names.
            list: Vec<String>,
        }
    }
}

record! {
    /// Authentication by a key.
    pub struct ApiKeyScheme {
        always {
            /// `header`, `query` or `cookie`.
            location: String,
            /// The name of that header, parameter or cookie.
            name: String,
        }
        when_set {
            /// A note for people.
            description: String,
        }
    }
}

record! {
    /// Authentication by the `Authorization` header.
    pub struct HttpAuthScheme {
        always {
            /// Such as `Bearer`.
            scheme: String,
        }
        when_set {
            /// Such as `JWT`.
            #[serde(alias = "bearer_format")]
            bearer_format: String,
            /// A note for people.
            description: String,
        }
    }
}

record! {
    /// Authentication by OAuth 2.0.
    pub struct OAuth2Scheme {
        always {
            /// How to get a token.
            flows: OAuthFlows,
        }
        when_set {
            /// Where the authorization server describes itself.
            #[serde(alias = "oauth2_metadata_url")]
            oauth2_metadata_url: String,
            /// A note for people.
            description: String,
        }
    }
}

record! {
    /// The OAuth flow on offer. A 1.0 card has one; older cards may have several.
    pub struct OAuthFlows {
        always {}
        when_set {
            /// The authorization code flow.
            #[serde(alias = "authorization_code")]
            authorization_code: Option<OAuthFlow>,
            /// The client credentials flow.
            #[serde(alias = "client_credentials")]
            client_credentials: Option<OAuthFlow>,
            /// The device code flow.
            #[serde(alias = "device_code")]
            device_code: Option<OAuthFlow>,
            /// The implicit flow.
            implicit: Option<OAuthFlow>,
            /// The password flow.
            password: Option<OAuthFlow>,
        }
    }
}

record! {
    /// The addresses and scopes of a flow. Each flow uses only some members.
    pub struct OAuthFlow {
        always {
            /// Descriptions by scope name.
            scopes: BTreeMap<String, String>,
        }
        when_set {
            /// Where a user consents.
            #[serde(alias = "authorization_url")]
            authorization_url: String,
            /// Where a device asks for its code.
            #[serde(alias = "device_authorization_url")]
            device_authorization_url: String,
            /// Where tokens are issued.
            #[serde(alias = "token_url")]
            token_url: String,
            /// Where tokens are refreshed.
            #[serde(alias = "refresh_url")]
            refresh_url: String,
            /// Whether PKCE is demanded.
            #[serde(alias = "pkce_required")]
            pkce_required: bool,
        }
    }
}

record! {
    /// Authentication by OpenID Connect.
    pub struct OpenIdConnectScheme {
        always {
            /// The provider's discovery document.
            #[serde(alias = "open_id_connect_url")]
            open_id_connect_url: String,
        }
        when_set {
            /// A note for people.
            description: String,
        }
    }
}

record! {
    /// Authentication by a client certificate.
    pub struct MutualTlsScheme {
        always {}
        when_set {
            /// A note for people.
            description: String,
        }
    }
}

plainly_optional!(Option<OAuthFlow>);
