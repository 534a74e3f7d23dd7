mod subscription;

use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use spiffe::{WorkloadApiClient, WorkloadApiError, transport::Endpoint};
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};
use weave_id::SpiffeId;

use crate::{
    Bundles, Credentials, IdentityError, IdentityProvider, JwtSvid, NoSvid, VerifiedJwt, error::describe,
};
use subscription::Subscription;

const ENDPOINT_VARIABLE: &str = "SPIFFE_ENDPOINT_SOCKET";
const DEFAULT_STARTUP_TIMEOUT: Duration = Duration::from_secs(30);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// An identity from a SPIFFE Workload API, such as a SPIRE agent's.
///
/// It follows rotation and reconnects by itself. An outage leaves the last credentials in use until they expire; a
/// denial withdraws them at once.
#[derive(Debug, Clone)]
pub struct WorkloadApi {
    id: SpiffeId,
    address: String,
    endpoint: Endpoint,
    credentials: watch::Receiver<Credentials>,
}

/// The optional settings of a [`WorkloadApi`] provider.
#[derive(Debug, Clone)]
#[must_use]
pub struct WorkloadApiBuilder {
    id: SpiffeId,
    hint: Option<String>,
    address: Option<String>,
    startup_timeout: Duration,
}

impl WorkloadApi {
    /// Names the ID to use, among however many the workload is given.
    pub fn builder(id: SpiffeId) -> WorkloadApiBuilder {
        WorkloadApiBuilder { id, hint: None, address: None, startup_timeout: DEFAULT_STARTUP_TIMEOUT }
    }

    /// Checks the form of an address without connecting to it.
    pub fn check_endpoint(endpoint: &str) -> Result<(), IdentityError> {
        parse_endpoint(endpoint).map(drop)
    }

    /// Uses a connection of its own, so that a request does not wait for the subscription's backoff.
    async fn request<T>(
        &self,
        call: impl AsyncFnOnce(WorkloadApiClient) -> Result<T, WorkloadApiError>,
    ) -> Result<Result<T, WorkloadApiError>, IdentityError> {
        let answer = async { call(WorkloadApiClient::connect(self.endpoint.clone()).await?).await };
        timeout(ANSWER_TIMEOUT, answer).await.map_err(|_| self.failure("no answer"))
    }

    fn failure(&self, answer: &str) -> IdentityError {
        IdentityError::Provider(format!("the Workload API at {}: {answer}", self.address))
    }

    fn subject_and_expiry(&self, jwt: &spiffe::JwtSvid) -> Result<(SpiffeId, SystemTime), IdentityError> {
        let id = jwt.spiffe_id().to_string().parse().map_err(|error| self.failure(&describe(&error)))?;
        Ok((id, jwt.expiry().into()))
    }
}

#[async_trait]
impl IdentityProvider for WorkloadApi {
    fn credentials(&self) -> watch::Receiver<Credentials> {
        self.credentials.clone()
    }

    async fn fetch_jwt(&self, audience: &str) -> Result<JwtSvid, IdentityError> {
        let id = spiffe::SpiffeId::new(self.id.as_str()).map_err(|error| self.failure(&describe(&error)))?;
        let audience = vec![audience.to_owned()];
        match self.request(async move |client| client.fetch_jwt_svid(audience, Some(&id)).await).await? {
            Ok(jwt) => {
                self.subject_and_expiry(&jwt).map(|(id, expiry)| JwtSvid::new(id, jwt.token(), expiry))
            }
            Err(error) if is_denial(&error) => Err(IdentityError::Withdrawn(describe(&error))),
            Err(error) => Err(self.failure(&describe(&error))),
        }
    }

    async fn validate_jwt(&self, token: &str, audience: &str) -> Result<VerifiedJwt, IdentityError> {
        match self.request(async move |client| client.validate_jwt_token(audience, token).await).await? {
            Ok(jwt) => {
                let (id, expiry) = self.subject_and_expiry(&jwt)?;
                Ok(VerifiedJwt::new(id, jwt.audience().to_vec(), expiry))
            }
            Err(error) if error.is_invalid_argument() || matches!(error, WorkloadApiError::JwtSvid(_)) => {
                Err(IdentityError::InvalidJwt(describe(&error)))
            }
            Err(error) => Err(self.failure(&describe(&error))),
        }
    }
}

impl WorkloadApiBuilder {
    /// `unix:///absolute/path` or `tcp://IP:port`. The default is the value of `SPIFFE_ENDPOINT_SOCKET`.
    pub fn endpoint(mut self, endpoint: impl Into<String>) -> Self {
        self.address = Some(endpoint.into());
        self
    }

    /// Takes only the SVID with this hint, where several have our ID. By default, the first.
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    /// How long [`Self::connect`] waits for the first SVID. The default is 30 seconds.
    pub fn startup_timeout(mut self, timeout: Duration) -> Self {
        self.startup_timeout = timeout;
        self
    }

    /// Waits for the first SVID, then follows the Workload API for as long as anyone listens.
    pub async fn connect(self) -> Result<WorkloadApi, IdentityError> {
        let Self { id, hint, address, startup_timeout } = self;
        let address =
            address.or_else(|| std::env::var(ENDPOINT_VARIABLE).ok()).ok_or(IdentityError::NoEndpoint)?;
        let endpoint = parse_endpoint(&address)?;

        let (sender, mut credentials) =
            watch::channel(Credentials::withdrawn("no SVID yet", Bundles::default()));
        let (answers, last_answer) = watch::channel((NoSvid::Unreachable, "none".to_owned()));
        tokio::spawn(
            Subscription { id: id.clone(), hint, endpoint: endpoint.clone(), credentials: sender, answers }
                .run(),
        );

        let started = Instant::now();
        let first_svid = credentials.wait_for(|credentials| credentials.svid().is_ok());
        if matches!(timeout(startup_timeout, first_svid).await, Ok(Ok(_))) {
            return Ok(WorkloadApi { id, address, endpoint, credentials });
        }
        let (cause, last_answer) = last_answer.borrow().clone();
        Err(IdentityError::Startup {
            id,
            endpoint: address.into(),
            waited: started.elapsed(),
            last_answer: last_answer.into(),
            cause: cause.into(),
        })
    }
}

fn parse_endpoint(address: &str) -> Result<Endpoint, IdentityError> {
    let endpoint = Endpoint::parse(address).map_err(|error| IdentityError::InvalidEndpoint {
        endpoint: address.to_owned(),
        problem: describe(&error),
    })?;
    Ok(match endpoint {
        // The parser percent-encodes a path with a space or an accent, and would dial it that way.
        Endpoint::Unix(path) => {
            let path =
                percent_encoding::percent_decode(path.as_os_str().as_encoded_bytes()).decode_utf8_lossy();
            Endpoint::Unix(path.into_owned().into())
        }
        other => other,
    })
}

fn is_denial(error: &WorkloadApiError) -> bool {
    matches!(error, WorkloadApiError::NoIdentityIssued | WorkloadApiError::PermissionDenied(_))
}
