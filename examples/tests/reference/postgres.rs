use std::{
    fs::File,
    os::unix::{
        fs::{PermissionsExt, chown},
        process::CommandExt,
    },
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;

use crate::{fleet::eventually, process::lasting_port};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

/// A PostgreSQL server on loopback with a data directory of its own. Both go when it is dropped.
pub(crate) struct Postgres {
    server: Option<Child>,
    dir: TempDir,
    pub(crate) port: u16,
    pub(crate) password: String,
}

impl Postgres {
    /// Asks for the plain password. An unoptimised client needs so long for SCRAM that a burst of logins times out.
    pub(crate) async fn new() -> Self {
        Self::with_login("password").await
    }

    pub(crate) async fn with_login(method: &str) -> Self {
        let mut postgres = Self::blank(weave::a2a::TaskId::generate().to_string());
        postgres.write("password", &postgres.password);
        let options =
            ["--username=weave", "--pwfile=password", &format!("--auth={method}"), "--encoding=UTF8"];
        postgres.run("initdb", &[&options[..], &["--no-sync", "--no-locale"]].concat()).await;
        postgres.start().await;
        postgres
    }

    /// A server that follows this one, and takes no writes until it is promoted.
    pub(crate) async fn standby(&self) -> Self {
        let mut standby = Self::blank(self.password.clone());
        let port = format!("--port={}", self.port);
        let options = [&port, "--pgdata=data", "--write-recovery-conf", "--checkpoint=fast", "--no-sync"];
        standby.run("pg_basebackup", &options).await;
        standby.start().await;
        standby
    }

    /// The same, and this one acknowledges no commit before that one has it.
    pub(crate) async fn synchronous_standby(&self) -> Self {
        let standby = self.standby().await;
        self.sql("ALTER SYSTEM SET synchronous_standby_names = '*'").await;
        self.sql("SELECT pg_reload_conf()").await;
        let is_synchronous = async || self.sql("SELECT sync_state FROM pg_stat_replication").await == "sync";
        eventually(async || is_synchronous().await.then_some(())).await;
        standby
    }

    /// A URL that names both servers.
    pub(crate) fn url_with_standby(&self, standby: &Self) -> String {
        let (first, second) = (self.port, standby.port);
        self.url().replace(&format!(":{first}/"), &format!(":{first},127.0.0.1:{second}/"))
    }

    /// Holds the locks that `sql` takes until the result is dropped.
    pub(crate) async fn holding(&self, sql: &str) -> tokio::process::Child {
        let mut psql = tokio::process::Command::from(self.command("psql"));
        let mut psql = psql.stdin(Stdio::piped()).stdout(Stdio::null()).kill_on_drop(true).spawn().unwrap();
        psql.stdin.as_mut().unwrap().write_all(format!("BEGIN; {sql};\n").as_bytes()).await.unwrap();
        let holders = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'psql'
            AND state = 'idle in transaction' AND backend_xid IS NOT NULL";
        eventually(async || (self.sql(holders).await == "1").then_some(())).await;
        psql
    }

    fn blank(password: String) -> Self {
        // Not `TMPDIR`, which may be private to root.
        let dir = TempDir::with_prefix_in("weave-postgres-", "/tmp").unwrap();
        if geteuid().is_root() {
            chown(dir.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        Self { server: None, dir, port: lasting_port(), password }
    }

    /// Writes a file that is private to the server's user, and gives its path.
    pub(crate) fn write(&self, name: &str, text: &str) -> String {
        let path = self.dir.path().join(name);
        std::fs::write(&path, text).unwrap();
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o600)).unwrap();
        if geteuid().is_root() {
            chown(&path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        path.display().to_string()
    }

    /// Starts the server again with these lines as its own settings.
    pub(crate) async fn restart_with(&mut self, settings: &str) {
        self.crash();
        self.write("data/postgresql.auto.conf", settings);
        self.start().await;
    }

    /// Runs SQL, and gives the bare rows.
    pub(crate) async fn sql(&self, sql: &str) -> String {
        self.run("psql", &["--tuples-only", "--no-align", "--command", sql]).await.trim().to_owned()
    }

    /// Whether libpq connects with this URL.
    pub(crate) async fn libpq_takes(&self, url: &str) -> bool {
        let psql =
            tokio::process::Command::from(self.command("psql")).args([url, "--command=SELECT"]).output();
        psql.await.unwrap().status.success()
    }

    pub(crate) fn url(&self) -> String {
        format!("postgres://weave:{}@127.0.0.1:{}/postgres", self.password, self.port)
    }

    pub(crate) async fn start(&mut self) {
        let log = File::options().create(true).append(true).open(self.log()).unwrap();
        let mut server = self.command("postgres");
        server.args(["--listen_addresses=127.0.0.1", "--unix_socket_directories="]).stderr(log);
        self.server = Some(server.spawn().unwrap());
        eventually(async || {
            assert_eq!(self.server.as_mut().unwrap().try_wait().unwrap(), None, "PostgreSQL did not start");
            let ready = tokio::process::Command::from(self.command("pg_isready")).arg("--quiet").status();
            ready.await.unwrap().success().then_some(())
        })
        .await;
    }

    /// Ends every connection with no checkpoint, so the next start recovers from the write-ahead log.
    pub(crate) fn crash(&mut self) {
        if let Some(mut server) = self.server.take()
            && let Ok(None) = server.try_wait()
        {
            kill_process(Pid::from_child(&server), Signal::QUIT).ok();
            server.wait().ok();
        }
    }

    /// Runs one of PostgreSQL's programs against this server, and gives what it printed.
    pub(crate) async fn run(&self, program: &str, arguments: &[&str]) -> String {
        let output = tokio::process::Command::from(self.command(program)).args(arguments).output().await;
        let output = output.unwrap_or_else(|error| panic!("could not start {program}: {error}"));
        assert!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn command(&self, program: &str) -> Command {
        let programs = std::env::var_os("WEAVE_TEST_POSTGRES").expect("set by cargo xtask interop");
        let mut command = Command::new(PathBuf::from(programs).join(program));
        command.current_dir(self.dir.path()).env_clear().envs([
            ("PGDATA", "data"),
            ("PGHOST", "127.0.0.1"),
            ("PGPORT", &self.port.to_string()),
            ("PGUSER", "weave"),
            ("PGPASSWORD", &self.password),
            ("PGDATABASE", "postgres"),
        ]);
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    pub(crate) fn log(&self) -> PathBuf {
        self.dir.path().join("server.log")
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
        eprintln!("{}", std::fs::read_to_string(self.log()).unwrap_or_default());
    }
}
