//! Token exchange, after RFC 8693.

use serde::Deserialize;

use super::Client;
use crate::Error;

const GRANT: &str = "urn:ietf:params:oauth:grant-type:token-exchange";
pub(crate) const ACCESS_TOKEN_TYPE: &str = "urn:ietf:params:oauth:token-type:access_token";

/// What an exchange gives. A refresh token beside it is not even read.
#[derive(Deserialize)]
pub(crate) struct Issued {
    pub(crate) access_token: String,
    pub(crate) issued_token_type: String,
    pub(crate) token_type: String,
    pub(crate) expires_in: Option<u64>,
}

impl Client {
    /// Asks for an access token for `audience`, in place of the person's `token`.
    pub(crate) async fn exchange(
        &self,
        token: &str,
        audience: &str,
        resource: Option<&str>,
        scopes: &[String],
    ) -> Result<Issued, Error> {
        let scope = scopes.join(" ");
        let mut form = vec![
            ("grant_type", GRANT),
            ("subject_token", token),
            ("subject_token_type", ACCESS_TOKEN_TYPE),
            // Some issuers give a refresh token by default.
            ("requested_token_type", ACCESS_TOKEN_TYPE),
            ("audience", audience),
        ];
        form.extend(resource.map(|resource| ("resource", resource)));
        form.extend((!scope.is_empty()).then_some(("scope", scope.as_str())));
        self.post("token_endpoint", &self.endpoints.token_endpoint, &form).await
    }
}
