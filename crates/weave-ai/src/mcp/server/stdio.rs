//! Other agents' capabilities, for one MCP client on standard input and output.

use std::{io, sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    sync::mpsc,
    time::timeout,
};
use weave_agent::{Outbound, Requester, Search};
use weave_tasks::MemoryRecords;

use super::{
    CANCELED, Endpoint, Outbox, Reply,
    request::{Incoming, Session},
};
use crate::{
    AiError, AiErrorKind,
    mcp::{MAX_MESSAGE_BYTES, fleet::Fleet},
};

const MAX_OPEN_CALLS: usize = 64;
const MAX_QUEUED_MESSAGES: usize = 64;
/// For the calls that are open when the input ends, and then for their cancels.
const CLOSING_TIME: Duration = Duration::from_secs(2);

/// Offers the capabilities that an identity may call to an MCP client. Each call passes policy at both ends.
#[derive(Debug)]
#[must_use]
pub struct McpGateway {
    outbound: Outbound,
    search: Search,
    call_timeout: Duration,
}

impl McpGateway {
    /// The client acts as `outbound`'s identity.
    pub fn new(outbound: Outbound) -> Self {
        Self { outbound, search: Search::default(), call_timeout: Duration::from_secs(60) }
    }

    /// Offers only what fits `search`.
    pub fn search(self, search: Search) -> Self {
        Self { search, ..self }
    }

    /// How long one call may take; a minute by default.
    pub fn call_timeout(self, call_timeout: Duration) -> Self {
        Self { call_timeout, ..self }
    }

    /// Serves one client, a message a line, until it closes `input`.
    pub async fn serve(
        self,
        input: impl AsyncRead + Send + Unpin + 'static,
        output: impl AsyncWrite + Send + Unpin + 'static,
    ) -> Result<(), AiError> {
        let endpoint = Endpoint::new(Fleet::for_one_client(self.search, self.call_timeout), MAX_OPEN_CALLS);
        let requester = Requester::new(self.outbound, Arc::new(MemoryRecords::default()));
        let (outbox, queued) = mpsc::channel(MAX_QUEUED_MESSAGES);
        let served = tokio::try_join!(read(&endpoint, requester, input, outbox), write(queued, output));
        endpoint.local_tasks.clear();
        timeout(CLOSING_TIME, endpoint.fleet.peers.cancels_sent()).await.ok();
        let broken = AiError::new(AiErrorKind::Failed, "the MCP session broke off");
        served.map(drop).map_err(|error| broken.with_detail(error))
    }
}

async fn read(
    endpoint: &Arc<Endpoint>,
    requester: Requester,
    input: impl AsyncRead + Unpin,
    outbox: Outbox,
) -> io::Result<()> {
    let (mut input, mut line, mut session) = (BufReader::new(input), Vec::new(), Session::default());
    let (mut open, mut skips_rest) = (FuturesUnordered::new(), false);
    loop {
        // A read that an answer cuts short leaves its bytes in `line`.
        let mut bounded = (&mut input).take((MAX_MESSAGE_BYTES + 1).saturating_sub(line.len()) as u64);
        tokio::select! {
            biased;
            Some(reply) = open.next() => {
                send(&outbox, reply).await;
                continue;
            }
            read = bounded.read_until(b'\n', &mut line) => read?,
        };
        let message = std::mem::take(&mut line);
        if message.is_empty() {
            break;
        }
        let is_cut = message.len() > MAX_MESSAGE_BYTES && !message.ends_with(b"\n");
        if std::mem::replace(&mut skips_rest, is_cut) || !is_cut && message.trim_ascii().is_empty() {
            continue;
        }
        if is_cut {
            send(&outbox, Reply::too_large()).await;
            continue;
        }
        match Incoming::parse(&message, &session).map(|it| endpoint.take_note(&requester, &session, it)) {
            Ok(None) => {}
            Ok(Some(request)) => match request.check_version(None) {
                Ok(()) => {
                    if request.is_handshake() {
                        session.can_elicit = request.client.can_elicit;
                    }
                    let outbox = Some(outbox.clone());
                    open.push(endpoint.answer(requester.clone(), None, Some(&session), request, outbox));
                }
                Err(error) => send(&outbox, Reply::refusal(Some(&request.id), &error)).await,
            },
            Err(refusal) => send(&outbox, refusal).await,
        }
    }
    timeout(CLOSING_TIME, open.for_each(|reply| send(&outbox, reply))).await.ok();
    Ok(())
}

/// A canceled request gets no response.
async fn send(outbox: &Outbox, reply: Reply) {
    if reply.error_code != Some(CANCELED) {
        outbox.send(reply.json).await.ok();
    }
}

async fn write(mut queued: mpsc::Receiver<Vec<u8>>, mut output: impl AsyncWrite + Unpin) -> io::Result<()> {
    while let Some(mut line) = queued.recv().await {
        line.push(b'\n');
        output.write_all(&line).await?;
        output.flush().await?;
    }
    Ok(())
}
