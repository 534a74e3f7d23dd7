//! The queue in front of the output, and the thread that empties it.

use std::{
    collections::VecDeque,
    io::{self, ErrorKind, Write},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    thread,
    time::Duration,
};

use parking_lot::{Condvar, Mutex};

use super::{LogFormat, LogLevel, LogRecord, LogSettings, line};

/// How long to leave a full output that will not make us wait, as a pipe in non-blocking mode does.
const PAUSE: Duration = Duration::from_millis(10);

/// Nobody joins the thread, so a blocked output cannot keep the process from ending.
pub(super) struct Writer {
    shared: Arc<Shared>,
    is_queued: bool,
}

pub(super) enum Stream {
    Stdout,
    Stderr,
    Given(Box<dyn Write + Send>),
}

struct Shared {
    /// Never held during a write.
    queue: Mutex<Queue>,
    capacity: usize,
    filled: Condvar,
    emptied: Condvar,
    output: Mutex<Output>,
    dropped: AtomicU64,
}

#[derive(Default)]
struct Queue {
    lines: VecDeque<String>,
    is_writing: bool,
    is_closed: bool,
}

struct Output {
    stream: Stream,
    format: LogFormat,
    /// How many dropped records it has been told of.
    reported: u64,
    /// Whether a failed write has left part of a line.
    is_mid_line: bool,
}

impl Writer {
    pub(super) fn start(stream: Stream, settings: &LogSettings) -> Self {
        let shared = Arc::new(Shared {
            queue: Mutex::default(),
            capacity: settings.queue_size,
            filled: Condvar::new(),
            emptied: Condvar::new(),
            output: Mutex::new(Output { stream, format: settings.format, reported: 0, is_mid_line: false }),
            dropped: AtomicU64::new(0),
        });
        let theirs = shared.clone();
        // A process that can start no thread still has something to say.
        let is_queued = settings.queue
            && thread::Builder::new().name("weave-log".into()).spawn(move || theirs.keep_writing()).is_ok();
        Self { shared, is_queued }
    }

    pub(super) fn push(&self, line: String) {
        if !self.is_queued {
            return self.shared.write(&line);
        }
        let mut queue = self.shared.queue.lock();
        if queue.lines.len() == self.shared.capacity {
            queue.lines.pop_front();
            self.shared.dropped.fetch_add(1, Ordering::Relaxed);
        }
        queue.lines.push_back(line);
        drop(queue);
        self.shared.filled.notify_one();
    }

    pub(super) fn dropped(&self) -> u64 {
        self.shared.dropped.load(Ordering::Relaxed)
    }

    pub(super) fn flush(&self, patience: Duration) -> bool {
        let mut queue = self.shared.queue.lock();
        self.shared.emptied.wait_while_for(&mut queue, |queue| queue.is_busy(), patience);
        !queue.is_busy()
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.shared.queue.lock().is_closed = true;
        self.shared.filled.notify_one();
    }
}

impl Queue {
    fn is_busy(&self) -> bool {
        self.is_writing || !self.lines.is_empty()
    }
}

impl Shared {
    fn keep_writing(&self) {
        while let Some(line) = self.next_line() {
            self.write(&line);
        }
    }

    fn next_line(&self) -> Option<String> {
        let mut queue = self.queue.lock();
        queue.is_writing = false;
        if queue.lines.is_empty() {
            self.emptied.notify_all();
        }
        self.filled.wait_while(&mut queue, |queue| queue.lines.is_empty() && !queue.is_closed);
        queue.is_writing = !queue.lines.is_empty();
        queue.lines.pop_front()
    }

    /// A drop always leaves a later line in the queue, so the report goes before that one.
    fn write(&self, line: &str) {
        let mut output = self.output.lock();
        let unreported = self.dropped.load(Ordering::Relaxed) - output.reported;
        if unreported > 0 && output.report(unreported).is_ok() {
            output.reported += unreported;
        }
        if output.write_line(line).is_err() {
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
    }
}

impl Output {
    fn report(&mut self, dropped: u64) -> io::Result<()> {
        let mut record = LogRecord::now(LogLevel::Warn, "weave_telemetry");
        record.message = "log records were dropped".into();
        record.fields.insert("event".into(), "log.dropped".into());
        record.fields.insert("dropped".into(), dropped.into());
        // It is shorter than the lowest limit.
        let (record, json) = line::fit(record, usize::MAX);
        self.write_line(&line::formatted(&record, json, self.format))
    }

    /// Holds the standard library's lock for the whole line, so that no audit record lands inside it.
    fn write_line(&mut self, line: &str) -> io::Result<()> {
        let stream: &mut dyn Write = match &mut self.stream {
            Stream::Stdout => &mut io::stdout().lock(),
            Stream::Stderr => &mut io::stderr().lock(),
            Stream::Given(stream) => stream,
        };
        for mut rest in [if self.is_mid_line { "\n" } else { "" }, line].map(str::as_bytes) {
            while !rest.is_empty() {
                match patiently(|| stream.write(rest))? {
                    0 => return Err(ErrorKind::WriteZero.into()),
                    written => rest = &rest[written..],
                }
                self.is_mid_line = !rest.is_empty();
            }
        }
        patiently(|| stream.flush())
    }
}

fn patiently<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match attempt() {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => thread::sleep(PAUSE),
            outcome => return outcome,
        }
    }
}
