//! The five mandatory calls of the Workload API.

use std::{collections::HashMap, time::Duration};

use async_trait::async_trait;
use futures::stream::BoxStream;
use jsonwebtoken::jwk::JwkSet;
use prost_types::{Struct, Value};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};
use weave_id::SpiffeId;

use super::proto::{self, spiffe_workload_api_server::SpiffeWorkloadApi};
use crate::{DevCa, DevError, ca::Claims};

const MAX_JWT_LIFETIME: Duration = Duration::from_secs(5 * 60);

type Answer<T> = Result<Response<T>, Status>;
type Updates<T> = BoxStream<'static, Result<T, Status>>;

/// What a socket hands out.
#[derive(Debug, Clone)]
pub(super) struct Registration {
    pub(super) ca: DevCa,
    pub(super) federated: Vec<DevCa>,
    pub(super) id: SpiffeId,
    pub(super) lifetime: Duration,
}

pub(super) struct State {
    pub(super) svid: proto::X509svid,
    pub(super) withdrawn: bool,
}

pub(super) struct Service {
    pub(super) registration: Registration,
    pub(super) state: watch::Receiver<State>,
    pub(super) stop: CancellationToken,
}

/// The header shows that the caller meant to call a Workload API, and was not tricked into it.
pub(super) fn require_header(request: Request<()>) -> Result<Request<()>, Status> {
    match request.metadata().get("workload.spiffe.io") {
        Some(value) if value == "true" => Ok(request),
        _ => Err(Status::invalid_argument("the header workload.spiffe.io: true is missing")),
    }
}

#[async_trait]
impl SpiffeWorkloadApi for Service {
    type FetchX509SVIDStream = Updates<proto::X509svidResponse>;
    type FetchX509BundlesStream = Updates<proto::X509BundlesResponse>;
    type FetchJWTBundlesStream = Updates<proto::JwtBundlesResponse>;

    async fn fetch_x509svid(&self, _: Request<proto::X509svidRequest>) -> Answer<Self::FetchX509SVIDStream> {
        let mut federated_bundles = self.registration.x509_bundles();
        let bundle = federated_bundles.remove(&bundle_key(&self.registration.ca)).unwrap_or_default();
        self.updates(move |svid| proto::X509svidResponse {
            svids: vec![proto::X509svid { bundle: bundle.clone(), ..svid.clone() }],
            crl: Vec::new(),
            federated_bundles: federated_bundles.clone(),
        })
    }

    async fn fetch_x509_bundles(
        &self,
        _: Request<proto::X509BundlesRequest>,
    ) -> Answer<Self::FetchX509BundlesStream> {
        let response =
            proto::X509BundlesResponse { crl: Vec::new(), bundles: self.registration.x509_bundles() };
        self.updates(move |_| response.clone())
    }

    async fn fetch_jwt_bundles(
        &self,
        _: Request<proto::JwtBundlesRequest>,
    ) -> Answer<Self::FetchJWTBundlesStream> {
        let bundles = self.registration.jwt_bundles().map_err(|error| Status::internal(error.to_string()))?;
        self.updates(move |_| proto::JwtBundlesResponse { bundles: bundles.clone() })
    }

    async fn fetch_jwtsvid(&self, request: Request<proto::JwtsvidRequest>) -> Answer<proto::JwtsvidResponse> {
        let proto::JwtsvidRequest { audience, spiffe_id } = request.into_inner();
        let Registration { ca, id, lifetime, .. } = &self.registration;
        if audience.is_empty() || audience.iter().any(String::is_empty) {
            return Err(Status::invalid_argument("an audience is required"));
        }
        self.state.borrow().svid()?;
        if !spiffe_id.is_empty() && spiffe_id != id.as_str() {
            return Err(no_identity());
        }
        let token = ca.jwt_key().sign(id, audience, MAX_JWT_LIFETIME.min(*lifetime));
        let svid = token.map_err(|error| Status::internal(error.to_string()))?;
        let svids = vec![proto::Jwtsvid { spiffe_id: id.to_string(), svid, hint: String::new() }];
        Ok(Response::new(proto::JwtsvidResponse { svids }))
    }

    async fn validate_jwtsvid(
        &self,
        request: Request<proto::ValidateJwtsvidRequest>,
    ) -> Answer<proto::ValidateJwtsvidResponse> {
        let proto::ValidateJwtsvidRequest { audience, svid } = request.into_inner();
        if audience.is_empty() || svid.is_empty() {
            return Err(Status::invalid_argument("an audience and a token are required"));
        }
        self.state.borrow().svid()?;
        let vouched_by = |ca: &DevCa| {
            ca.jwt_key()
                .verify::<Claims>(&svid, &audience)
                .filter(|claims| claims.sub.trust_domain() == ca.trust_domain())
        };
        let claims = self.registration.authorities().find_map(vouched_by).ok_or_else(|| {
            Status::invalid_argument(
                "the token has expired, is for another audience or has no trusted signature",
            )
        })?;
        let fields = [
            ("sub", Value::from(claims.sub.to_string())),
            ("aud", claims.aud.into_iter().map(Value::from).collect::<Vec<_>>().into()),
            ("iat", (claims.iat as f64).into()),
            ("exp", (claims.exp as f64).into()),
        ];
        Ok(Response::new(proto::ValidateJwtsvidResponse {
            spiffe_id: claims.sub.to_string(),
            claims: Some(Struct {
                fields: fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect(),
            }),
        }))
    }
}

impl Service {
    /// Sends the whole state at once and whenever it differs, until withdrawal or shutdown.
    fn updates<T: Clone + PartialEq + Send + 'static>(
        &self,
        message: impl Fn(&proto::X509svid) -> T + Send + Sync + 'static,
    ) -> Answer<Updates<T>> {
        let (mut state, stop) = (self.state.clone(), self.stop.clone());
        state.borrow().svid()?;
        Ok(Response::new(Box::pin(async_stream::try_stream! {
            let mut sent = None;
            loop {
                let next = state.borrow_and_update().svid().map(&message);
                let next = next?;
                if sent.as_ref() != Some(&next) {
                    sent = Some(next.clone());
                    yield next;
                }
                if !matches!(stop.run_until_cancelled(state.changed()).await, Some(Ok(()))) {
                    break;
                }
            }
        })))
    }
}

impl State {
    fn svid(&self) -> Result<&proto::X509svid, Status> {
        if self.withdrawn { Err(no_identity()) } else { Ok(&self.svid) }
    }
}

impl Registration {
    /// A new SVID, without its bundle.
    pub(super) fn issue(&self) -> Result<proto::X509svid, DevError> {
        let (certificate, key) = self.ca.sign(&self.id, self.lifetime)?;
        Ok(proto::X509svid {
            spiffe_id: self.id.to_string(),
            x509_svid: certificate.der().to_vec(),
            x509_svid_key: key.serialize_der(),
            ..Default::default()
        })
    }

    fn authorities(&self) -> impl Iterator<Item = &DevCa> {
        [&self.ca].into_iter().chain(&self.federated)
    }

    fn x509_bundles(&self) -> HashMap<String, Vec<u8>> {
        let mut bundles = HashMap::<_, Vec<u8>>::new();
        for ca in self.authorities() {
            bundles.entry(bundle_key(ca)).or_default().extend_from_slice(ca.root());
        }
        bundles
    }

    fn jwt_bundles(&self) -> serde_json::Result<HashMap<String, Vec<u8>>> {
        let mut bundles = HashMap::<_, Vec<_>>::new();
        for ca in self.authorities() {
            bundles.entry(bundle_key(ca)).or_default().push(ca.jwt_key().public().clone());
        }
        bundles
            .into_iter()
            .map(|(domain, keys)| Ok((domain, serde_json::to_vec(&JwkSet { keys })?)))
            .collect()
    }
}

fn bundle_key(ca: &DevCa) -> String {
    format!("spiffe://{}", ca.trust_domain())
}

/// SPIRE's words, on which some clients match.
fn no_identity() -> Status {
    Status::permission_denied("no identity issued")
}
