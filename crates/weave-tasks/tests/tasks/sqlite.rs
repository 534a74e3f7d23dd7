//! What the contract suite cannot see of the SQLite store: its file, its lock, its commits and its housekeeping.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    time::Duration,
};

use futures::{FutureExt, future::join_all};
use rusqlite::Connection;
use serde_json::{Value, json};
use tempfile::TempDir;
use weave_a2a::{TaskState, Timestamp};
use weave_tasks::{
    MemoryStore, OpenError, Records, SqliteStore, StoreError, TaskLog,
    log::{Query, Write, Written},
    records::Record,
};

const HOUR: Duration = Duration::from_secs(3600);
const LONG_AGO: i64 = 1_700_000_000_000;

#[tokio::test]
async fn the_file_and_what_lies_beside_it_are_private() {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("data/odd ?#% name/tasks.db");
    let store = SqliteStore::open(&path).await.unwrap();
    put(&store, "key").await.unwrap();

    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(path.parent().unwrap()), 0o700);
    for name in ["tasks.db", "tasks.db-wal", "tasks.db-shm", "tasks.db.lock"] {
        assert_eq!(mode(&path.with_file_name(name)), 0o600, "{name}");
    }
}

#[test]
fn writes_and_renewals_go_on_while_handlers_fill_the_blocking_pool() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(1).build();
    runtime.unwrap().block_on(async {
        let (_directory, _, store) = open().await;
        let (_release, released) = std::sync::mpsc::channel::<()>();
        tokio::task::spawn_blocking(move || released.recv());
        assert_eq!(put(&store, "key").await.unwrap(), Written::Saved);
        store.renew("runner", HOUR).await.unwrap();
    });
}

#[tokio::test]
async fn a_newer_format_is_refused_untouched_even_when_only_the_log_says_so() {
    let (directory, path, store) = open().await;
    put(&store, "key").await.unwrap();
    let newer = Connection::open(&path).unwrap();
    newer.execute_batch("PRAGMA user_version = 99").unwrap();
    // As a crash of the newer release would leave them.
    let files = ["crashed.db", "crashed.db-wal"].map(|name| directory.path().join(name));
    fs::copy(&path, &files[0]).unwrap();
    fs::copy(path.with_extension("db-wal"), &files[1]).unwrap();
    let before = files.each_ref().map(|file| fs::read(file).unwrap());

    let error = SqliteStore::open(&files[0]).await.unwrap_err();
    assert!(matches!(error, OpenError::Newer { found: 99, .. }), "{error:?}");
    assert!(error.to_string().contains("crashed.db has format 99"), "{error}");
    assert!(files.map(|file| fs::read(file).unwrap()) == before);
}

#[tokio::test]
async fn a_file_that_is_not_ours_is_refused_untouched() {
    let directory = TempDir::new().unwrap();
    let [text, database, logged] = ["text", "database", "logged"].map(|name| directory.path().join(name));
    fs::write(&text, "milk, eggs\n").unwrap();
    for (path, sql) in [
        (&database, "CREATE TABLE tasks (name)"),
        (&logged, "PRAGMA journal_mode = WAL; PRAGMA application_id = 7"),
    ] {
        let other = Connection::open(path).unwrap();
        other.execute_batch(sql).unwrap();
        other.close().unwrap();
    }

    for path in [text, database, logged] {
        let state = || (fs::read(&path).unwrap(), fs::metadata(&path).unwrap().permissions());
        let before = state();
        let error = SqliteStore::open(&path).await.unwrap_err();
        assert!(matches!(error, OpenError::Foreign(_)), "{error:?}");
        assert!(state() == before, "{path:?}");
    }
}

#[tokio::test]
async fn a_second_opener_is_refused_by_name_even_through_a_link() {
    let (directory, path, first) = open().await;
    let link = directory.path().join("link.db");
    symlink(path, &link).unwrap();

    tokio::time::pause();
    let error = SqliteStore::open(&link).await.unwrap_err();
    tokio::time::resume();
    assert!(error.to_string().contains("link.db is in use by another process"), "{error}");
    assert_eq!(put(&first, "key").await.unwrap(), Written::Saved);
}

#[tokio::test]
async fn a_successor_waits_for_the_file_and_finds_its_tasks_due_at_once() {
    let (_directory, path, first) = open().await;
    let held = task("held", 1, json!({"lease": {"runner": "first", "epoch": 1}}));
    first.renew("first", HOUR).await.unwrap();
    first.write(held.clone()).await.unwrap();
    assert_eq!(first.due(9).await.unwrap(), []);

    let mut opening = Box::pin(SqliteStore::open(&path));
    assert!((&mut opening).now_or_never().is_none());
    put(&first, "last word").await.unwrap();
    drop(first);

    let second = opening.await.unwrap();
    assert_eq!(second.read("alice", held.head.id(), 0, 9).await.unwrap(), Some(held.entries));
    assert_eq!(second.due(9).await.unwrap(), [held.head]);
    assert!(second.get("last word").await.unwrap().is_some());
}

#[tokio::test]
async fn writes_share_a_commit_whatever_conflicts_or_is_abandoned_among_them() {
    let (_directory, path, store) = open().await;
    put(&store, "taken").await.unwrap();
    let before = commits(&path);

    assert!(put(&store, "abandoned").now_or_never().is_none());
    let keys: Vec<_> = (0..50).flat_map(|number| [number.to_string(), "taken".into()]).collect();
    let outcomes = join_all(keys.iter().map(|key| put(&store, key))).await;

    let outcomes: Vec<_> = outcomes.into_iter().map(Result::unwrap).collect();
    assert_eq!(outcomes, [Written::Saved, Written::Conflict].repeat(50));
    assert_eq!(store.scan("", "", 99).await.unwrap().len(), 52);
    assert!((1..5).contains(&(commits(&path) - before)));
}

#[tokio::test]
async fn a_failed_commit_saves_nothing_and_the_store_recovers() {
    let (_directory, path, store) = open().await;
    let saboteur = Connection::open(&path).unwrap();
    let fail = "CREATE TRIGGER fail BEFORE INSERT ON entries BEGIN SELECT raise(FAIL, 'no room'); END";
    saboteur.execute_batch(fail).unwrap();
    let write = task("task", 1, json!({}));
    assert!(matches!(store.write(write.clone()).await, Err(StoreError::Unavailable(_))));
    assert_eq!(store.head("alice", write.head.id()).await.unwrap(), None);

    saboteur.execute_batch("DROP TRIGGER fail").unwrap();
    assert_eq!(store.write(write).await.unwrap(), Written::Saved);
}

#[tokio::test]
async fn totals_and_pages_agree_with_the_memory_store_at_every_scale_of_time() {
    let ((_directory, _, store), reference) = (open().await, MemoryStore::default());
    let mut random = fastrand::Rng::with_seed(4);
    // Moments crowd round a start of periods of every scale, on both sides.
    let mut moment = || {
        let reach = 1 << random.u32(..31);
        Timestamp::from_unix_millis((LONG_AGO >> 28 << 28) + random.i64(-reach..reach))
    };
    let states = [TaskState::Working, TaskState::AuthRequired, TaskState::Completed];
    let mut moments = Vec::new();
    for (version, count) in [(1, 150), (2, 75)] {
        moments.extend((0..count).map(|_| moment()));
        let writes = moments.iter().rev().take(count).enumerate().map(|(number, time)| {
            let state = states[number % (version + 1)];
            task(&number.to_string(), version, json!({"state": state, "status_time": time}))
        });
        let saving = writes.map(async |write| {
            reference.write(write.clone()).await.unwrap();
            assert_eq!(store.write(write).await.unwrap(), Written::Saved);
        });
        join_all(saving).await;
    }
    let before = moment();
    assert_eq!(store.prune(before, 99).await.unwrap(), reference.prune(before, 99).await.unwrap());

    for (number, since) in moments.into_iter().map(Some).chain([None]).enumerate() {
        let mut query = Query::default();
        (query.since, query.state, query.limit) = (since, states.get(number % 6).copied(), 3);
        let found = store.list("alice", &query).await.unwrap();
        let expected = reference.list("alice", &query).await.unwrap();
        assert_eq!((found.total(), found.heads()), (expected.total(), expected.heads()), "{query:?}");
    }
}

#[tokio::test]
async fn nothing_is_left_of_pruned_tasks_and_expired_records() {
    let (_directory, path, store) = open().await;
    let mut ended = task("task", 1, json!({"state": TaskState::Completed}));
    let claim = json!({"key": "key", "task": "task", "digest": vec![0; 32], "length": 1});
    ended.claim = serde_json::from_value(claim).unwrap();
    store.write(ended).await.unwrap();
    assert_eq!(store.prune(Timestamp::now(), 9).await.unwrap(), 1);
    let expired = Record::new("value", Some(Timestamp::from_unix_millis(LONG_AGO)));
    store.swap("key", None, Some(expired)).await.unwrap();
    drop(store);

    // Opening begins with a sweep.
    let _store = SqliteStore::open(&path).await.unwrap();
    let observer = Connection::open(&path).unwrap();
    let sql = "SELECT 1 FROM tasks UNION SELECT 1 FROM entries UNION SELECT 1 FROM claims
        UNION SELECT 1 FROM tallies UNION SELECT 1 FROM records";
    let emptied = async {
        while observer.prepare(sql).unwrap().exists([]).unwrap() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), emptied).await.unwrap();
}

#[tokio::test]
async fn a_damaged_head_is_reported_without_its_content_and_holds_up_no_other_task() {
    let (_directory, path, store) = open().await;
    let [damaged, sound] = ["damaged", "sound"].map(|id| task(id, 1, json!({})));
    store.write(damaged.clone()).await.unwrap();
    let damage = r#"UPDATE tasks SET head = CAST('{"version": "secret"}' AS BLOB)"#;
    Connection::open(&path).unwrap().execute_batch(damage).unwrap();
    store.write(sound.clone()).await.unwrap();

    let error = store.head("alice", damaged.head.id()).await.unwrap_err();
    assert!(matches!(error, StoreError::Corrupt(_)) && !format!("{error:?}").contains("secret"), "{error:?}");
    assert_eq!(store.due(9).await.unwrap(), [sound.head]);
}

#[tokio::test]
async fn what_could_not_be_indexed_or_read_back_is_refused() {
    let (_directory, _, store) = open().await;
    assert!(matches!(put(&store, &"k".repeat(1025)).await, Err(StoreError::Full)));

    let request = (0..126).fold(json!(0), |inner, _| json!([inner]));
    let approval = json!({"id": "a", "expires_at": Timestamp::now(), "note": weave_a2a::Message::agent("waiting"), "standing": {"open": request}});
    let deep = task("deep", 1, json!({"approvals": [approval]}));
    assert!(matches!(store.write(deep.clone()).await, Err(StoreError::Corrupt(_))));
    assert_eq!(store.head("alice", deep.head.id()).await.unwrap(), None);
}

#[test]
fn once_the_runtime_has_ended_the_file_alone_holds_everything() {
    for _ in 0..10 {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let (directory, path, store) = runtime.block_on(open());
        runtime.block_on(async {
            put(&store, "key").await.unwrap();
            join_all((0..8).map(|_| store.get("key"))).await;
        });
        drop((store, runtime));
        let copy = directory.path().join("copy.db");
        fs::copy(&path, &copy).unwrap();
        assert!(
            Connection::open(copy).unwrap().prepare("SELECT 1 FROM records").unwrap().exists([]).unwrap()
        );
    }
}

#[tokio::test]
async fn any_path_that_sqlite_takes_works_and_a_longer_one_is_refused_with_the_cause() {
    let directory = TempDir::new().unwrap();
    let folder = directory.path().canonicalize().unwrap().join("a b?mode=ro#100%41 é").join("x".repeat(240));
    let of_length = |bytes: usize| folder.join("y".repeat(bytes - folder.as_os_str().len() - 1));
    put(&SqliteStore::open(of_length(503)).await.unwrap(), "key").await.unwrap();
    assert!(SqliteStore::open(of_length(503)).await.unwrap().get("key").await.unwrap().is_some());
    let refusal = SqliteStore::open(of_length(504)).await.unwrap_err();
    assert!(format!("{refusal:?}").contains("no path of over 503 bytes"), "{refusal:?}");
}

async fn open() -> (TempDir, PathBuf, SqliteStore) {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("tasks.db");
    let store = SqliteStore::open(&path).await.unwrap();
    (directory, path, store)
}

async fn put(store: &SqliteStore, key: &str) -> Result<Written, StoreError> {
    store.swap(key, None, Some(Record::new("value", None))).await
}

/// A head as format 1 has it, with `members` in place of the usual ones.
fn task(id: &str, version: usize, members: Value) -> Write {
    let time = Timestamp::from_unix_millis(LONG_AGO);
    let mut head = json!({
        "id": id, "owner": "alice", "context": "talk", "action": "act", "state": TaskState::Working,
        "status_time": time, "entry_time": time, "version": version, "length": version, "sequence": 0,
        "latest_event": 0, "messages": 0, "bytes": version, "is_durable": true, "stamp": 0, "lapses": 0,
    });
    head.as_object_mut().unwrap().extend(members.as_object().unwrap().clone());
    Write::new(serde_json::from_value(head).unwrap(), vec!["e".into()])
}

/// Counts the frames of the write-ahead log that end a transaction.
fn commits(path: &Path) -> usize {
    let log = fs::read(path.with_extension("db-wal")).unwrap();
    log[32..].chunks(24 + 4096).filter(|frame| frame[4..8] != [0; 4]).count()
}
