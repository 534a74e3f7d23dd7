//! `ai.mcp_servers.NAME`: an MCP server.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use schemars::JsonSchema;
use serde::Deserialize;
use weave_agent::SecretSource;
use weave_ai::McpServer;

use crate::config::{
    problem::{Checked, Problem, refuse_unused},
    sections::secret,
    value::{Count, Seconds, section},
};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a section of keys")]
pub(super) struct Server {
    /// A program and its arguments. It runs in the config's folder, with no shell.
    command: Vec<String>,
    /// Variables for the program.
    env: BTreeMap<String, String>,
    /// Variables of ours that the program gets too.
    pass_env: Vec<String>,
    /// A server of streamable HTTP, in place of a command.
    url: Option<String>,
    /// The file that holds its bearer token.
    bearer_token_file: Option<PathBuf>,
    /// The name of the variable that holds its bearer token.
    bearer_token_env: Option<String>,
    /// Allows plain HTTP beyond loopback. Default: false.
    allow_http: bool,
    /// A PEM file of the only CAs to trust for it. Default: the system's roots.
    ca_cert_path: Option<PathBuf>,
    /// Tags for all of its tools.
    tags: Vec<String>,
    /// The audience for which the token of a task's person is exchanged, to be its bearer token.
    person_token: Option<String>,
    /// Has all callers use one session, for a server that keeps no state. Default: false.
    share_session: bool,
    /// How many sessions may be open. Default: 32 with `command`, 1024 with `url`.
    max_sessions: Option<Count<1, 65_536>>,
    /// Ends a session that has not been used for this long. Default: 600.
    idle_seconds: Option<Seconds>,
    /// The digest that a tool must have, or `any`, by its name. Default: the one that it had when first seen.
    #[serde(deserialize_with = "section")]
    pins: BTreeMap<String, String>,
}

impl Server {
    pub(super) fn secret_variables(&self) -> impl Iterator<Item = &str> {
        self.pass_env.iter().chain(&self.bearer_token_env).map(String::as_str)
    }

    pub(super) fn build(&self, name: &str, directory: &Path) -> Checked<McpServer> {
        let section = format!("ai.mcp_servers.{name}");
        let server = match (self.command.split_first(), &self.url) {
            (Some((program, arguments)), None) => {
                self.program(name, program, arguments, &section, directory)?
            }
            (None, Some(url)) => self.remote(name, url, &section, directory)?,
            _ => return Err(Problem::new(section, "needs either `command` or `url`")),
        };
        if self.share_session {
            refuse_unused(
                &section,
                &[("max_sessions", self.max_sessions.is_some())],
                "with `share_session`",
            )?;
        }
        let server = self.max_sessions.iter().fold(server, |server, count| server.max_sessions(count.size()));
        let server = self.idle_seconds.iter().fold(server, |server, limit| server.idle_timeout(limit.0));
        let server = self.pins.iter().fold(server, |server, (tool, digest)| server.pin(tool, digest));
        Ok(self.tags.iter().fold(server.share_session(self.share_session), McpServer::tag))
    }

    pub(super) fn needs_person(&self) -> bool {
        self.person_token.is_some()
    }

    pub(super) fn warnings(&self, name: &str) -> impl Iterator<Item = Problem> {
        let unset = self.pass_env.iter().filter(|variable| SecretSource::env(*variable).read().is_err());
        unset.map(move |variable| {
            Problem::new(format!("ai.mcp_servers.{name}.pass_env"), format!("{variable} is not set"))
        })
    }

    fn program(
        &self,
        name: &str,
        program: &str,
        arguments: &[String],
        section: &str,
        directory: &Path,
    ) -> Checked<McpServer> {
        let keys = [
            ("bearer_token_file", self.bearer_token_file.is_some()),
            ("bearer_token_env", self.bearer_token_env.is_some()),
            ("person_token", self.needs_person()),
            ("allow_http", self.allow_http),
            ("ca_cert_path", self.ca_cert_path.is_some()),
        ];
        refuse_unused(section, &keys, "with `command`")?;
        // A bare name is looked up on PATH.
        let program = if program.contains('/') { directory.join(program) } else { program.into() };
        let mut server = McpServer::stdio(name, program, arguments).current_dir(directory);
        for variable in &self.pass_env {
            secret::validate_variable(&format!("{section}.pass_env"), &Some(variable.clone()))?;
            server = server.secret_env(variable, SecretSource::env(variable));
        }
        Ok(self.env.iter().fold(server, |server, (name, value)| server.env(name, value)))
    }

    fn remote(&self, name: &str, url: &str, section: &str, directory: &Path) -> Checked<McpServer> {
        refuse_unused(
            section,
            &[("env", !self.env.is_empty()), ("pass_env", !self.pass_env.is_empty())],
            "with `url`",
        )?;
        let token = secret::optional(
            section,
            "bearer_token",
            directory,
            &self.bearer_token_file,
            &self.bearer_token_env,
        )?;
        if token.is_some() && self.needs_person() {
            return Err(Problem::new(
                format!("{section}.person_token"),
                "takes the place of a bearer token; remove one of the two",
            ));
        }
        let server = token.into_iter().fold(McpServer::http(name, url), McpServer::bearer_token);
        let server = self.person_token.iter().fold(server, McpServer::person_token);
        let server =
            self.ca_cert_path.iter().fold(server, |server, path| server.ca_cert_path(directory.join(path)));
        Ok(server.allow_http(self.allow_http))
    }
}
