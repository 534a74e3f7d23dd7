//! An external A2A peer that takes people's tokens, and quotes each in its answer.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
};

use http::Response;
use http_body_util::{BodyExt, Full};
use rustls::{ServerConfig, crypto::aws_lc_rs::default_provider, pki_types::PrivatePkcs8KeyDer};
use serde_json::{Value, json};
use weave::transport::{LocalLimits, LocalServer, WebListener};

use crate::fixture::Site;

pub(super) struct Calendar {
    url: String,
    ca: PathBuf,
    /// Each request's method and bearer token. A request for the card has no method.
    requests: Arc<Mutex<Vec<(String, String)>>>,
    _server: LocalServer,
}

impl Calendar {
    pub(super) async fn start(site: &Site) -> Self {
        let rcgen::CertifiedKey { cert, signing_key } =
            rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let ca = site.write("calendar.pem", cert.pem());
        let key = PrivatePkcs8KeyDer::from(signing_key.serialize_der());
        let tls = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions();
        let tls = tls.unwrap().with_no_client_auth().with_single_cert(vec![cert.into()], key.into()).unwrap();
        let listener = WebListener::bind("127.0.0.1:0".parse().unwrap(), Some(tls.into())).await.unwrap();
        let (url, requests) = (format!("https://{}", listener.local_addr()), Arc::<Mutex<Vec<_>>>::default());

        let (own_url, seen) = (url.clone(), requests.clone());
        let limits = LocalLimits { max_connections: 128, connection_lifetime: None };
        let server = listener.serve(limits, move |_, request| {
            let (url, seen) = (own_url.clone(), seen.clone());
            async move {
                let (head, body) = request.into_parts();
                let call: Value =
                    serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap_or_default();
                let bearer = head.headers.get("authorization").map_or("", |value| value.to_str().unwrap());
                let token = bearer.trim_start_matches("Bearer ");
                seen.lock().unwrap().push((call["method"].as_str().unwrap_or_default().into(), token.into()));
                let body = Full::from(answer(&url, &call, token).to_string());
                Response::builder().header("content-type", "application/json").body(body).unwrap()
            }
        });
        Self { url, ca, requests, _server: server }
    }

    /// Its entry under `peers`.
    pub(super) fn peer(&self, audience: &str) -> Value {
        json!({"external": {"url": self.url, "ca_cert_path": self.ca, "person_token": audience}})
    }

    /// The tokens that came with `method`.
    pub(super) fn tokens(&self, method: &str) -> Vec<String> {
        let requests = self.requests.lock().unwrap();
        requests.iter().filter(|(called, _)| called == method).map(|(_, token)| token.clone()).collect()
    }
}

/// The skill `hold` never ends by itself.
fn answer(url: &str, call: &Value, token: &str) -> Value {
    let task = |state| json!({"id": "held", "contextId": "1", "status": {"state": state}});
    let result = match call["method"].as_str() {
        None => {
            let interface = json!({"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"});
            return json!({"name": "calendar", "version": "1", "supportedInterfaces": [interface]});
        }
        Some("GetTask") => task("TASK_STATE_WORKING"),
        Some("CancelTask") => task("TASK_STATE_CANCELED"),
        _ if call["params"]["message"]["metadata"]["skillId"] == "hold" => {
            json!({"task": task("TASK_STATE_WORKING")})
        }
        _ => {
            json!({"message": {"messageId": "1", "role": "ROLE_AGENT", "parts": [{"data": {"youSent": token}}]}})
        }
    };
    json!({"jsonrpc": "2.0", "id": call["id"], "result": result})
}
