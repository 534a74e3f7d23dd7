//! A key that signs JWTs: the CA's JWT-SVIDs, or the issuer's tokens.

use std::time::Duration;

use jsonwebtoken::{
    Algorithm, DecodingKey, EncodingKey, Header, Validation,
    jwk::{Jwk, ThumbprintHash},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use time::OffsetDateTime;
use weave_id::SpiffeId;

use super::{expiry_after, new_key};
use crate::DevError;

pub(crate) struct JwtKey {
    private: EncodingKey,
    public: Jwk,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Claims {
    pub(crate) sub: SpiffeId,
    pub(crate) aud: Vec<String>,
    pub(crate) iat: i64,
    pub(crate) exp: i64,
}

impl JwtKey {
    pub(crate) fn generate() -> Result<Self, DevError> {
        let private = EncodingKey::from_ec_der(new_key()?.serialized_der());
        let mut public = Jwk::from_encoding_key(&private, Algorithm::ES256).map_err(DevError::issue)?;
        public.common.key_id = Some(public.thumbprint(ThumbprintHash::SHA256).map_err(DevError::issue)?);
        Ok(Self { private, public })
    }

    pub(crate) fn public(&self) -> &Jwk {
        &self.public
    }

    pub(crate) fn sign(
        &self,
        id: &SpiffeId,
        aud: Vec<String>,
        lifetime: Duration,
    ) -> Result<String, DevError> {
        let iat = OffsetDateTime::now_utc().unix_timestamp();
        let claims = Claims { sub: id.clone(), aud, iat, exp: expiry_after(lifetime)?.unix_timestamp() };
        self.sign_claims("JWT", &claims)
    }

    pub(crate) fn sign_claims(&self, typ: &str, claims: &impl Serialize) -> Result<String, DevError> {
        let mut header = Header::new(Algorithm::ES256);
        header.typ = Some(typ.to_owned());
        header.kid.clone_from(&self.public.common.key_id);
        jsonwebtoken::encode(&header, claims, &self.private).map_err(DevError::issue)
    }

    pub(crate) fn verify<T: DeserializeOwned>(&self, token: &str, audience: &str) -> Option<T> {
        let mut validation = Validation::new(Algorithm::ES256);
        validation.leeway = 0;
        validation.set_audience(&[audience]);
        let key = DecodingKey::from_jwk(&self.public).ok()?;
        jsonwebtoken::decode(token, &key, &validation).ok().map(|token| token.claims)
    }
}
