//! The signals that ask a command to stop.

use std::io;

use tokio::signal::unix::{SignalKind, signal};

use crate::failure::{Failure, Kind};

/// Catches SIGINT and SIGTERM from now on. The future ends at the first.
pub(crate) fn stop_signal() -> Result<impl Future<Output = ()>, Failure> {
    catch().map_err(|error| Failure::of(Kind::Internal, &error))
}

pub(crate) fn catch() -> io::Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
