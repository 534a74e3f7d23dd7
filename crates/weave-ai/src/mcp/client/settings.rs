//! How an MCP server is reached, and with which credentials.

use std::{
    ffi::OsString,
    fmt,
    path::PathBuf,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use weave_agent::{Requester, SecretSource};

use super::{listing::Listing, pins::Pins, program::Program, sessions::Sessions};
use crate::{AiError, Protocol, Provider, settings::token_of_person, web::Line};

const MAX_PROCESSES: usize = 32;
const MAX_HTTP_SESSIONS: usize = 1024;

/// An MCP server, whose tools join the loop once it is given to [`Ai::tool_server`](crate::Ai::tool_server).
///
/// It is started or dialled when it is first needed, and again after it has gone. Each caller and origin of tasks has a
/// session of its own, which for a program is a process.
#[must_use]
pub struct McpServer {
    pub(super) name: String,
    pub(super) way: Way,
    pub(super) tags: Vec<String>,
    pub(super) person_token: Option<String>,
    pub(super) sessions: Sessions,
    pub(super) pins: Pins,
    /// Sessions mostly list the same tools, whose schemas are then compiled and kept once.
    pub(super) latest_listing: Mutex<Weak<Listing>>,
}

pub(super) enum Way {
    Stdio(Program),
    Http { url: String, provider: Provider },
}

/// For an HTTP server, the connections and the token as it is now.
pub(super) type Credentials = Option<Arc<Line>>;

impl McpServer {
    /// A program that speaks MCP on its standard input and output. It gets only `PATH`, `HOME`, `LANG`, `LC_ALL`
    /// and `TMPDIR` of our environment.
    pub fn stdio(
        name: impl Into<String>,
        program: impl Into<OsString>,
        arguments: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Self {
        let arguments = arguments.into_iter().map(Into::into).collect();
        let program = Program { path: program.into(), arguments, ..Program::default() };
        Self::new(name.into(), Way::Stdio(program), MAX_PROCESSES)
    }

    /// A server of streamable HTTP, at an `https` URL or an `http` one on loopback.
    pub fn http(name: impl Into<String>, url: impl Into<String>) -> Self {
        let (name, url) = (name.into(), url.into().trim().to_owned());
        let provider = Provider::new(&name, Protocol::OpenAi, &url);
        Self::new(name, Way::Http { url, provider }, MAX_HTTP_SESSIONS)
    }

    /// Gives each of its tools this tag, for [`Tools::tag`](crate::Tools::tag).
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.tags.push(tag.into());
        self
    }

    /// Sets a variable for a program.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        if let Way::Stdio(Program { variables, .. }) = &mut self.way {
            variables.push((name.into(), value.into()));
        }
        self
    }

    /// Sets a variable whose value is masked in all that the program says.
    pub fn secret_env(mut self, name: impl Into<String>, value: SecretSource) -> Self {
        if let Way::Stdio(Program { secrets, .. }) = &mut self.way {
            secrets.push((name.into(), value));
        }
        self
    }

    /// Where a program runs.
    pub fn current_dir(mut self, path: impl Into<PathBuf>) -> Self {
        if let Way::Stdio(Program { folder, .. }) = &mut self.way {
            *folder = Some(path.into());
        }
        self
    }

    /// The token for an HTTP server. It is read for each request.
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

    /// Gives an HTTP server the token of the person for whom a task runs, in place of a
    /// [bearer token](Self::bearer_token). The person's gateway exchanges it for this audience.
    pub fn person_token(self, audience: impl Into<String>) -> Self {
        Self { person_token: Some(audience.into()), ..self }
    }

    /// Has all callers use one session. Only a server that keeps nothing of one call for the next is fit for that.
    pub fn share_session(mut self, is_shared: bool) -> Self {
        self.sessions.is_shared = is_shared;
        self
    }

    /// How many sessions may be open; 32 for a program and 1,024 over HTTP by default.
    pub fn max_sessions(mut self, sessions: usize) -> Self {
        self.sessions.limit = sessions.max(1);
        self
    }

    /// Ends a session that has not been used for this long; ten minutes by default.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.sessions.idle_timeout = timeout;
        self
    }

    /// Accepts a tool only with this digest, in place of the one that it had when it was first seen. The log gives a
    /// tool's digest. With `any`, the tool may change.
    pub fn pin(mut self, tool: impl Into<String>, digest: impl Into<String>) -> Self {
        self.pins.configured.insert(tool.into(), digest.into());
        self
    }

    pub(super) fn check_settings(&self) -> Result<(), AiError> {
        self.pins.check()?;
        match (&self.way, &self.person_token) {
            (_, Some(audience)) if audience.trim().is_empty() => {
                Err(AiError::invalid("a person's token needs an audience"))
            }
            (Way::Stdio(_), Some(_)) => Err(AiError::invalid("only an HTTP server takes a person's token")),
            (_, Some(_)) if self.sessions.is_shared => {
                Err(AiError::invalid("people cannot share a session, since each has a token of their own"))
            }
            (Way::Http { provider, .. }, _) => provider.url().map(drop),
            (Way::Stdio(_), None) => Ok(()),
        }
    }

    pub(super) async fn credentials(&self, requester: Option<&Requester>) -> Result<Credentials, AiError> {
        let Way::Http { provider, .. } = &self.way else { return Ok(None) };
        let mut line = provider.line().await?;
        if let Some(audience) = &self.person_token {
            let token = Box::pin(token_of_person(&self.name, audience, requester)).await?;
            line.key = Some(token);
        }
        Ok(Some(Arc::new(line)))
    }

    fn new(name: String, way: Way, max_sessions: usize) -> Self {
        Self {
            name,
            way,
            tags: Vec::new(),
            person_token: None,
            sessions: Sessions::new(max_sessions),
            pins: Pins::default(),
            latest_listing: Mutex::default(),
        }
    }

    fn over_http(self, change: impl FnOnce(Provider) -> Provider) -> Self {
        match self.way {
            Way::Http { url, provider } => {
                Self { way: Way::Http { url, provider: change(provider) }, ..self }
            }
            Way::Stdio(_) => self,
        }
    }
}

/// A command line may hold a secret.
impl fmt::Debug for McpServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("McpServer").field("name", &self.name).finish_non_exhaustive()
    }
}
