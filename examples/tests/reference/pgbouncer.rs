//! The PostgreSQL store behind PgBouncer, with its default settings.

use std::path::PathBuf;

use rustix::process::geteuid;
use tokio::{net::TcpStream, process::Command};

use crate::{
    connecting::replicas_hear_each_other, fleet::eventually, postgres::Postgres, process::lasting_port,
};

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer; run by cargo xtask interop"]
async fn replicas_work_through_pgbouncer_in_session_mode() {
    let (database, port) = (Postgres::new().await, lasting_port());
    let users = database.write("users.txt", &format!("\"weave\" \"{}\"\n", database.password));
    let settings = format!(
        "[databases]\n* = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
         unix_socket_dir =\nauth_file = {users}\n",
        database.port
    );
    let program =
        PathBuf::from(std::env::var_os("WEAVE_TEST_PGBOUNCER").expect("set by cargo xtask interop"));
    // An unpacked Debian package has its libraries beside it.
    let libraries = program.with_file_name(format!("../lib/{}-linux-gnu", std::env::consts::ARCH));
    let _pgbouncer = Command::new(program)
        .args(geteuid().is_root().then_some("--user=nobody"))
        .arg(database.write("pgbouncer.ini", &settings))
        .env("LD_LIBRARY_PATH", libraries)
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    eventually(async || TcpStream::connect(("127.0.0.1", port)).await.ok()).await;

    replicas_hear_each_other(&database.url().replace(&format!(":{}/", database.port), &format!(":{port}/")))
        .await;
}
