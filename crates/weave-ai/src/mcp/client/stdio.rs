//! A server that is a program, with a message on each line of its standard input and output.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStderr, ChildStdin, ChildStdout},
    sync::{mpsc, oneshot},
    time::{sleep, timeout},
};

use super::{
    inbox::{Answer, Failure, Inbox, Incoming, Request, cancellation, no_answer},
    program::{ProcessGroup, Program},
};
use crate::{
    AiError,
    mask::Mask,
    mcp::{MAX_MESSAGE_BYTES, message::Progress},
};

const MAX_LOG_LINE_BYTES: usize = 16 << 10;
const MAX_QUEUED_MESSAGES: usize = 64;
/// A program has this long to end by itself once its input is closed.
const PARTING_TIME: Duration = Duration::from_secs(2);

/// Dropping it ends the process.
pub(super) struct Process {
    pipes: Arc<Pipes>,
    _in_use: oneshot::Sender<()>,
}

pub(super) struct Pipes {
    inbox: Arc<Inbox>,
    mask: Mask,
    /// One task writes them, so that a call that is dropped leaves no half of a line.
    outgoing: mpsc::Sender<Vec<u8>>,
    /// `None` once the process has ended.
    waiting: Mutex<Option<HashMap<u64, Waiter>>>,
}

struct Waiter {
    answer: oneshot::Sender<Answer>,
    progress: Option<mpsc::Sender<Progress>>,
}

/// Cancels a request that is dropped before its answer.
struct OpenRequest<'a> {
    pipes: &'a Pipes,
    id: u64,
    is_cancelable: bool,
}

impl Process {
    pub(super) fn start(program: &Program, inbox: Arc<Inbox>) -> Result<Self, AiError> {
        let (child, group, mask) = program.spawn(&inbox.server)?;
        let ((outgoing, queue), (in_use, dropped)) = (mpsc::channel(MAX_QUEUED_MESSAGES), oneshot::channel());
        let pipes = Arc::new(Pipes { inbox, mask, outgoing, waiting: Mutex::new(Some(HashMap::new())) });
        tokio::spawn(pipes.clone().attend(child, group, queue, dropped));
        Ok(Self { pipes, _in_use: in_use })
    }

    pub(super) fn pipes(&self) -> &Arc<Pipes> {
        &self.pipes
    }
}

impl Pipes {
    pub(super) async fn request(&self, request: Request<'_>) -> Answer {
        let (answer, answered) = oneshot::channel();
        let waiter = Waiter { answer, progress: request.progress.cloned() };
        let gone = || no_answer(&self.inbox.server).with_detail("its process has ended");
        let place = self.outgoing.reserve().await.map_err(|_| Failure::Lost(gone()))?;
        self.waiting.lock().as_mut().ok_or_else(|| Failure::Lost(gone()))?.insert(request.id, waiter);
        let _open = OpenRequest { pipes: self, id: request.id, is_cancelable: request.is_cancelable };
        place.send(request.json);
        answered.await.map_err(|_| gone())?
    }

    pub(super) async fn notify(&self, json: Vec<u8>) {
        self.outgoing.send(json).await.ok();
    }

    async fn attend(
        self: Arc<Self>,
        mut child: Child,
        group: ProcessGroup,
        queue: mpsc::Receiver<Vec<u8>>,
        dropped: oneshot::Receiver<()>,
    ) {
        let mut error = no_answer(&self.inbox.server).with_detail("its process has ended");
        let logging = child.stderr.take().map(|errors| tokio::spawn(self.clone().log(errors)));
        if let (Some(input), Some(output)) = (child.stdin.take(), child.stdout.take()) {
            // Its last answers may still be unread, and a child of its own may hold the pipe open.
            let ending = async {
                tokio::select! { () = write(input, queue) => {}, _ = child.wait() => {} }
                self.inbox.close();
                sleep(PARTING_TIME).await;
            };
            tokio::select! {
                read = self.read(output) => error = read.err().unwrap_or(error),
                () = ending => {}
                _ = dropped => {}
            }
        }
        self.inbox.close();
        for (_, waiter) in self.waiting.lock().take().into_iter().flatten() {
            waiter.answer.send(Err(error.clone().into())).ok();
        }
        timeout(PARTING_TIME, child.wait()).await.ok();
        drop(group);
        child.kill().await.ok();
        if let Some(mut logging) = logging
            && timeout(PARTING_TIME, &mut logging).await.is_err()
        {
            logging.abort();
        }
    }

    async fn read(&self, output: ChildStdout) -> Result<(), AiError> {
        let mut output = BufReader::new(output);
        while let Some(line) = next_line(&mut output, MAX_MESSAGE_BYTES + 1).await {
            if line.len() > MAX_MESSAGE_BYTES {
                return Err(self.inbox.too_large());
            }
            match self.inbox.read(&line, &self.mask) {
                Some(Incoming::Answer(id, answer)) => self.deliver(id, answer),
                Some(Incoming::Progress(id, progress)) => {
                    let waiting = self.waiting.lock();
                    let listener = waiting.as_ref().and_then(|all| all.get(&id)?.progress.as_ref());
                    listener.and_then(|listener| listener.try_send(progress).ok());
                }
                // A program that asks and does not read must not stop us from reading.
                Some(Incoming::Reply(json)) => drop(self.outgoing.try_send(json)),
                Some(Incoming::Nothing) => {}
                None => self.note(&line),
            }
        }
        Ok(())
    }

    /// An error with no ID would leave its request waiting. If only one is open, it is that one's.
    fn deliver(&self, id: Option<u64>, answer: Answer) {
        let mut waiting = self.waiting.lock();
        let Some(all) = waiting.as_mut() else { return };
        let only = || all.keys().next().copied().filter(|_| all.len() == 1 && answer.is_err());
        if let Some(waiter) = id.or_else(only).and_then(|id| all.remove(&id)) {
            waiter.answer.send(answer).ok();
        }
    }

    async fn log(self: Arc<Self>, errors: ChildStderr) {
        let mut errors = BufReader::new(errors);
        while let Some(line) = next_line(&mut errors, MAX_LOG_LINE_BYTES).await {
            self.note(&line);
        }
    }

    fn note(&self, line: &[u8]) {
        let text = || {
            let text = self.mask.text(String::from_utf8_lossy(line).trim_end());
            text.chars().take(MAX_LOG_LINE_BYTES).collect::<String>()
        };
        tracing::debug!(server = self.inbox.server, text = text(), "an MCP server wrote");
    }
}

impl Drop for OpenRequest<'_> {
    fn drop(&mut self) {
        let waiter = self.pipes.waiting.lock().as_mut().and_then(|all| all.remove(&self.id));
        if waiter.is_some() && self.is_cancelable {
            self.pipes.outgoing.try_send(cancellation(self.id)).ok();
        }
    }
}

async fn write(mut input: ChildStdin, mut queue: mpsc::Receiver<Vec<u8>>) {
    while let Some(mut line) = queue.recv().await {
        line.push(b'\n');
        if input.write_all(&line).await.is_err() {
            return;
        }
    }
}

/// A line, or as much of it as `limit` allows.
async fn next_line(reader: &mut BufReader<impl AsyncRead + Unpin>, limit: usize) -> Option<Vec<u8>> {
    let mut line = Vec::new();
    let size = reader.take(limit as u64).read_until(b'\n', &mut line).await.ok()?;
    (size > 0).then_some(line)
}
