//! The log: its lines, its queue, its taps and its recent records.

use std::{
    future::pending,
    io::{self, ErrorKind, Write},
    sync::{Arc, Mutex, mpsc},
    time::Duration,
};

use serde_json::{Value, json};
use tracing::{debug, error, info, info_span, subscriber::DefaultGuard, warn};
use tracing_subscriber::layer::SubscriberExt;
use weave_telemetry::logs::{LogFormat, LogHistory, LogLevel, LogOutput, LogQuery, LogSettings, Logs};

const WORKER: &str = "spiffe://example.org/agent/worker";
const EDITOR: &str = "spiffe://example.org/agent/editor";
const TASK: &str = "0198c0de-0000-7000-8000-000000000001";
const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const HOSTILE: &str = "a\n{\"level\":\"ERROR\"}\r\u{1b}[2J\u{9b}2J\u{7f}\u{202e}\u{2028}\u{8}\"\\é😀";

/// An output that keeps what it is given.
#[derive(Clone, Default)]
struct Paper(Arc<Mutex<Vec<u8>>>);

impl Write for Paper {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// An output that asks a closure how much of each write it takes.
struct Moody<F>(Paper, F);

impl<F: FnMut(&[u8]) -> io::Result<usize>> Write for Moody<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = (self.1)(bytes)?;
        self.0.write(&bytes[..taken])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A log that takes this thread's events.
struct Desk {
    logs: Logs,
    paper: Paper,
    _subscribed: DefaultGuard,
}

impl Desk {
    fn new(adjust: impl FnOnce(&mut LogSettings)) -> Self {
        Self::with_output(|bytes| Ok(bytes.len()), adjust)
    }

    fn with_output(
        takes: impl FnMut(&[u8]) -> io::Result<usize> + Send + 'static,
        adjust: impl FnOnce(&mut LogSettings),
    ) -> Self {
        let (mut settings, paper) = (LogSettings::default(), Paper::default());
        settings.queue_flush = Duration::from_secs(60);
        adjust(&mut settings);
        let logs = Logs::writing_to(Moody(paper.clone(), takes), settings);
        let subscribed = tracing::subscriber::set_default(tracing_subscriber::registry().with(logs.layer()));
        Self { logs, paper, _subscribed: subscribed }
    }

    fn lines(&self) -> Vec<String> {
        assert!(self.logs.flush());
        let written = String::from_utf8(self.paper.0.lock().unwrap().clone()).unwrap();
        written.split_inclusive('\n').map(str::to_owned).collect()
    }

    fn records(&self) -> Vec<Value> {
        self.lines().iter().map(|line| serde_json::from_str(line).expect(line)).collect()
    }
}

fn task_span(agent: &str, task_id: &str) -> tracing::Span {
    info_span!(target: "weave_agent", "task", agent, task_id, trace_id = TRACE, span_id = "b7ad6b7169203331")
}

fn query(parameters: Value) -> LogQuery {
    serde_json::from_value(parameters).unwrap()
}

fn messages(history: &LogHistory, query: &LogQuery) -> Vec<String> {
    history.read(query).unwrap().records.into_iter().map(|record| record.message).collect()
}

#[test]
fn a_record_has_its_fields_and_is_tied_to_its_task_and_trace() {
    let desk = Desk::new(|_| {});
    let request =
        info_span!(target: "weave_agent", "request", agent = WORKER, task_id = tracing::field::Empty);
    request.record("task_id", "late");
    request.in_scope(|| info!("asked"));
    let _task = task_span(WORKER, TASK).entered();
    info_span!("shelf", row = 7).in_scope(|| warn!(books = 3, full = true, "shelved {}", "all"));
    debug!("below the level");

    let [asked, mut shelved] = desk.records().try_into().unwrap();
    assert_eq!((&asked["agent"], &asked["task_id"]), (&json!(WORKER), &json!("late")));
    assert!(shelved["timestamp"].take().as_str().unwrap().ends_with('Z'));
    let expected = json!({
        "timestamp": null, "level": "WARN", "target": "telemetry::logs", "message": "shelved all",
        "agent": WORKER, "task_id": TASK, "trace_id": TRACE, "span_id": "b7ad6b7169203331",
        "books": 3, "full": true, "row": 7,
    });
    assert_eq!(shelved, expected);
}

#[test]
fn a_capabilitys_fields_cannot_pass_for_the_records_own() {
    let desk = Desk::new(|_| {});
    let _task = task_span(WORKER, TASK).entered();
    info_span!("own", agent = EDITOR).in_scope(|| info!(level = "ERROR", task_id = "other", "hello"));

    let record = &desk.records()[0];
    assert_eq!([&record["agent"], &record["level"], &record["task_id"]], [WORKER, "INFO", TASK]);
    assert_eq!(
        [&record["field.agent"], &record["field.level"], &record["field.task_id"]],
        [EDITOR, "ERROR", "other"]
    );
}

#[test]
fn others_text_forges_no_line_and_steers_no_terminal() {
    for format in [LogFormat::Json, LogFormat::Text] {
        let desk = Desk::new(|settings| settings.format = format);
        task_span(WORKER, HOSTILE).in_scope(|| info!(plain = HOSTILE, shown = %HOSTILE, "{HOSTILE}"));

        let [line] = desk.lines().try_into().unwrap();
        let steers = |c: char| c.is_control() || matches!(c, '\u{202e}' | '\u{2028}');
        assert!(!line.strip_suffix('\n').unwrap().contains(steers), "{line:?}");
        assert_eq!(line.matches("\\u001b[2J").count(), 4, "{line}");
        if format == LogFormat::Json {
            let record = &desk.records()[0];
            assert_eq!([&record["message"], &record["plain"], &record["shown"]], [HOSTILE; 3]);
        }
    }
}

#[test]
fn no_line_passes_the_limit_and_json_stays_valid() {
    for limit in (256..420).chain([1000, 16_384]) {
        for format in [LogFormat::Json, LogFormat::Text] {
            let desk = Desk::new(|settings| (settings.max_line_bytes, settings.format) = (limit, format));
            let _task = task_span(WORKER, TASK).entered();
            for text in [HOSTILE.repeat(limit / 20), "😀".repeat(limit), "\"".repeat(limit - 100)] {
                info!(a = text, b = &text[..text.floor_char_boundary(90)], c = 1, "{text}");
            }
            for line in desk.lines() {
                assert!(
                    line.len() <= limit && line.contains("truncated") && line.contains(TASK),
                    "{limit}: {line}"
                );
            }
            if format == LogFormat::Json {
                assert!(desk.records().iter().all(|record| record["message"] != ""));
            }
        }
    }
}

#[test]
fn the_biggest_field_gives_way_first_and_the_message_last() {
    let desk = Desk::new(|settings| settings.max_line_bytes = 1000);
    info!(huge = "x".repeat(1 << 20), big = "y".repeat(900), small = "z".repeat(100), "kept whole");
    info!(small = "z".repeat(100), "{}", "m".repeat(5000));

    let [fields, message] = desk.records().try_into().unwrap();
    assert_eq!(
        [&fields["huge"], &fields["big"], &fields["message"]],
        ["[1048576 bytes]", "[900 bytes]", "kept whole"]
    );
    assert_eq!([&fields["small"], &message["small"]], [&json!("z".repeat(100)); 2]);
    assert_eq!(desk.lines()[1].len(), 1000);
}

#[test]
fn a_blocked_output_stalls_nobody_and_what_is_dropped_is_counted_and_reported() {
    let ((entered, has_entered), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let blocked = move |bytes: &[u8]| {
        entered.send(()).ok();
        released.recv().ok();
        Ok(bytes.len())
    };
    let desk = Desk::with_output(blocked, |settings| settings.queue_size = 3);
    info!("first");
    has_entered.recv().unwrap();
    (1..=100).for_each(|number| info!("{number}"));
    assert_eq!(desk.logs.dropped(), 97);

    drop(release);
    let records = desk.records();
    let said: Vec<_> = records.iter().map(|record| &record["message"]).collect();
    assert_eq!(said, ["first", "log records were dropped", "98", "99", "100"]);
    assert_eq!((&records[1]["event"], &records[1]["dropped"]), (&json!("log.dropped"), &json!(97)));
}

#[test]
fn a_flush_gives_up_on_a_blocked_output() {
    let (_release, released) = mpsc::channel::<()>();
    let blocked = move |_: &[u8]| released.recv().map(|()| 0).map_err(io::Error::other);
    let desk = Desk::with_output(blocked, |settings| settings.queue_flush = Duration::from_millis(10));
    info!("stuck");
    assert!(!desk.logs.flush());
}

#[test]
fn a_failed_write_is_counted_and_spoils_no_other_line() {
    let full = || Err(ErrorKind::StorageFull.into());
    let mut answers = [Ok(5), Err(ErrorKind::WouldBlock.into()), Ok(5), full()].into_iter();
    let flaky = move |bytes: &[u8]| answers.next().unwrap_or(Ok(bytes.len()));
    let desk = Desk::with_output(flaky, |settings| settings.queue = false);
    info!("torn");
    assert_eq!(desk.logs.dropped(), 1);
    info!("whole");

    let [torn, report, whole] = desk.lines().try_into().unwrap();
    assert_eq!(torn, "{\"timestam\n");
    assert_eq!(serde_json::from_str::<Value>(&report).unwrap()["dropped"], 1);
    assert_eq!(serde_json::from_str::<Value>(&whole).unwrap()["message"], "whole");
}

#[test]
fn a_tap_gets_records_until_it_is_dropped() {
    let desk = Desk::new(|_| {});
    let (sender, tapped) = mpsc::channel();
    let tap =
        desk.logs.tap(move |record| sender.send((record.message.clone(), record.task_id.clone())).unwrap());
    task_span(WORKER, TASK).in_scope(|| info!("seen"));
    drop(tap);
    info!("unseen");
    assert_eq!(tapped.iter().collect::<Vec<_>>(), [("seen".to_owned(), Some(TASK.to_owned()))]);
}

#[test]
fn the_tail_counts_records_that_match() {
    let desk = Desk::new(|settings| settings.max_tail_lines = 3);
    let history = desk.logs.history(WORKER).unwrap();
    error!("broke");
    task_span(WORKER, TASK).in_scope(|| info!("worked"));
    (1..=4).for_each(|number| info!("{number}"));

    for (parameters, expected) in [
        (json!({}), &["2", "3", "4"][..]),
        (json!({"tail": 0}), &[]),
        (json!({"tail": 1, "level": "warning"}), &["broke"]),
        (json!({"tail": 1, "taskId": TASK}), &["worked"]),
        (json!({"traceId": TRACE}), &["worked"]),
        (json!({"taskId": "other"}), &[]),
    ] {
        assert_eq!(messages(&history, &query(parameters)), expected);
    }
    assert_eq!(history.read(&query(json!({"tail": 4}))).unwrap_err().most, 3);
}

#[test]
fn a_reader_that_falls_behind_holds_nothing_back_and_is_told_what_it_missed() {
    let desk = Desk::new(|settings| settings.buffer_bytes = 4096);
    let (history, mut query) = (desk.logs.history(WORKER).unwrap(), LogQuery::default());
    query.advance(&history.read(&query).unwrap());
    (1..=1000).for_each(|number| info!("{number}"));

    let page = history.read(&query).unwrap();
    assert!(json!(page.records).to_string().len() <= 4096);
    assert_eq!(page.missed + page.records.len() as u64, 1000);
    assert_eq!(page.records.last().unwrap().message, "1000");
}

#[test]
fn pages_are_bounded_and_leave_no_gap() {
    let desk = Desk::new(|_| {});
    let (history, mut query) = (desk.logs.history(WORKER).unwrap(), LogQuery::default());
    (0..100).for_each(|number| info!(number, "{}", "x".repeat(10_000)));

    let mut numbers = Vec::new();
    loop {
        let page = history.read(&query).unwrap();
        assert!(json!(page).to_string().len() < 300_000);
        numbers.extend(page.records.iter().map(|record| record.fields["number"].as_u64().unwrap()));
        query.advance(&page);
        if !page.more {
            break;
        }
    }
    assert_eq!(numbers, Vec::from_iter(0..100));
}

#[test]
fn a_place_in_one_process_means_nothing_in_another() {
    let mut query = LogQuery::default();
    let replicas = ["one", "two"].map(|name| {
        let desk = Desk::new(|_| {});
        info!("{name}");
        (name, desk.logs.history(WORKER).unwrap())
    });
    for (name, history) in &replicas {
        assert_eq!(messages(history, &query), [*name]);
        query.advance(&history.read(&query).unwrap());
    }
    assert!(replicas.iter().all(|(_, history)| messages(history, &query).is_empty()));
}

#[tokio::test]
async fn a_waiting_read_ends_with_a_record_that_matches_or_when_stopped() {
    let desk = Desk::new(|_| {});
    let history = desk.logs.history(WORKER).unwrap();
    let errors = query(json!({"level": "error", "waitSeconds": 20}));
    assert!(history.read_waiting(errors.clone(), async {}).await.unwrap().records.is_empty());

    let logging = async {
        info!("passed over");
        tokio::task::yield_now().await;
        error!("awaited");
    };
    let (page, ()) = tokio::join!(biased; history.read_waiting(errors, pending()), logging);
    let [record] = page.unwrap().records.try_into().unwrap();
    assert_eq!(record.message, "awaited");
}

#[test]
fn agents_of_one_process_neither_read_nor_crowd_out_each_others_records() {
    let desk = Desk::new(|settings| settings.buffer_bytes = 4096);
    let [worker, editor] = [WORKER, EDITOR].map(|agent| desk.logs.history(agent).unwrap());
    task_span(WORKER, TASK).in_scope(|| info!("the worker's"));
    task_span(EDITOR, TASK).in_scope(|| (0..1000).for_each(|_| info!("the editor's")));
    info!("nobody's");

    assert_eq!(messages(&worker, &LogQuery::default()), ["the worker's"]);
    let mut editors = messages(&editor, &LogQuery::default());
    editors.dedup();
    assert_eq!(editors, ["the editor's"]);
}

#[test]
fn variables_are_clamped_and_junk_changes_nothing() {
    let applied = |variables: &[(&str, &str)]| {
        let mut settings = LogSettings::default();
        let value =
            |name: &str| variables.iter().find(|(set, _)| *set == name).map(|(_, text)| (*text).into());
        let warnings = settings.apply_variables(value);
        (settings, warnings)
    };
    let (settings, warnings) = applied(&[
        ("WEAVE_LOG_LEVEL", "WARNING"),
        ("WEAVE_LOG_FORMAT", "Text"),
        ("WEAVE_LOG_STDOUT", " Off "),
        ("WEAVE_LOG_QUEUE", "no"),
        ("WEAVE_LOG_QUEUE_SIZE", "0"),
        ("WEAVE_LOG_QUEUE_FLUSH_SECONDS", "-1"),
        ("WEAVE_LOG_MAX_LINE_BYTES", "-5"),
        ("WEAVE_LOGS_ENABLED", "0"),
        ("WEAVE_LOG_BUFFER_BYTES", "99999999999999999999999"),
        ("WEAVE_LOG_MAX_TAIL_LINES", "7"),
    ]);
    let mut expected = LogSettings::default();
    (expected.level, expected.format, expected.output) = (LogLevel::Warn, LogFormat::Text, LogOutput::Off);
    (expected.queue, expected.queue_size, expected.queue_flush) = (false, 1, Duration::ZERO);
    (expected.max_line_bytes, expected.serve) = (256, false);
    (expected.buffer_bytes, expected.max_tail_lines) = (256 << 20, 7);
    assert_eq!((settings, warnings), (expected, Vec::new()));

    for junk in [
        ("WEAVE_LOG_MAX_LINE_BYTES", "1.5"),
        ("WEAVE_LOG_QUEUE_FLUSH_SECONDS", "inf"),
        ("WEAVE_LOG_LEVEL", "loud"),
        ("WEAVE_LOG_STDOUT", "maybe"),
    ] {
        let (settings, warnings) = applied(&[junk]);
        assert_eq!(settings, LogSettings::default());
        assert!(warnings[0].starts_with(junk.0), "{warnings:?}");
    }
}
