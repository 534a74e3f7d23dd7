//! The audit log and the store.

use std::{io, path::Path, time::Duration};

use rustix::fs::{Access, access};
use tokio::time::timeout;

use super::Diagnosis;
use crate::Config;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
use crate::config::sections::Store;

const STORE: &str = "store";

impl Config {
    pub(super) fn diagnose_audit(&self) -> Diagnosis {
        const CHECK: &str = "audit";
        let section = &self.sections.authorization.audit;
        let Some(path) = section.path(self.directory(), &self.data_dir()) else {
            return match section.is_enabled() {
                true => Diagnosis::ok(CHECK, "goes to a standard stream"),
                false => Diagnosis::skipped(CHECK, "disabled"),
            };
        };
        match may_write(&path) {
            Ok(()) => Diagnosis::ok(CHECK, format!("{} can be written", path.display())),
            Err(error) => Diagnosis::failed(CHECK, format!("cannot write {}: {error}", path.display()))
                .hint("let this user write there, or set another `authorization.audit.destination`"),
        }
    }

    #[allow(clippy::match_single_binding, reason = "each store is a feature")]
    pub(super) async fn diagnose_store(&self, patience: Duration) -> Diagnosis {
        let store = self.sections.tasks.store();
        if let Some(problem) = store.missing_feature() {
            return Diagnosis::failed(STORE, self.source.blame(problem));
        }
        let inspection = async {
            match store {
                #[cfg(feature = "sqlite")]
                Store::Sqlite => sqlite(&Store::sqlite_path(self)).await,
                #[cfg(feature = "postgres")]
                Store::Postgres(url) => postgres(url).await,
                _ => Diagnosis::ok(STORE, "in memory, so tasks end with the process"),
            }
        };
        timeout(patience, inspection).await.unwrap_or_else(|_| {
            Diagnosis::failed(STORE, format!("no answer within {patience:?}"))
                .hint("check `tasks.store`, and that this machine can reach it")
        })
    }
}

#[cfg(feature = "sqlite")]
async fn sqlite(path: &Path) -> Diagnosis {
    use weave_tasks::{OpenError, SqliteStore};

    const MEND: &str = "let this user write there, move what is in the way, or set another `agent.data_dir`";
    let name = path.display();
    // SQLite makes its log and its lock beside the file.
    if let Err(error) = may_write(path).and_then(|()| may_write(&path.with_added_extension("wal"))) {
        return Diagnosis::failed(STORE, format!("cannot write {name}: {error}")).hint(MEND);
    }
    match SqliteStore::check(path).await {
        Ok(()) if path.exists() => Diagnosis::ok(STORE, format!("{name} can be opened")),
        Ok(()) => Diagnosis::ok(STORE, format!("{name} will be made at the start")),
        Err(OpenError::InUse(_)) => Diagnosis::ok(STORE, format!("{name} is in use by a running agent")),
        Err(error) => unusable(error, MEND),
    }
}

#[cfg(feature = "postgres")]
async fn postgres(url: &str) -> Diagnosis {
    match weave_tasks::PostgresStore::check(url).await {
        Ok(()) => Diagnosis::ok(STORE, "PostgreSQL accepts the connection"),
        Err(error) => unusable(
            error,
            "check that PostgreSQL runs, and the host, database and password in `tasks.store`",
        ),
    }
}

#[cfg(any(feature = "sqlite", feature = "postgres"))]
fn unusable(error: weave_tasks::OpenError, hint: &str) -> Diagnosis {
    let says_how = matches!(error, weave_tasks::OpenError::Newer { .. });
    let finding = Diagnosis::failed(STORE, format!("{:#}", weave_agent::Error::from(error)));
    if says_how { finding } else { finding.hint(hint) }
}

/// Whether the file could be written, or else made with its directories.
fn may_write(file: &Path) -> io::Result<()> {
    let nearest = file.ancestors().find(|path| path.exists()).unwrap_or(file);
    match (nearest == file, nearest.is_dir()) {
        (true, true) => Err(io::ErrorKind::IsADirectory.into()),
        (false, false) => Err(io::Error::other(format!("{} is not a directory", nearest.display()))),
        _ => Ok(access(nearest, Access::READ_OK | Access::WRITE_OK)?),
    }
}
