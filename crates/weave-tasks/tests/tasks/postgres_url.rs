//! What the PostgreSQL store says when it cannot connect. The rest needs a server.

use weave_tasks::{OpenError, PostgresStore};

#[tokio::test]
async fn no_refusal_shows_the_password() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = listener.local_addr().unwrap();
    tokio::spawn(async move { while listener.accept().await.is_ok() {} });

    for (url, reason) in [
        (format!("mysql://weave:hunter2@{server}/tasks"), "must start with postgres://"),
        (format!("postgres://{server}/hunter2@{server}/tasks"), "percent-encode"),
        (format!("postgres://weave@{server}/tasks?pasword=hunter2"), "has a parameter other than"),
        (format!("postgres://weave@{server}/tasks?sslmode=hunter2"), "bad host, port or sslmode"),
        (format!("postgres://weave@{server}/tasks?channel_binding=require"), "requires channel_binding"),
        (format!("postgres://weave:hunter2@{server}/tasks"), "cannot be opened"),
    ] {
        let error: OpenError = PostgresStore::connect(&url, "agent").await.unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
        assert!(!format!("{error} {error:?}").contains("hunter2"), "{error:?}");
    }
}
