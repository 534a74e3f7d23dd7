//! `ExchangeToken`: an agent shows its chain, and gets its person's token for one outside service.

mod answer;

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use weave_a2a::{CustomRequest, Error, ErrorKind, Request, async_trait};
use weave_client::{
    exchange::{EXCHANGE_TOKEN, ExchangeToken, PERSON_AWAY},
    operator::{ERASE, EraseTasks, Erasure},
};
use weave_guard::{Asker, Inbound, LiveDecision, Operations, Owner, Stage, Subject, Target};

use crate::{token::Issuer, vault::Vault};

const RETRY_AFTER: Duration = Duration::from_secs(1);

pub(crate) struct Exchange {
    pub(crate) issuers: Vec<Arc<Issuer>>,
    pub(crate) vault: Arc<Vault>,
}

/// Has the erasure of a person at the gateway delete their tokens, before it rewrites the store's files.
pub(crate) struct TokenErasure(pub(crate) Arc<Vault>);

#[async_trait]
impl Operations for Exchange {
    fn methods(&self) -> &'static [&'static str] {
        &[EXCHANGE_TOKEN]
    }

    async fn target(&self, _: &Owner, request: &CustomRequest) -> Result<Target, Error> {
        let ExchangeToken { audience, chain } = request.params()?;
        ExchangeToken::check_audience(&audience).map_err(|rule| Error::invalid_field("audience", rule))?;
        let digest = ExchangeToken::digest(&audience);
        Ok(Target::new(Subject::new(audience, json!({}))).for_own_person(chain, digest))
    }

    async fn serve(&self, asker: Asker<'_>, _: CustomRequest) -> Result<Value, Error> {
        let proved =
            asker.subject().and_then(|subject| Some((&*subject.action, subject.behalf.user.as_ref()?)));
        let (audience, user) = proved.ok_or_else(|| Error::internal("the guard has proved no person"))?;
        let refuse =
            async |reason: &str| asker.decision(EXCHANGE_TOKEN, asker.subject()).refuse(reason).await;

        let issuer = self.issuers.iter().find(|issuer| issuer.settings().name == user.issuer());
        let listed = issuer.and_then(|issuer| {
            let exchange = issuer.settings().exchange.as_ref()?;
            Some((issuer, exchange, exchange.audiences.get(audience)?))
        });
        let Some((issuer, exchange, wanted)) = listed else {
            return Err(refuse("the audience is not listed under `exchange` at the person's issuer").await);
        };
        let kept = self.vault.token_of(user).await?.ok_or_else(person_away)?;
        let asking = async {
            let client = issuer.client_as(&exchange.client_id, Some(&exchange.client_secret)).await?;
            client.exchange(&kept.token, audience, wanted.resource.as_deref(), &wanted.scopes).await
        };
        let error = match asking.await {
            Ok(issued) => match answer::checked(issued, &kept, audience, wanted) {
                Ok(token) => return Ok(json!(token)),
                Err(flaw) => {
                    return Err(refuse(&format!("the issuer's token is withheld, since {flaw}")).await);
                }
            },
            Err(_) if kept.expires_at.remaining().is_zero() => return Err(person_away()),
            Err(error) => error,
        };
        // The issuer's own words, and its address, are for the operator alone.
        tracing::warn!(issuer = user.issuer(), audience, %error, "a person's token was not exchanged");
        Err(match error {
            crate::Error::Refused { code, .. } => {
                refuse(&format!("the issuer refused the exchange: {code}")).await
            }
            _ => Error::new(ErrorKind::Unavailable, "the person's issuer does not answer")
                .with_retry_after(RETRY_AFTER),
        })
    }
}

#[async_trait]
impl Stage for TokenErasure {
    async fn admit(&self, inbound: &mut Inbound<'_>, _: &LiveDecision) -> Result<(), Error> {
        match inbound.request() {
            Request::Custom(request) if request.method() == ERASE => match request.params()? {
                EraseTasks { of: Erasure::Origin(person), .. } => self.0.forget(&person).await,
                _ => Ok(()),
            },
            _ => Ok(()),
        }
    }
}

fn person_away() -> Error {
    Error::new(
        ErrorKind::Unauthenticated,
        "the gateway holds no token of this sign-in; the person must return",
    )
    .with_metadata(PERSON_AWAY.0, PERSON_AWAY.1)
}
