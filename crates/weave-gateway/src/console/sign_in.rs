//! Takes a browser to the issuer and back, and signs it out.

use std::{net::IpAddr, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{HeaderMap, Response, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::json;
use weave_a2a::Body;

use super::{Console, PATH, cookies::SESSION, redirect};
use crate::{
    Error,
    oauth::{Authorization, parameter},
    reply,
    token::Issuer,
};

pub(super) const CALLBACK: &str = "/callback";
const TIME_TO_SIGN_IN: Duration = Duration::from_secs(15 * 60);
const MAX_NEXT_BYTES: usize = 1024;

/// A sign-in that has begun. The browser keeps it, so strangers fill no memory here, and no other browser can end it.
#[derive(Serialize, Deserialize)]
struct Pending {
    issuer: String,
    authorization: Authorization,
    /// The fragment of the page to return to.
    next: String,
}

struct Failure(StatusCode, String);

impl Console {
    pub(super) async fn begin_sign_in(&self, query: &str) -> Response<Body> {
        self.begin(query).await.unwrap_or_else(|failure| self.failed(failure))
    }

    pub(super) async fn end_sign_in(
        &self,
        source: IpAddr,
        headers: &HeaderMap,
        query: &str,
    ) -> Response<Body> {
        let name = cookie_of(&parameter(query, "state").unwrap_or_default());
        let decode = |cookie| serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(cookie).ok()?).ok();
        let Some(pending) = self.cookies.get(headers, &name).and_then(decode) else {
            let problem = "it did not begin in this browser, or has taken too long";
            return self.failed(Failure(StatusCode::BAD_REQUEST, problem.into()));
        };
        let ended = self.end(pending, source, headers, query).await;
        let mut response = ended.unwrap_or_else(|failure| self.failed(failure));
        self.cookies.remove(&mut response, &name);
        response
    }

    pub(super) async fn sign_out(&self, source: IpAddr, headers: &HeaderMap) -> Response<Body> {
        let mut next = None;
        let session = self.sessions.close(self.cookies.session(headers));
        if let Some((session, vault)) = session.as_ref().zip(self.verifier.vault.as_ref())
            && let Err(error) = vault.forget(&session.person).await
        {
            tracing::warn!(%error, "the tokens of a person who has signed out stay until they expire");
        }
        if let Some(session) =
            session.inspect(|session| self.audit.session("SIGNED_OUT", &session.person, source))
            && let Ok(client) = session.issuer.client().await
        {
            next = client.sign_out_url();
            if let Some(refresh_token) = session.tokens.lock().await.refresh_token.take()
                && let Err(error) = client.revoke(&refresh_token).await
            {
                tracing::warn!(%error, "a refresh token is forgotten, but was not revoked");
            }
        }
        let mut response = reply::json(StatusCode::OK, &json!({"next": next}));
        self.cookies.remove(&mut response, SESSION);
        response
    }

    async fn begin(&self, query: &str) -> Result<Response<Body>, Failure> {
        let named = parameter(query, "issuer");
        let issuer = self.issuer(named.as_deref())?;
        let callback = format!("{}{PATH}{CALLBACK}", self.origin);
        let authorization =
            issuer.client().await?.authorization(&callback, parameter(query, "fresh").is_some())?;
        let (mut response, name) = (redirect(&authorization.url), cookie_of(&authorization.state));
        let next = parameter(query, "next").filter(|next| is_fragment(next)).unwrap_or_default();
        let pending = Pending { issuer: issuer.settings().name.clone(), authorization, next };
        let cookie = BASE64_URL_SAFE_NO_PAD.encode(json!(pending).to_string());
        self.cookies.set(&mut response, &name, &cookie, Some(TIME_TO_SIGN_IN));
        Ok(response)
    }

    async fn end(
        &self,
        Pending { issuer: name, authorization, next }: Pending,
        source: IpAddr,
        headers: &HeaderMap,
        query: &str,
    ) -> Result<Response<Body>, Failure> {
        let issuer = self.issuer(Some(&name))?;
        let client = issuer.client().await?;
        let tokens = client.redeem(&authorization, &client.code_in(&authorization, query)?).await?;
        let person = self.verifier.verify(&tokens.access_token, source).await;
        let person = person.inspect_err(|refusal| self.audit.token_refused(*refusal, source));
        let person = person.map_err(|refusal| Failure(refusal.status(), refusal.reason().into()))?;
        if person.user.issuer() != name {
            return Err(Failure(StatusCode::BAD_GATEWAY, "the token is of another issuer".into()));
        }
        self.sessions.close(self.cookies.session(headers));
        let mut response = redirect(&self.page_url(if is_fragment(&next) { &next } else { "" }));
        let cookie = self.sessions.open(issuer.clone(), person.user.id().clone(), tokens)?;
        self.cookies.set(&mut response, SESSION, &cookie, None);
        self.audit.session("SIGNED_IN", person.user.id(), source);
        Ok(response)
    }

    /// With no name, the first.
    fn issuer(&self, name: Option<&str>) -> Result<&Arc<Issuer>, Failure> {
        let issuer = self.issuers().find(|issuer| name.is_none_or(|name| issuer.settings().name == name));
        issuer.ok_or_else(|| {
            Failure(StatusCode::NOT_FOUND, "the gateway has no such issuer with a client_id".into())
        })
    }

    fn failed(&self, Failure(status, reason): Failure) -> Response<Body> {
        let text = format!("The sign-in failed: {reason}.\n\nTry again at {}\n", self.page_url(""));
        reply::with_text(status, "text/plain; charset=utf-8", text)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        if error.is_refusal() {
            return Self(StatusCode::FORBIDDEN, error.to_string());
        }
        // The reason may name a file or an inner address.
        tracing::warn!(%error, "a sign-in to the console failed");
        Self(StatusCode::SERVICE_UNAVAILABLE, "the issuer cannot be asked now".into())
    }
}

/// Each tab's sign-in has a cookie of its own.
fn cookie_of(state: &str) -> String {
    format!("sign-in-{}", state.get(..8).unwrap_or_default())
}

/// Only a fragment is kept, so a link cannot lead anywhere else after the sign-in.
fn is_fragment(next: &str) -> bool {
    next.starts_with("#/") && next.len() <= MAX_NEXT_BYTES && next.bytes().all(|byte| byte.is_ascii_graphic())
}
