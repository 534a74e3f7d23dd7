//! One session with a server: the handshake, and the requests about tools.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use http::{HeaderMap, HeaderValue};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json, value::RawValue};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::{
    http::Endpoint,
    inbox::{Answer, Failure, Inbox, Request, no_answer},
    listing::{Listings, Tool},
    settings::{Credentials, Way},
    stdio::{Pipes, Process},
    wire::{CLIENT, Call, Introduction, Meta, NoCapabilities, Outline, Page, Params},
};
use crate::{
    AiError, AiErrorKind,
    mcp::message::{
        self, METHOD_HEADER, NAME_HEADER, Progress, SESSION_VERSIONS, STATELESS_VERSION, VERSION_HEADER,
    },
};

const MAX_PAGES: usize = 32;
const MAX_LISTING_BYTES: usize = 8 << 20;
/// A server of 2026-07-28 may ask to be called again, as often as this and after this pause.
const MAX_ROUNDS: usize = 8;
const ROUND_PAUSE: Duration = Duration::from_millis(250);

pub(super) struct Session {
    transport: Transport,
    inbox: Arc<Inbox>,
    is_stateless: bool,
    next_id: AtomicU64,
    pub(super) listings: Listings,
    listening: Option<AbortOnDropHandle<()>>,
}

enum Transport {
    Stdio(Process),
    Http(Mutex<Arc<Endpoint>>),
}

/// The transport, for one request.
enum Channel {
    Stdio(Arc<Pipes>),
    Http(Arc<Endpoint>),
}

/// A `CallToolResult`, with secrets masked.
pub(crate) struct ToolResult {
    pub(crate) json: Box<RawValue>,
    pub(crate) is_error: bool,
}

impl Session {
    /// The older handshake goes first, since some older servers ignore or die of any other first request.
    pub(super) async fn open(name: &str, way: &Way, credentials: &Credentials) -> Result<Self, AiError> {
        let mut session = Self::new(name, way, credentials, false)?;
        let first = match session.initialize().await {
            Ok(hello) => return session.listening(&hello, credentials),
            Err(error) => error,
        };
        let is_unreachable =
            credentials.is_some() && first.kind() == AiErrorKind::Unavailable && first.status().is_none();
        if is_unreachable || matches!(first.status(), Some(401 | 429)) {
            return Err(first);
        }
        session = Self::new(name, way, credentials, true)?;
        match session.discover(credentials).await {
            Ok(hello) => session.listening(&hello, credentials),
            Err(second) => Err(no_answer(name).with_detail(format!("{first}; then {second}"))),
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.inbox.is_closed()
    }

    /// Whether the server cannot tell this session from another.
    pub(super) fn is_sessionless(&self) -> bool {
        matches!(&self.transport, Transport::Http(endpoint) if !endpoint.lock().has_session())
    }

    pub(super) async fn list(&self, credentials: &Credentials) -> Result<Vec<Map<String, Value>>, AiError> {
        let (mut tools, mut params, mut bytes) = (Vec::new(), json!({}), 0);
        for _ in 0..MAX_PAGES {
            let json = self.channel(credentials)?.request(self.request("tools/list", &params, None)).await?;
            bytes += json.get().len();
            if bytes > MAX_LISTING_BYTES {
                break;
            }
            let page: Page = self.parse(&json)?;
            tools.extend(page.tools.into_iter().take(Listings::MAX_TOOLS.saturating_sub(tools.len())));
            match page.next_cursor.filter(|cursor| !cursor.is_empty()) {
                Some(cursor) => params["cursor"] = cursor.into(),
                None => return Ok(tools),
            }
        }
        let problem =
            format!("the tool server `{}` lists over {MAX_PAGES} pages or 8 MiB", self.inbox.server);
        Err(AiError::new(AiErrorKind::TooLarge, problem))
    }

    pub(super) async fn call(
        &self,
        credentials: &Credentials,
        tool: &Tool,
        arguments: &Value,
        progress: Option<&mpsc::Sender<Progress>>,
    ) -> Result<ToolResult, Failure> {
        let mut call = Call { name: &tool.found.name, arguments, request_state: None };
        for round in 0..MAX_ROUNDS {
            let mut request = self.request("tools/call", &call, progress);
            if self.is_stateless {
                request.headers.insert(NAME_HEADER, message::encode_header(call.name));
                tool.headers.add_to(&mut request.headers, arguments);
            }
            let json = match self.channel(credentials)?.request(request).await {
                // An earlier round may have done part of the work.
                Err(Failure::Lost(error)) if round > 0 => return Err(error.into()),
                answer => answer?,
            };
            let outline: Outline = self.parse(&json)?;
            match outline.result_type.as_deref() {
                None | Some("complete") => {
                    return Ok(ToolResult { json, is_error: outline.is_error == Some(true) });
                }
                Some("input_required") if outline.input_requests.is_some() => break,
                Some("input_required") => call.request_state = outline.request_state,
                Some(_) => return Err(self.inbox.malformed().into()),
            }
            tokio::time::sleep(ROUND_PAUSE).await;
        }
        let problem = "the tool asks for more input, and Weave passes on no sampling, elicitation or roots";
        Err(AiError::new(AiErrorKind::Failed, problem).into())
    }

    fn new(name: &str, way: &Way, credentials: &Credentials, is_stateless: bool) -> Result<Self, AiError> {
        let inbox = Inbox::new(name);
        let transport = match (way, credentials) {
            (Way::Stdio(program), _) => Transport::Stdio(Process::start(program, inbox.clone())?),
            (Way::Http { url, .. }, Some(line)) => {
                let mut endpoint = Endpoint::new(url, line, inbox.clone())?;
                if is_stateless {
                    endpoint.headers.insert(VERSION_HEADER, HeaderValue::from_static(STATELESS_VERSION));
                }
                Transport::Http(Mutex::new(Arc::new(endpoint)))
            }
            (Way::Http { .. }, None) => return Err(no_answer(name)),
        };
        // A server with no sessions tells the requests of our replicas apart only by their IDs.
        let next_id = AtomicU64::new(u64::from(uuid::Uuid::new_v4().as_fields().0 >> 2));
        let listings = Listings::new(inbox.list_changes.clone());
        Ok(Self { transport, inbox, is_stateless, next_id, listings, listening: None })
    }

    async fn initialize(&mut self) -> Result<Value, AiError> {
        let params =
            json!({"protocolVersion": SESSION_VERSIONS[0], "capabilities": {}, "clientInfo": CLIENT});
        let request = Request { is_cancelable: false, ..self.request("initialize", &params, None) };
        let json = match &mut self.transport {
            Transport::Stdio(process) => process.pipes().request(request).await?,
            Transport::Http(endpoint) => Arc::make_mut(endpoint.get_mut()).initialize(request).await?,
        };
        let hello: Value = self.parse(&json)?;
        let version = SESSION_VERSIONS.into_iter().find(|known| hello["protocolVersion"] == *known);
        let version = version.ok_or_else(unknown_version)?;
        let initialized = message::notification("notifications/initialized", &json!({}));
        match &mut self.transport {
            Transport::Stdio(process) => process.pipes().notify(initialized).await,
            Transport::Http(endpoint) => {
                let endpoint = Arc::make_mut(endpoint.get_mut());
                endpoint.headers.insert(VERSION_HEADER, HeaderValue::from_static(version));
                endpoint.notify(initialized).await;
            }
        }
        Ok(hello)
    }

    async fn discover(&self, credentials: &Credentials) -> Result<Value, AiError> {
        let request = self.request("server/discover", &json!({}), None);
        let hello: Value = self.parse(&self.channel(credentials)?.request(request).await?)?;
        let is_spoken = hello["supportedVersions"]
            .as_array()
            .is_some_and(|all| all.iter().any(|it| it == STATELESS_VERSION));
        is_spoken.then_some(hello).ok_or_else(unknown_version)
    }

    /// Hears of changes to the tools. If that ends, a listing is still fetched again once it is old.
    fn listening(mut self, hello: &Value, credentials: &Credentials) -> Result<Self, AiError> {
        if hello["capabilities"]["tools"]["listChanged"] != true {
            return Ok(self);
        }
        let wanted = json!({"notifications": {"toolsListChanged": true}});
        let request = self.is_stateless.then(|| self.request("subscriptions/listen", &wanted, None));
        let channel = self.channel(credentials)?;
        self.listening = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            match (request, &channel) {
                (Some(request), _) => drop(channel.request(request).await),
                (None, Channel::Http(endpoint)) if endpoint.has_session() => endpoint.listen().await,
                (None, _) => {}
            }
        })));
        Ok(self)
    }

    fn request<'a>(
        &self,
        method: &'static str,
        own: &impl Serialize,
        progress: Option<&'a mpsc::Sender<Progress>>,
    ) -> Request<'a> {
        let (id, mut headers) = (self.next_id.fetch_add(1, Relaxed), HeaderMap::new());
        let introduction = self.is_stateless.then(|| {
            headers.insert(METHOD_HEADER, HeaderValue::from_static(method));
            Introduction { version: STATELESS_VERSION, client: CLIENT, capabilities: NoCapabilities {} }
        });
        let meta = (self.is_stateless || progress.is_some())
            .then_some(Meta { progress_token: progress.map(|_| id), introduction });
        Request {
            id,
            json: message::request(&id, method, &Params { own, meta }),
            headers,
            progress,
            is_cancelable: true,
        }
    }

    fn channel(&self, credentials: &Credentials) -> Result<Channel, AiError> {
        let mut endpoint = match &self.transport {
            Transport::Stdio(process) => return Ok(Channel::Stdio(process.pipes().clone())),
            Transport::Http(endpoint) => endpoint.lock(),
        };
        if let Some(line) = credentials.as_ref().filter(|line| !endpoint.is_under(line)) {
            *endpoint = Arc::new(endpoint.under(line)?);
        }
        Ok(Channel::Http(endpoint.clone()))
    }

    /// Serde would read a list as a struct too.
    fn parse<T: DeserializeOwned>(&self, json: &RawValue) -> Result<T, AiError> {
        let parsed = json.get().starts_with('{').then(|| serde_json::from_str(json.get()).ok());
        parsed.flatten().ok_or_else(|| self.inbox.malformed())
    }
}

impl Channel {
    async fn request(&self, request: Request<'_>) -> Answer {
        match self {
            Self::Stdio(pipes) => pipes.request(request).await,
            Self::Http(endpoint) => endpoint.request(request).await,
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Transport::Http(endpoint) = &mut self.transport {
            endpoint.get_mut().end_session();
        }
    }
}

fn unknown_version() -> AiError {
    AiError::bad_output("the server speaks no revision of MCP that Weave does")
}
