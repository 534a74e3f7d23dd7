//! The file of a person's tokens.

use std::{
    env,
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt},
    path::{self, Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use serde_json::error::Category;
use tempfile::NamedTempFile;
use tokio::time::{Instant, sleep};

use super::{GatewayUrl, Login};
use crate::failure::{Failure, Kind};

const VARIABLE: &str = "WEAVE_TOKEN_FILE";
const MAX_LOGINS: usize = 32;
const MAX_FILE_MIB: u64 = 16;
/// Longer than an issuer may take to answer the command that has the lock.
const LOCK_TIMEOUT: Duration = Duration::from_secs(90);
const LOCK_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub(crate) struct TokenFile(PathBuf);

/// The sole right to change the file. A refresh token may work only once, so it is used under this too.
pub(crate) struct Locked<'a> {
    file: &'a TokenFile,
    content: Content,
    _lock: File,
}

#[derive(Default, Serialize, Deserialize)]
struct Content {
    /// The latest sign-in is last.
    logins: Vec<Login>,
}

impl TokenFile {
    /// Where it is or would be, if the environment says.
    pub(crate) fn find() -> Option<Self> {
        let set = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let usual = || {
            let configs = set("XDG_CONFIG_HOME").filter(|dir| dir.is_absolute());
            Some(configs.or_else(|| Some(set("HOME")?.join(".config")))?.join("weave/tokens.json"))
        };
        path::absolute(set(VARIABLE).or_else(usual)?).ok().map(Self)
    }

    pub(crate) fn require() -> Result<Self, Failure> {
        Self::find().ok_or_else(|| {
            Failure::new(Kind::Config, "there is no place for the tokens of a sign-in")
                .hint(format!("set HOME, or name a file in {VARIABLE}"))
        })
    }

    /// The gateway of the latest sign-in.
    pub(crate) fn last_gateway(&self) -> Result<Option<GatewayUrl>, Failure> {
        Ok(self.read()?.logins.pop().map(|login| login.gateway))
    }

    pub(crate) fn login(&self, gateway: &GatewayUrl) -> Result<Option<Login>, Failure> {
        Ok(self.read()?.logins.into_iter().find(|login| login.gateway == *gateway))
    }

    /// The lock is on a file of its own, since each write replaces this one.
    pub(crate) async fn lock(&self) -> Result<Locked<'_>, Failure> {
        let open = || {
            DirBuilder::new().recursive(true).mode(0o700).create(self.folder())?;
            File::options().append(true).create(true).mode(0o600).open(self.0.with_added_extension("lock"))
        };
        let (lock, started) = (open().map_err(|error| self.unusable("write", &error))?, Instant::now());
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(Locked { file: self, content: self.read()?, _lock: lock }),
                Err(TryLockError::WouldBlock) if started.elapsed() < LOCK_TIMEOUT => {
                    sleep(LOCK_INTERVAL).await
                }
                Err(TryLockError::WouldBlock) => {
                    let problem = format!("another command keeps {} locked", self.0.display());
                    return Err(Failure::new(Kind::TimedOut, problem).hint("let it go on, or end it"));
                }
                Err(TryLockError::Error(error)) => return Err(self.unusable("lock", &error)),
            }
        }
    }

    fn read(&self) -> Result<Content, Failure> {
        let found = match fs::metadata(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Content::default()),
            found => found.map_err(|error| self.unusable("read", &error))?,
        };
        let refusal = |problem: &str, hint: &str| {
            Failure::new(Kind::Config, format!("the token file {} {problem}", self.0.display())).hint(hint)
        };
        if !found.is_file() || found.uid() != rustix::process::geteuid().as_raw() {
            return Err(refusal("is not a file of your own", &format!("name another in {VARIABLE}")));
        }
        if found.len() == 0 {
            return Ok(Content::default());
        }
        if found.mode() & 0o077 != 0 {
            let hint = "close it with `chmod 600`; if others may have read it, run `weave logout` then";
            return Err(refusal("is open to other users", hint));
        }
        let damaged =
            |cause: &str| refusal(&format!("is damaged: {cause}"), "remove it, and run `weave login`");
        if found.len() > MAX_FILE_MIB << 20 {
            return Err(damaged(&format!("it is over {MAX_FILE_MIB} MiB")));
        }
        let bytes = fs::read(&self.0).map_err(|error| self.unusable("read", &error))?;
        // The parser's own message may quote a token.
        serde_json::from_slice(&bytes).map_err(|error| {
            let cause = match error.classify() {
                Category::Eof => "it ends too early",
                Category::Data => "a value is missing or wrong",
                Category::Syntax | Category::Io => "it is not JSON",
            };
            damaged(&format!("{cause}, at line {} column {}", error.line(), error.column()))
        })
    }

    fn folder(&self) -> &Path {
        self.0.parent().unwrap_or(&self.0)
    }

    fn unusable(&self, verb: &str, error: &io::Error) -> Failure {
        Failure::new(Kind::Config, format!("cannot {verb} the token file {}", self.0.display()))
            .because(error)
            .hint(format!("mend that, or name another file in {VARIABLE}"))
    }
}

impl Locked<'_> {
    pub(super) fn login_mut(&mut self, gateway: &GatewayUrl) -> Option<&mut Login> {
        self.content.logins.iter_mut().find(|login| login.gateway == *gateway)
    }

    pub(crate) fn add(&mut self, login: Login) {
        self.remove(&login.gateway);
        let logins = &mut self.content.logins;
        if logins.len() >= MAX_LOGINS {
            // Each run of `weave dev` has a new port, and must not push out a lasting sign-in.
            logins.remove(logins.iter().position(|login| login.gateway.is_on_loopback()).unwrap_or(0));
        }
        logins.push(login);
    }

    pub(crate) fn remove(&mut self, gateway: &GatewayUrl) -> Option<Login> {
        let place = self.content.logins.iter().position(|login| login.gateway == *gateway)?;
        Some(self.content.logins.remove(place))
    }

    /// A reader sees the old file or the new one. A temporary file has mode 0600 from its creation.
    pub(crate) fn save(self) -> Result<(), Failure> {
        let write = || -> io::Result<()> {
            let mut new = NamedTempFile::new_in(self.file.folder())?;
            new.write_all(&serde_json::to_vec_pretty(&self.content)?)?;
            new.as_file().sync_all()?;
            new.persist(&self.file.0)?;
            Ok(())
        };
        write().map_err(|error| self.file.unusable("write", &error))
    }
}
