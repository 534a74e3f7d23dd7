//! Carries TCP from a loopback port to an agent, and does to it what the link's fault says.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::watch,
    task::JoinSet,
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use super::Fault;

const READ_BYTES: usize = 64 << 10;

/// What a link and its relay share.
#[derive(Default)]
pub(super) struct Conditions {
    pub(super) fault: Option<Fault>,
    /// `None` while the callee is not running.
    pub(super) callee: Option<SocketAddr>,
    pub(super) connections: usize,
    /// Ends the connections that are open now.
    open: CancellationToken,
}

pub(super) type Shared = Arc<watch::Sender<Conditions>>;

#[derive(Clone, Copy, PartialEq)]
enum Sender {
    Caller,
    Callee,
}

impl Conditions {
    pub(super) fn cut(&mut self) {
        std::mem::take(&mut self.open).cancel();
    }

    /// Counts `length` bytes against a coming cut. If they bring it on, says how many of them still pass.
    fn spend(&mut self, length: usize) -> Option<usize> {
        let Some(Fault::CutAfter(left)) = self.fault else { return None };
        self.fault = left.checked_sub(length).map(Fault::CutAfter);
        self.fault.is_none().then_some(left)
    }
}

/// Dropping this future ends every connection. There are as many as the caller's pool opens.
pub(super) async fn run(listener: TcpListener, conditions: Shared) {
    let mut connections = JoinSet::new();
    while let Ok((caller, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        let mut route = None;
        conditions.send_modify(|now| {
            let callee = now.callee.filter(|_| !now.fault.is_some_and(Fault::diverts));
            route = callee.map(|callee| (callee, now.open.clone()));
            now.connections += usize::from(route.is_some());
        });
        if let Some((callee, open)) = route {
            let conditions = conditions.clone();
            connections.spawn(async move {
                tokio::select! {
                    // First, so that no byte passes after a cut.
                    biased;
                    () = open.cancelled() => {}
                    _ = join(caller, callee, &conditions) => {}
                }
            });
        }
    }
}

async fn join(mut caller: TcpStream, callee: SocketAddr, conditions: &Shared) -> io::Result<((), ())> {
    let mut callee = TcpStream::connect(callee).await?;
    caller.set_nodelay(true)?;
    callee.set_nodelay(true)?;
    let ((from_caller, to_caller), (from_callee, to_callee)) = (caller.split(), callee.split());
    tokio::try_join!(
        carry(Sender::Caller, from_caller, to_callee, conditions),
        carry(Sender::Callee, from_callee, to_caller, conditions),
    )
}

async fn carry(
    sender: Sender,
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    conditions: &Shared,
) -> io::Result<()> {
    let mut buffer = vec![0; READ_BYTES];
    let mut changes = conditions.subscribe();
    loop {
        let length = from.read(&mut buffer).await?;
        let fault = hold(&mut changes).await;
        let Some(last) = buffer[..length].last_mut() else { return to.shutdown().await };
        let mut cut_at = None;
        match fault {
            // The end of a read is the end of a record as a rule, and so part of its authentication tag.
            Some(Fault::Corrupt) if sender == Sender::Callee => *last ^= 1,
            Some(Fault::CutAfter(_)) if sender == Sender::Callee => {
                conditions.send_modify(|now| cut_at = now.spend(length));
            }
            _ => {}
        }
        to.write_all(&buffer[..cut_at.unwrap_or(length)]).await?;
        if cut_at.is_some() {
            conditions.send_modify(Conditions::cut);
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
    }
}

/// Waits out a stall or a delay, and gives the fault that holds then.
async fn hold(changes: &mut watch::Receiver<Conditions>) -> Option<Fault> {
    loop {
        let fault = changes.borrow().fault;
        let delay = match fault {
            Some(Fault::Stall) => Duration::MAX,
            Some(Fault::Delay(delay)) => delay,
            _ => return fault,
        };
        if !matches!(timeout(delay, changes.wait_for(|now| now.fault != fault)).await, Ok(Ok(_))) {
            return fault;
        }
    }
}
