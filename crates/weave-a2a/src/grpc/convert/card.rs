use super::{Convert, Unfit, always_present, choices, records};
use crate::{
    OAuth2Scheme, OAuthFlows,
    grpc::proto::{self, o_auth_flows::Flow, security_scheme::Scheme},
};

records! {
    AgentCard = AgentCard {
        name description supported_interfaces provider version documentation_url capabilities security_schemes
        security_requirements default_input_modes default_output_modes skills signatures icon_url
    };
    AgentInterface = AgentInterface { url protocol_binding tenant protocol_version };
    AgentProvider = AgentProvider { url organization };
    AgentCapabilities = AgentCapabilities { streaming push_notifications extensions extended_agent_card };
    AgentExtension = AgentExtension { uri description required params };
    AgentSkill = AgentSkill { id name description tags examples input_modes output_modes security_requirements };
    CardSignature = AgentCardSignature { protected signature header };
    SecurityRequirement = SecurityRequirement { schemes };
    Scopes = StringList { list };
    ApiKeyScheme = ApiKeySecurityScheme { description location name };
    HttpAuthScheme = HttpAuthSecurityScheme { description scheme bearer_format };
    OAuth2Scheme = OAuth2SecurityScheme { description flows oauth2_metadata_url };
    OpenIdConnectScheme = OpenIdConnectSecurityScheme { description open_id_connect_url };
    MutualTlsScheme = MutualTlsSecurityScheme { description };
    OAuthFlow = AuthorizationCodeOAuthFlow { authorization_url token_url refresh_url scopes pkce_required }
        without { device_authorization_url };
    OAuthFlow = ClientCredentialsOAuthFlow { token_url refresh_url scopes }
        without { authorization_url device_authorization_url pkce_required };
    OAuthFlow = ImplicitOAuthFlow { authorization_url refresh_url scopes }
        without { token_url device_authorization_url pkce_required };
    OAuthFlow = PasswordOAuthFlow { token_url refresh_url scopes }
        without { authorization_url device_authorization_url pkce_required };
    OAuthFlow = DeviceCodeOAuthFlow { device_authorization_url token_url refresh_url scopes }
        without { authorization_url pkce_required };
}

always_present!(AgentCapabilities = AgentCapabilities, OAuthFlows = OAuthFlows);

choices! {
    SecurityScheme = SecurityScheme.scheme: Scheme {
        ApiKey = ApiKeySecurityScheme,
        HttpAuth = HttpAuthSecurityScheme,
        OAuth2 = Oauth2SecurityScheme,
        OpenIdConnect = OpenIdConnectSecurityScheme,
        MutualTls = MtlsSecurityScheme,
    }
}

impl Convert<proto::OAuth2SecurityScheme> for Box<OAuth2Scheme> {
    fn into_proto(self) -> Result<proto::OAuth2SecurityScheme, Unfit> {
        (*self).into_proto()
    }

    fn from_proto(proto: proto::OAuth2SecurityScheme) -> Result<Self, Unfit> {
        OAuth2Scheme::from_proto(proto).map(Self::new)
    }
}

/// Older cards may offer several flows, so the model has room for each; 1.0 allows one.
impl Convert<proto::OAuthFlows> for OAuthFlows {
    fn into_proto(self) -> Result<proto::OAuthFlows, Unfit> {
        let flows = [
            self.authorization_code.into_proto()?.map(Flow::AuthorizationCode),
            self.client_credentials.into_proto()?.map(Flow::ClientCredentials),
            self.implicit.into_proto()?.map(Flow::Implicit),
            self.password.into_proto()?.map(Flow::Password),
            self.device_code.into_proto()?.map(Flow::DeviceCode),
        ];
        let mut offered = flows.into_iter().flatten();
        match (offered.next(), offered.next()) {
            (flow, None) => Ok(proto::OAuthFlows { flow }),
            _ => Err(Unfit::new("has several OAuth flows, and gRPC can carry one")),
        }
    }

    fn from_proto(proto: proto::OAuthFlows) -> Result<Self, Unfit> {
        let mut flows = Self::default();
        match proto.flow {
            Some(Flow::AuthorizationCode(flow)) => {
                flows.authorization_code = Some(Convert::from_proto(flow)?)
            }
            Some(Flow::ClientCredentials(flow)) => {
                flows.client_credentials = Some(Convert::from_proto(flow)?)
            }
            Some(Flow::Implicit(flow)) => flows.implicit = Some(Convert::from_proto(flow)?),
            Some(Flow::Password(flow)) => flows.password = Some(Convert::from_proto(flow)?),
            Some(Flow::DeviceCode(flow)) => flows.device_code = Some(Convert::from_proto(flow)?),
            None => {}
        }
        Ok(flows)
    }
}
