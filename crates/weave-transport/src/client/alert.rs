//! Catches the peer's TLS alert before the HTTP layer flattens it into an I/O error.
//!
//! In TLS 1.3 the client's handshake succeeds before the server has judged its certificate, so a
//! refusal arrives as the answer to the first read.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::{Arc, OnceLock},
    task::{Context, Poll},
};

use rustls::AlertDescription;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::client::TlsStream;

use crate::socket::Stream;

pub(super) type Refusal = Arc<OnceLock<AlertDescription>>;

pub(super) fn alert_in(error: &io::Error) -> Option<AlertDescription> {
    match error.get_ref()?.downcast_ref()? {
        rustls::Error::AlertReceived(alert) => Some(*alert),
        _ => None,
    }
}

pub(super) struct AlertWatch {
    stream: TlsStream<Stream>,
    refusal: Refusal,
    /// Once the peer has sent data, an alert is no refusal and proves nothing about a request.
    accepted: bool,
}

impl AlertWatch {
    pub(super) fn new(stream: TlsStream<Stream>, refusal: Refusal) -> Self {
        Self { stream, refusal, accepted: false }
    }

    /// A peer that closes straight after its alert breaks our write while the alert is still unread.
    fn after_write<T>(&mut self, cx: &mut Context<'_>, outcome: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        if !self.accepted && matches!(outcome, Poll::Ready(Err(_))) {
            let _ = Pin::new(self).poll_read(cx, &mut ReadBuf::new(&mut [0]));
        }
        outcome
    }
}

impl AsyncRead for AlertWatch {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let outcome = Pin::new(&mut self.stream).poll_read(cx, buffer);
        match &outcome {
            Poll::Ready(Ok(())) => self.accepted = true,
            Poll::Ready(Err(error)) if !self.accepted => {
                if let Some(alert) = alert_in(error) {
                    self.refusal.get_or_init(|| alert);
                }
            }
            _ => {}
        }
        outcome
    }
}

impl AsyncWrite for AlertWatch {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.stream).poll_write(cx, data);
        self.after_write(cx, outcome)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.stream).poll_write_vectored(cx, data);
        self.after_write(cx, outcome)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let outcome = Pin::new(&mut self.stream).poll_flush(cx);
        self.after_write(cx, outcome)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
