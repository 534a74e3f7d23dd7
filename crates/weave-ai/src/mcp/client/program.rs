//! Starts a server that is a program, with no more of our environment than it was given.

use std::{env, ffi::OsString, path::PathBuf, process::Stdio};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};
use weave_agent::SecretSource;

use crate::{AiError, mask::Mask};

/// Anything else might be a key, or the way to our identity.
const INHERITED: [&str; 5] = ["PATH", "HOME", "LANG", "LC_ALL", "TMPDIR"];

#[derive(Default)]
pub(super) struct Program {
    pub(super) path: OsString,
    pub(super) arguments: Vec<OsString>,
    pub(super) variables: Vec<(String, String)>,
    pub(super) secrets: Vec<(String, SecretSource)>,
    pub(super) folder: Option<PathBuf>,
}

/// Kills a program and what it has started. A launcher such as `npx` would leave the server itself behind.
pub(super) struct ProcessGroup(Option<Pid>);

impl Program {
    /// Also gives the mask of the secrets that it got.
    pub(super) fn spawn(&self, server: &str) -> Result<(Child, ProcessGroup, Mask), AiError> {
        let read = |(name, source): &(String, SecretSource)| match source.read() {
            Ok(secret) => Ok((name.clone(), secret)),
            Err(why) => Err(AiError::invalid(format!("`{server}` cannot be given {name}")).with_detail(why)),
        };
        let secrets = self.secrets.iter().map(read).collect::<Result<Vec<_>, _>>()?;
        let mask = Mask::of(secrets.iter().map(|(_, secret)| secret.clone()));
        let mut command = Command::new(&self.path);
        command.args(&self.arguments).env_clear();
        command.envs(INHERITED.iter().filter_map(|name| Some((name, env::var_os(name)?))));
        command.envs(self.variables.iter().cloned().chain(secrets));
        if let Some(folder) = &self.folder {
            command.current_dir(folder);
        }
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let child = command.spawn().map_err(|error| {
            AiError::invalid(format!("the tool server `{server}` cannot be started")).with_detail(error)
        })?;
        let group = ProcessGroup(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
        Ok((child, group, mask))
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.0.and_then(|group| kill_process_group(group, Signal::KILL).ok());
    }
}
