//! For whom the upstream asks a model or calls a tool.

use std::sync::Arc;

use http::{HeaderMap, header::AUTHORIZATION};
use weave_a2a::{Error, ErrorKind};
use weave_client::{
    NonAgentCall, Requester,
    proxy::{Route, Routes},
};

use super::{TOKEN_HEADER, Tokens, token::Grant};

/// Where the clients of OpenAI, Anthropic, Gemini and Azure put an API key.
const KEY_HEADERS: [&str; 4] = ["authorization", "x-api-key", "x-goog-api-key", "api-key"];
/// Those clients refuse to start with no key at all.
const NO_KEY: &[u8] = b"none";

const NO_TOKEN: &str = "the request has no token; give the X-Weave-Token that came with the task as the API key, or in that header";
const BAD_TOKEN: &str = "the API key or X-Weave-Token is not the token of a running task";
const TWO_TOKENS: &str = "the request has two different tokens";

pub(crate) struct RouteGuard {
    pub(crate) routes: Routes,
    pub(crate) ourselves: Requester,
    pub(crate) tokens: Tokens,
    pub(crate) require_token: bool,
}

impl RouteGuard {
    pub(super) async fn requester(
        &self,
        route: &dyn Route,
        headers: &HeaderMap,
    ) -> Result<(Requester, Option<Arc<Grant>>), Error> {
        let reason = match token_in(headers) {
            Ok(None) if !self.require_token => return Ok((self.ourselves.clone(), None)),
            Ok(None) => NO_TOKEN,
            Ok(Some(token)) => match self.tokens.redeem(token).await? {
                Some(grant) => {
                    let (task, ended) = (grant.parent_task.clone(), grant.ended.clone());
                    return Ok((self.ourselves.clone().for_task(task, ended), Some(grant)));
                }
                None => BAD_TOKEN,
            },
            Err(reason) => reason,
        };
        let attempt =
            NonAgentCall::new("UseRoute", "route", route.name(), "UseRoute").map_err(Error::internal)?;
        Box::pin(self.ourselves.refuse(&attempt, reason)).await;
        // A 401 would have an MCP client look for a place to sign in.
        Err(Error::new(ErrorKind::PermissionDenied, reason))
    }
}

/// Beside our own header, an API key is only a placeholder.
fn token_in(headers: &HeaderMap) -> Result<Option<&[u8]>, &'static str> {
    let own = ["x-weave-token"];
    let names = if headers.contains_key(TOKEN_HEADER) { &own[..] } else { &KEY_HEADERS };
    let values = names.iter().flat_map(|name| headers.get_all(*name).iter().map(move |value| (*name, value)));
    let mut tokens = values
        .map(|(name, value)| match value.as_bytes().split_at_checked("bearer ".len()) {
            Some((scheme, token)) if name == AUTHORIZATION && scheme.eq_ignore_ascii_case(b"bearer ") => {
                token
            }
            _ => value.as_bytes(),
        })
        .filter(|token| *token != NO_KEY);
    let first = tokens.next();
    if tokens.all(|other| Some(other) == first) { Ok(first) } else { Err(TWO_TOKENS) }
}
