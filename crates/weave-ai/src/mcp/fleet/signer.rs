//! What a client keeps for us. It is good for one scope and one purpose, and for a time.

use std::{sync::Arc, time::Duration};

use aws_lc_rs::hmac;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;
use weave_agent::{
    Requester,
    a2a::{Error, Timestamp},
};
use weave_tasks::records::{Change, Record};

use super::{
    outcome::{PeerCall, rpc_error},
    pending, scope_of,
};
use crate::mcp::message::RpcError;

pub(in crate::mcp) struct Signer<'a> {
    key: &'a hmac::Key,
    requester: &'a Requester,
    scope: Arc<str>,
}

/// The key is in the store, so that replicas and later runs share it.
pub(super) async fn load_key(requester: &Requester) -> Result<hmac::Key, Error> {
    let mut fresh = vec![0; 32];
    aws_lc_rs::rand::fill(&mut fresh).map_err(|_| Error::internal("no random numbers are to be had"))?;
    let fresh = Bytes::from(fresh);
    let first = |kept: Option<&Bytes>| {
        Ok::<_, Error>(match kept {
            Some(kept) => (Change::Keep, kept.clone()),
            None => (Change::Put(Record::new(fresh.clone(), None)), fresh.clone()),
        })
    };
    let name = format!("mcp/v1/key/{}", weave_tasks::fingerprint(&json!(requester.outbound().id())));
    Ok(hmac::Key::new(hmac::HMAC_SHA256, &requester.records().update(&name, first).await?))
}

impl<'a> Signer<'a> {
    pub(super) fn new(key: &'a hmac::Key, requester: &'a Requester) -> Self {
        Self { key, requester, scope: scope_of(requester) }
    }

    /// Stands for this requester's call. It is keyed, so it does not give guessable input away.
    pub(in crate::mcp) fn digest(&self, call: &PeerCall) -> String {
        self.mac("call", &call.name())
    }

    /// The client can read `content`, but not change it.
    pub(in crate::mcp) fn sign(&self, purpose: &str, life: Duration, content: &impl Serialize) -> String {
        let (until, nonce) =
            (Timestamp::now().after(life).unix_millis(), uuid::Uuid::new_v4().as_u64_pair().1);
        let body = BASE64_URL_SAFE_NO_PAD.encode(json!([until, nonce, content]).to_string());
        format!("{body}.{}", self.mac(purpose, &body))
    }

    pub(in crate::mcp) fn open<T: DeserializeOwned>(&self, purpose: &str, signed: &str) -> Option<T> {
        let (body, mac) = signed.split_once('.')?;
        hmac::verify(
            self.key,
            self.covered(purpose, body).as_bytes(),
            &BASE64_URL_SAFE_NO_PAD.decode(mac).ok()?,
        )
        .ok()?;
        let (until, _, content): (i64, u64, T) =
            serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(body).ok()?).ok()?;
        (Timestamp::now().unix_millis() < until).then_some(content)
    }

    /// True only the first time, for what was signed to last for `life`.
    pub(in crate::mcp) async fn spend(&self, signed: &str, life: Duration) -> Result<bool, RpcError> {
        let mark = pending::new_record(self.requester, "1".into(), life).await.map_err(rpc_error)?;
        let spend = |spent: Option<&Bytes>| {
            Ok::<_, Error>(if spent.is_some() {
                (Change::Keep, false)
            } else {
                (Change::Put(mark.clone()), true)
            })
        };
        let name = format!("mcp/v1/spent/{}", self.mac("spent", signed));
        self.requester.records().update(&name, spend).await.map_err(rpc_error)
    }

    fn mac(&self, purpose: &str, text: &str) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(hmac::sign(self.key, self.covered(purpose, text).as_bytes()))
    }

    fn covered(&self, purpose: &str, text: &str) -> String {
        json!([&*self.scope, purpose, text]).to_string()
    }
}
