//! An MCP server's tools, for the tool loop.

use std::{env, ffi::OsString, fmt, path::PathBuf, process::Stdio, sync::Arc};

use async_trait::async_trait;
use rmcp::{
    ClientLifecycleMode, ClientServiceExt, RoleClient, ServiceError,
    model::{CallToolRequestParams, ProtocolVersion, Tool},
    service::{ClientInitializeError, RunningService},
    transport::{
        StreamableHttpClientTransport, TokioChildProcess,
        streamable_http_client::StreamableHttpClientTransportConfig,
    },
};
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::Command,
    sync::Mutex,
};
use weave_agent::{FoundCapability, SecretSource};

use super::{
    MAX_MESSAGE_BYTES,
    content::value_of,
    http::{HttpClient, HttpError},
};
use crate::{AiError, AiErrorKind, Protocol, Provider, ToolServer, mask::Mask};

const MAX_PAGES: usize = 32;
const MAX_LOG_LINE_BYTES: u64 = 16 << 10;
/// Anything else might be a key, or the way to our identity.
const INHERITED: [&str; 5] = ["PATH", "HOME", "LANG", "LC_ALL", "TMPDIR"];

/// An MCP server, whose tools join the loop once it is given to [`Ai::tool_server`](crate::Ai::tool_server).
///
/// It is started or dialled when a loop first needs it, and again after it has gone. All tasks share the one session.
#[must_use]
pub struct McpServer {
    name: String,
    way: Way,
    tags: Vec<String>,
    session: Mutex<Option<Arc<Session>>>,
}

enum Way {
    Stdio {
        program: OsString,
        arguments: Vec<OsString>,
        variables: Vec<(String, String)>,
        secrets: Vec<(String, SecretSource)>,
        folder: Option<PathBuf>,
    },
    Http {
        url: String,
        provider: Provider,
    },
}

type Opened = Result<RunningService<RoleClient, ()>, ClientInitializeError>;

struct Session {
    service: RunningService<RoleClient, ()>,
    mask: Mask,
}

impl McpServer {
    /// A program that speaks MCP on its standard input and output. It gets only `PATH`, `HOME`, `LANG`, `LC_ALL`
    /// and `TMPDIR` of our environment.
    pub fn stdio(
        name: impl Into<String>,
        program: impl Into<OsString>,
        arguments: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Self {
        let arguments = arguments.into_iter().map(Into::into).collect();
        Self::new(
            name.into(),
            Way::Stdio {
                program: program.into(),
                arguments,
                variables: Vec::new(),
                secrets: Vec::new(),
                folder: None,
            },
        )
    }

    /// A server of streamable HTTP, at an `https` URL or an `http` one on loopback.
    pub fn http(name: impl Into<String>, url: impl Into<String>) -> Self {
        let (name, url) = (name.into(), url.into().trim().to_owned());
        let provider = Provider::new(&name, Protocol::OpenAi, &url);
        Self::new(name, Way::Http { url, provider })
    }

    /// Gives each of its tools this tag, for [`Tools::tag`](crate::Tools::tag).
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.tags.push(tag.into());
        self
    }

    /// Sets a variable for a program.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        if let Way::Stdio { variables, .. } = &mut self.way {
            variables.push((name.into(), value.into()));
        }
        self
    }

    /// Sets a variable whose value is masked in all that the program says.
    pub fn secret_env(mut self, name: impl Into<String>, value: SecretSource) -> Self {
        if let Way::Stdio { secrets, .. } = &mut self.way {
            secrets.push((name.into(), value));
        }
        self
    }

    /// Where a program runs.
    pub fn current_dir(mut self, path: impl Into<PathBuf>) -> Self {
        if let Way::Stdio { folder, .. } = &mut self.way {
            *folder = Some(path.into());
        }
        self
    }

    /// The token for an HTTP server. It is read for each session.
    pub fn bearer_token(self, token: SecretSource) -> Self {
        self.over_http(|provider| provider.api_key(token))
    }

    /// Allows a plain `http` address beyond loopback.
    pub fn allow_http(self, allows_http: bool) -> Self {
        self.over_http(|provider| provider.allow_http(allows_http))
    }

    /// Trusts only the CA certificates in this PEM file, in place of the system's.
    pub fn ca_cert_path(self, path: impl Into<PathBuf>) -> Self {
        self.over_http(|provider| provider.ca_cert_path(path))
    }

    fn new(name: String, way: Way) -> Self {
        Self { name, way, tags: Vec::new(), session: Mutex::default() }
    }

    fn over_http(self, change: impl FnOnce(Provider) -> Provider) -> Self {
        match self.way {
            Way::Http { url, provider } => {
                Self { way: Way::Http { url, provider: change(provider) }, ..self }
            }
            Way::Stdio { .. } => self,
        }
    }

    async fn session(&self) -> Result<Arc<Session>, AiError> {
        let mut kept = self.session.lock().await;
        if let Some(session) = kept.as_ref().filter(|session| !session.service.is_transport_closed()) {
            return Ok(session.clone());
        }
        Ok(kept.insert(Arc::new(Box::pin(self.connect()).await?)).clone())
    }

    /// The older handshake goes first, since some older servers ignore or die of any other first request.
    async fn connect(&self) -> Result<Session, AiError> {
        let (mut service, mut mask) = self.open(ClientLifecycleMode::Initialize).await?;
        let mut problems = Vec::from_iter(service.as_ref().err().map(ToString::to_string));
        if service.as_ref().is_err_and(may_be_newer) {
            let preferred_versions = vec![ProtocolVersion::V_2026_07_28];
            (service, mask) = self.open(ClientLifecycleMode::Discover { preferred_versions }).await?;
            problems.extend(service.as_ref().err().map(ToString::to_string));
        }
        let service = service.map_err(|_| self.down().with_detail(mask.text(&problems.join("; then "))))?;
        Ok(Session { service, mask })
    }

    async fn open(&self, mode: ClientLifecycleMode) -> Result<(Opened, Mask), AiError> {
        Ok(match &self.way {
            Way::Stdio { program, arguments, variables, secrets, folder } => {
                let read =
                    |(name, source): &(String, SecretSource)| match source.read() {
                        Ok(secret) => Ok((name.clone(), secret)),
                        Err(why) => Err(AiError::invalid(format!("`{}` cannot be given {name}", self.name))
                            .with_detail(why)),
                    };
                let secrets = secrets.iter().map(read).collect::<Result<Vec<_>, _>>()?;
                let mask = Mask::of(secrets.iter().map(|(_, secret)| secret.clone()));
                let mut command = Command::new(program);
                command.args(arguments).env_clear();
                command.envs(INHERITED.iter().filter_map(|name| Some((name, env::var_os(name)?))));
                command.envs(variables.iter().cloned().chain(secrets));
                if let Some(folder) = folder {
                    command.current_dir(folder);
                }
                (Box::pin(().serve_with_lifecycle(self.spawn(command, mask.clone())?, mode)).await, mask)
            }
            Way::Http { url, provider } => {
                let line = provider.line().await?;
                let settings = StreamableHttpClientTransportConfig::with_uri(url.as_str());
                let settings = line.key.iter().fold(settings, |settings, token| settings.auth_header(token));
                let transport = StreamableHttpClientTransport::with_client(HttpClient(line.client), settings);
                (Box::pin(().serve_with_lifecycle(transport, mode)).await, line.mask)
            }
        })
    }

    fn spawn(&self, command: Command, mask: Mask) -> Result<TokioChildProcess, AiError> {
        let child =
            TokioChildProcess::builder(command).stderr(Stdio::piped()).max_line_length(MAX_MESSAGE_BYTES);
        let unstarted = |error| {
            AiError::invalid(format!("the tool server `{}` cannot be started", self.name)).with_detail(error)
        };
        let ((child, errors), server) = (child.spawn().map_err(unstarted)?, self.name.clone());
        tokio::spawn(async move {
            let (Some(mut errors), mut line) = (errors.map(BufReader::new), Vec::new()) else { return };
            while (&mut errors)
                .take(MAX_LOG_LINE_BYTES)
                .read_until(b'\n', &mut line)
                .await
                .is_ok_and(|size| size > 0)
            {
                tracing::debug!(
                    server,
                    text = mask.text(String::from_utf8_lossy(&line).trim_end()),
                    "an MCP server wrote"
                );
                line.clear();
            }
        });
        Ok(child)
    }

    fn down(&self) -> AiError {
        AiError::new(AiErrorKind::Unavailable, format!("the tool server `{}` gave no answer", self.name))
    }

    /// After anything but an answer, the next use starts a new session.
    async fn failure(&self, session: &Arc<Session>, error: ServiceError) -> AiError {
        if let ServiceError::McpError(refusal) = error {
            return AiError::new(AiErrorKind::Failed, session.mask.text(&refusal.message));
        }
        self.forget(session).await;
        self.down().with_detail(session.mask.text(&error.to_string()))
    }

    async fn forget(&self, session: &Arc<Session>) {
        self.session.lock().await.take_if(|kept| Arc::ptr_eq(kept, session));
    }

    async fn list(&self, session: &Arc<Session>) -> Result<Vec<Tool>, AiError> {
        match session.service.list_all_tools_with_max_pages(MAX_PAGES).await {
            Ok(listed) => Ok(listed.items),
            Err(error) => Err(self.failure(session, error).await),
        }
    }
}

#[async_trait]
impl ToolServer for McpServer {
    fn name(&self) -> &str {
        &self.name
    }

    fn url(&self) -> &str {
        match &self.way {
            Way::Http { url, .. } => url,
            Way::Stdio { .. } => "",
        }
    }

    fn check(&self) -> Result<(), AiError> {
        match &self.way {
            Way::Http { provider, .. } => provider.url().map(drop),
            Way::Stdio { .. } => Ok(()),
        }
    }

    async fn tools(&self) -> Result<Vec<FoundCapability>, AiError> {
        let was_open = self.session.lock().await.is_some();
        let mut session = self.session().await?;
        let listed = match self.list(&session).await {
            // The server may have been restarted or upgraded since. A listing is safe to repeat.
            Err(_) if was_open => {
                self.forget(&session).await;
                session = self.session().await?;
                self.list(&session).await?
            }
            listed => listed?,
        };
        let found = listed.into_iter().map(|tool| {
            let mut found = FoundCapability::new(tool.name);
            found.description = session.mask.text(&tool.description.unwrap_or_default());
            found.input_schema = Some(session.mask.value(Arc::unwrap_or_clone(tool.input_schema).into()));
            found.tags.clone_from(&self.tags);
            found
        });
        Ok(found.collect())
    }

    async fn call(&self, tool: &str, arguments: Value) -> Result<Value, AiError> {
        let Value::Object(arguments) = arguments else {
            return Err(AiError::invalid("an MCP tool takes an object"));
        };
        let session = self.session().await?;
        let request = CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments);
        let result = match session.service.call_tool(request).await {
            Ok(result) => result,
            Err(error) => return Err(self.failure(&session, error).await),
        };
        match (result.is_error == Some(true), session.mask.value(value_of(result))) {
            (false, output) => Ok(output),
            (true, Value::String(text)) => Err(AiError::new(AiErrorKind::Failed, text)),
            (true, output) => Err(AiError::new(AiErrorKind::Failed, output.to_string())),
        }
    }
}

/// A command line may hold a secret.
impl fmt::Debug for McpServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("McpServer").field("name", &self.name).finish_non_exhaustive()
    }
}

/// Whether the server turned `initialize` down, as one that speaks only 2026-07-28 does, and is not just out of reach.
fn may_be_newer(error: &ClientInitializeError) -> bool {
    let ClientInitializeError::TransportError { error, .. } = error else { return true };
    matches!(error.error.downcast_ref(), Some(HttpError::UnexpectedServerResponse(_)))
}
