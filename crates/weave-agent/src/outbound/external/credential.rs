use http::{HeaderName, HeaderValue};

use super::ExternalError;
use crate::SecretSource;

#[derive(Debug, Clone)]
pub(super) struct Credential {
    pub(super) header: HeaderName,
    pub(super) prefix: &'static str,
    pub(super) secret: SecretSource,
}

impl Credential {
    pub(super) fn read(&self) -> Result<(HeaderName, HeaderValue), ExternalError> {
        Ok((self.header.clone(), self.secret.header_value(self.prefix).map_err(ExternalError::Credential)?))
    }
}
