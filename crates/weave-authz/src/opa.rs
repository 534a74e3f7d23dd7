use std::{error::Error, fmt, io, iter, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::join_all;
use reqwest::{Method, StatusCode, Url, header::CONTENT_TYPE};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::{
    Authorizer, Changes, Outcome, PolicyError, PolicyInput, ServerAccess, Verdict,
    authorizer::DEFAULT_RECHECK_INTERVAL,
    demand::{document_starts_work, starts_work},
    package::{Answer, Package, Question, data_problem, judge},
    remote::{self, ServerClient},
    verdict::Obstacle,
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REPLY_BYTES: usize = 1 << 20;

/// Asks an Open Policy Agent server. Decisions are never cached.
#[derive(Clone)]
pub struct Opa {
    remote: ServerClient,
    package_url: Url,
    /// Where OPA keeps the manifests of its bundles.
    bundles_url: Url,
    health_url: Url,
    timeout: Duration,
    recheck_interval: Duration,
}

/// The settings of an [`Opa`].
#[derive(Clone)]
#[must_use]
pub struct OpaBuilder {
    endpoint: String,
    access: ServerAccess,
    package: Option<String>,
    timeout: Duration,
    recheck_interval: Duration,
}

impl Opa {
    /// Starts from the server's base URL, such as `http://127.0.0.1:8181`.
    pub fn builder(endpoint: impl Into<String>) -> OpaBuilder {
        OpaBuilder {
            endpoint: endpoint.into(),
            access: ServerAccess::default(),
            package: None,
            timeout: DEFAULT_TIMEOUT,
            recheck_interval: DEFAULT_RECHECK_INTERVAL,
        }
    }

    /// Judges any document as `input`, to test a policy. Nothing is audited.
    pub async fn evaluate(&self, input: &Value) -> Verdict {
        self.verdict_on(input, document_starts_work(input)).await
    }

    async fn verdict_on(&self, input: &(impl Serialize + Sync), starts_work: bool) -> Verdict {
        tokio::time::timeout(self.timeout, self.ask_package(input, starts_work))
            .await
            .unwrap_or_else(|_| Verdict::failed(format!("OPA gave no answer within {:?}", self.timeout)))
    }

    async fn ask_package(&self, input: &(impl Serialize + Sync), starts_work: bool) -> Verdict {
        let body = match serde_json::to_vec(&Request { input }) {
            Ok(body) => Bytes::from(body),
            Err(error) => return Verdict::failed(format!("cannot encode the input: {error}")),
        };
        match self.query(self.package_url.clone(), body.clone()).await.map(|mut reply| reply.remove("result"))
        {
            Ok(None) => {
                // An OPA that has just started may still be fetching its bundles.
                let obstacle =
                    if self.health().await.is_ok() { Obstacle::PolicyError } else { Obstacle::Outage };
                Verdict::undefined().with_detail("OPA does not have the package").with_obstacle(obstacle)
            }
            Ok(Some(Value::Object(mut rules))) => {
                judge_with_data(starts_work, |question| Ok(rules.remove(question.rule()))).fully_evaluated()
            }
            Ok(Some(_)) => Verdict::policy_error("the policy path names a rule, not a package"),
            Err(problem @ Problem::NoConnection(_)) => Verdict::unavailable(self.describe(&problem)),
            Err(failure @ Problem::Evaluation(_)) => self.ask_each_rule(body, &failure, starts_work).await,
            Err(Problem::Other(detail)) => Verdict::failed(detail),
        }
    }

    /// Of the endpoint it gives the origin alone, since the rest may hold a password.
    fn describe(&self, problem: &Problem) -> String {
        match problem {
            Problem::NoConnection(cause) => format!(
                "cannot connect to OPA at {}: {cause}; start it, or correct `authorization.opa_endpoint`",
                self.package_url.origin().ascii_serialization()
            ),
            other => other.to_string(),
        }
    }

    /// An error in any rule fails the query for the package, even in a rule that the outcome does not need.
    ///
    /// The requests for single rules may meet several versions of the policy, so they must all name the same. A bundle's
    /// revision names the version only if OPA can have nothing beside that bundle.
    async fn ask_each_rule(&self, body: Bytes, failure: &Problem, starts_work: bool) -> Verdict {
        let ask = |mut url: Url| {
            url.query_pairs_mut().append_pair("provenance", "true");
            self.query(url, body.clone())
        };
        let rules = Question::ALL.map(|question| below(&self.package_url, [question.rule()]));
        let replies = join_all(rules.into_iter().chain([self.bundles_url.clone()]).map(ask)).await;
        let is_all_bundled =
            replies.last().is_some_and(|reply| reply.as_ref().is_ok_and(has_bundle_of_everything));
        let verdict = judge_with_data(starts_work, |question| {
            let reply = replies[question as usize].as_ref().map_err(ToString::to_string)?;
            Ok(reply.get("result").cloned())
        });
        let was_evaluated = replies[..Question::ALL.len()]
            .iter()
            .all(|reply| matches!(reply, Ok(_) | Err(Problem::Evaluation(_))));
        let mut versions = Vec::from_iter(replies.iter().flatten().map(revisions));
        versions.dedup();
        match &versions[..] {
            _ if verdict.outcome() == Outcome::Failed && !was_evaluated => verdict,
            _ if verdict.outcome() == Outcome::Failed => verdict.fully_evaluated(),
            [Some(_)] if is_all_bundled => verdict.fully_evaluated(),
            [_] => Verdict::policy_error(format!(
                "{failure}; mend that, or give OPA one bundle, with a revision and no `roots`, and let us read \
                 `system/bundles`"
            )),
            _ => Verdict::failed("OPA's policy changed during the decision"),
        }
    }

    async fn query(&self, url: Url, body: Bytes) -> Result<Map<String, Value>, Problem> {
        let request = self.remote.request(Method::POST, url).await.map_err(Problem::Other)?;
        let response = request.header(CONTENT_TYPE, "application/json").body(body).send().await?;
        let status = response.status();
        let reply = remote::bounded_body(response, MAX_REPLY_BYTES).await?;
        let reply =
            reply.ok_or_else(|| Problem::Other(format!("OPA's reply is over {MAX_REPLY_BYTES} bytes")))?;
        match (status, serde_json::from_slice::<Map<String, Value>>(&reply)) {
            (StatusCode::OK, Ok(reply)) => Ok(reply),
            (StatusCode::OK, Err(_)) => Err(Problem::Other("OPA's reply is not a JSON object".to_owned())),
            (StatusCode::INTERNAL_SERVER_ERROR, Ok(reply)) if reply.contains_key("errors") => {
                Err(Problem::Evaluation(first_error(&reply["errors"][0])))
            }
            (status, _) => Err(Problem::Other(format!("OPA answered {status}{}", advice(status)))),
        }
    }
}

#[async_trait]
impl Authorizer for Opa {
    async fn decide(&self, input: &PolicyInput) -> Verdict {
        self.verdict_on(input, starts_work(input.operation())).await
    }

    async fn decide_document(&self, input: &Value) -> Verdict {
        self.verdict_on(input, document_starts_work(input)).await
    }

    fn changes(&self) -> Changes {
        Changes::every(self.recheck_interval)
    }

    async fn health(&self) -> Result<(), String> {
        let check = async {
            let request = self.remote.request(Method::GET, self.health_url.clone()).await?;
            request.send().await.map_err(|error| self.describe(&error.into()))
        };
        let response = tokio::time::timeout(self.timeout, check).await;
        match response.map_err(|_| format!("OPA gave no answer within {:?}", self.timeout))??.status() {
            StatusCode::OK => Ok(()),
            status => Err(format!("OPA's health check answered {status}{}", advice(status))),
        }
    }

    fn patience(&self) -> Duration {
        self.timeout.saturating_add(Duration::from_secs(1))
    }
}

impl OpaBuilder {
    /// The package that decides, as `a/b` or `a.b`. By default, `agentweave/authz`.
    pub fn package(mut self, name: impl Into<String>) -> Self {
        self.package = Some(name.into());
        self
    }

    /// What we show to OPA, and how it is verified.
    pub fn access(self, access: ServerAccess) -> Self {
        Self { access, ..self }
    }

    /// How long a decision may take before it counts as failed. By default, five seconds.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// How often open streams ask again, since OPA announces no change. By default, every five seconds.
    pub fn recheck_interval(mut self, interval: Duration) -> Self {
        self.recheck_interval = interval;
        self
    }

    /// Checks the settings. It does not contact the server.
    pub fn build(self) -> Result<Opa, PolicyError> {
        let invalid = |problem: &str| PolicyError::InvalidOpaSetting(problem.to_owned());
        let endpoint = Url::parse(&self.endpoint)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https") && url.query().is_none())
            .ok_or_else(|| invalid("the endpoint must be a base URL such as http://127.0.0.1:8181"))?;
        if self.timeout.is_zero() || self.recheck_interval.is_zero() {
            return Err(invalid("the time-out and the re-check interval must be above zero"));
        }
        let package = self.package.as_deref().map(Package::parse).transpose()?.unwrap_or_default();
        let mut package_url = below(&below(&endpoint, ["v1", "data"]), &package.0);
        // Otherwise a builtin that fails inside `deny` is merely undefined, and the call passes.
        package_url.set_query(Some("strict-builtin-errors=true"));
        let mut health_url = below(&endpoint, ["health"]);
        // Otherwise OPA is healthy before it has its policy.
        health_url.set_query(Some("bundles"));

        Ok(Opa {
            remote: ServerClient::new(&endpoint, self.access).map_err(PolicyError::InvalidOpaSetting)?,
            package_url,
            bundles_url: below(&endpoint, ["v1", "data", "system", "bundles"]),
            health_url,
            timeout: self.timeout,
            recheck_interval: self.recheck_interval,
        })
    }
}

// An endpoint may hold a password, so neither type shows it whole.
impl fmt::Debug for Opa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Opa")
            .field("origin", &self.package_url.origin().ascii_serialization())
            .field("path", &self.package_url.path())
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for OpaBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OpaBuilder").field("package", &self.package).finish_non_exhaustive()
    }
}

#[derive(Serialize)]
struct Request<'a, T> {
    input: &'a T,
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error("cannot connect to OPA: {0}")]
    NoConnection(String),
    #[error("OPA could not evaluate the policy: {0}")]
    Evaluation(String),
    #[error("{0}")]
    Other(String),
}

impl From<reqwest::Error> for Problem {
    /// Permissive mode passes on `NoConnection`, so a bad certificate or a want of file descriptors is not that.
    fn from(error: reqwest::Error) -> Self {
        use io::ErrorKind::{ConnectionRefused, HostUnreachable, NetworkDown, NetworkUnreachable};

        let causes = iter::successors(Some(&error as &(dyn Error + 'static)), |&cause| cause.source());
        let absent = causes.filter_map(|cause| cause.downcast_ref::<io::Error>()).any(|cause| {
            matches!(cause.kind(), ConnectionRefused | HostUnreachable | NetworkUnreachable | NetworkDown)
                || (error.is_dns() && cause.raw_os_error().is_none())
        });
        let (is_connect, mut causes) = (error.is_connect(), remote::causes(error));
        if is_connect && absent {
            return Self::NoConnection(causes.pop().unwrap_or_default());
        }
        Self::Other(causes.join(": "))
    }
}

/// OPA loads its data out of our sight, so the policy's check of it is read with each decision.
fn judge_with_data(starts_work: bool, mut ask: impl FnMut(Question) -> Answer) -> Verdict {
    match data_problem(ask(Question::DataErrors)) {
        Some(problem) => Verdict::failed(format!("the policy's data is invalid: {problem}")),
        None => judge(starts_work, ask),
    }
}

/// The bundles that gave a reply, if there are any and each has a revision.
fn revisions(reply: &Map<String, Value>) -> Option<&Map<String, Value>> {
    let has_revision = |bundle: &Value| bundle["revision"].as_str().is_some_and(|it| !it.is_empty());
    let bundles = reply.get("provenance")?["bundles"].as_object()?;
    (!bundles.is_empty() && bundles.values().all(has_revision)).then_some(bundles)
}

/// OPA then refuses any policy or data from elsewhere.
fn has_bundle_of_everything(manifests: &Map<String, Value>) -> bool {
    let bundles = manifests.get("result").and_then(Value::as_object);
    bundles.is_some_and(|bundles| bundles.values().any(|bundle| bundle["manifest"]["roots"][0] == ""))
}

fn advice(status: StatusCode) -> &'static str {
    match status {
        StatusCode::UNAUTHORIZED => {
            "; check `authorization.opa_access`, and what OPA's own `system.authz` allows"
        }
        _ => "",
    }
}

/// The message is left out, since it may quote the input.
fn first_error(error: &Value) -> String {
    let place = &error["location"];
    format!("{} in {}, line {}", error["code"], place["file"], place["row"])
}

fn below(base: &Url, segments: impl IntoIterator<Item = impl AsRef<str>>) -> Url {
    let mut url = base.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}
