use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::json::{plainly_optional, record};

/// A way to authenticate to an agent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "OneOf")]
#[non_exhaustive]
pub enum SecurityScheme {
    /// A key in a header, query or cookie.
    #[serde(rename = "apiKeySecurityScheme")]
    ApiKey(ApiKeyScheme),
    /// The `Authorization` header.
    #[serde(rename = "httpAuthSecurityScheme")]
    HttpAuth(HttpAuthScheme),
    /// OAuth 2.0.
    #[serde(rename = "oauth2SecurityScheme")]
    OAuth2(Box<OAuth2Scheme>),
    /// OpenID Connect.
    #[serde(rename = "openIdConnectSecurityScheme")]
    OpenIdConnect(OpenIdConnectScheme),
    /// A client certificate.
    #[serde(rename = "mtlsSecurityScheme")]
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

/// A oneof is read as a struct, so that unknown and null members beside the chosen one are ignored.
#[derive(Deserialize)]
struct OneOf {
    #[serde(alias = "apiKeySecurityScheme")]
    api_key_security_scheme: Option<ApiKeyScheme>,
    #[serde(alias = "httpAuthSecurityScheme")]
    http_auth_security_scheme: Option<HttpAuthScheme>,
    #[serde(alias = "oauth2SecurityScheme")]
    oauth2_security_scheme: Option<Box<OAuth2Scheme>>,
    #[serde(alias = "openIdConnectSecurityScheme")]
    open_id_connect_security_scheme: Option<OpenIdConnectScheme>,
    #[serde(alias = "mtlsSecurityScheme")]
    mtls_security_scheme: Option<MutualTlsScheme>,
}

impl TryFrom<OneOf> for SecurityScheme {
    type Error = &'static str;

    fn try_from(members: OneOf) -> Result<Self, Self::Error> {
        let schemes = [
            members.api_key_security_scheme.map(Self::ApiKey),
            members.http_auth_security_scheme.map(Self::HttpAuth),
            members.oauth2_security_scheme.map(Self::OAuth2),
            members.open_id_connect_security_scheme.map(Self::OpenIdConnect),
            members.mtls_security_scheme.map(Self::MutualTls),
        ];
        let mut present = schemes.into_iter().flatten();
        present.next().filter(|_| present.next().is_none()).ok_or("expected exactly one kind of scheme")
    }
}
