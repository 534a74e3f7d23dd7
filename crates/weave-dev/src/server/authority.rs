//! Lets in clients built on gRPC's C core, such as Python's.
//!
//! Over a Unix socket they send the percent-encoded path as `:authority`, and the `h2` crate resets such a request
//! before any service sees it. So the header is replaced on the way in. Every other frame passes untouched.

use std::io;

use loona_hpack::{Decoder, Encoder};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream},
    net::UnixStream,
};

// RFC 9113. The two sizes are the protocol's defaults, which the server does not raise.
const PREFACE_BYTES: u64 = 24;
const MAX_FRAME_BYTES: usize = 16_384;
const HEADER_TABLE_BYTES: usize = 4096;
const HEADERS: u8 = 0x1;
const CONTINUATION: u8 = 0x9;
const END_STREAM: u8 = 0x1;
const END_HEADERS: u8 = 0x4;
const PADDED: u8 = 0x8;
const PRIORITY: u8 = 0x20;
const PRIORITY_BYTES: usize = 5;

/// The same connection, with `localhost` as the authority of every request.
pub(super) fn normalize(mut client: UnixStream) -> DuplexStream {
    let (relay, server) = tokio::io::duplex(MAX_FRAME_BYTES);
    tokio::spawn(async move {
        let ((from_client, mut to_client), (mut from_server, to_server)) =
            (client.split(), tokio::io::split(relay));
        let outcome = tokio::select! {
            outcome = relay_requests(from_client, to_server) => outcome,
            outcome = tokio::io::copy(&mut from_server, &mut to_client) => outcome.map(drop),
        };
        tracing::debug!(?outcome, "a Workload API connection ended");
    });
    server
}

async fn relay_requests(
    mut client: impl AsyncRead + Unpin,
    mut server: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    tokio::io::copy(&mut (&mut client).take(PREFACE_BYTES), &mut server).await?;
    let (mut decoder, mut encoder) = (Decoder::new(), Encoder::new());
    decoder.set_max_allowed_table_size(HEADER_TABLE_BYTES);
    loop {
        let mut frame = Frame::read(&mut client).await?;
        if frame.kind == HEADERS {
            let block = frame.read_header_block(&mut client).await?;
            frame.payload = replace_authority(&block, &mut decoder, &mut encoder)?;
            frame.flags = frame.flags & END_STREAM | END_HEADERS;
        }
        frame.write(&mut server).await?;
    }
}

fn replace_authority(
    block: &[u8],
    decoder: &mut Decoder<'_>,
    encoder: &mut Encoder<'_>,
) -> io::Result<Vec<u8>> {
    let (mut fields, mut size) = (Vec::new(), 0);
    decoder
        .decode_with_cb(block, |name, value| {
            size += name.len() + value.len();
            if size <= MAX_FRAME_BYTES {
                let value = if *name == *b":authority" { b"localhost".to_vec() } else { value.into_owned() };
                fields.push((name.into_owned(), value));
            }
        })
        .map_err(|_| malformed())?;
    if size > MAX_FRAME_BYTES {
        return Err(malformed());
    }
    Ok(encoder.encode(fields.iter().map(|(name, value)| (&name[..], &value[..]))))
}

struct Frame {
    kind: u8,
    flags: u8,
    stream: u32,
    payload: Vec<u8>,
}

impl Frame {
    async fn read(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        let mut head = [0; 9];
        from.read_exact(&mut head).await?;
        let [high, middle, low, kind, flags, stream @ ..] = head;
        let length = u32::from_be_bytes([0, high, middle, low]) as usize;
        if length > MAX_FRAME_BYTES {
            return Err(malformed());
        }
        let mut payload = vec![0; length];
        from.read_exact(&mut payload).await?;
        Ok(Self { kind, flags, stream: u32::from_be_bytes(stream), payload })
    }

    /// The fields of this HEADERS frame and of those that continue it.
    async fn read_header_block(&self, from: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
        let (mut start, mut end) = (0, self.payload.len());
        if self.flags & PADDED != 0 {
            start += 1;
            end = self
                .payload
                .first()
                .and_then(|&padding| end.checked_sub(padding.into()))
                .ok_or_else(malformed)?;
        }
        if self.flags & PRIORITY != 0 {
            start += PRIORITY_BYTES;
        }
        let mut block = self.payload.get(start..end).ok_or_else(malformed)?.to_vec();
        let mut flags = self.flags;
        while flags & END_HEADERS == 0 {
            let next = Self::read(from).await?;
            block.extend(next.payload);
            if next.kind != CONTINUATION || next.stream != self.stream || block.len() > MAX_FRAME_BYTES {
                return Err(malformed());
            }
            flags = next.flags;
        }
        Ok(block)
    }

    async fn write(&self, to: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let [_, length @ ..] = u32::try_from(self.payload.len()).map_err(|_| malformed())?.to_be_bytes();
        to.write_all(
            &[&length[..], &[self.kind, self.flags], &self.stream.to_be_bytes(), &self.payload].concat(),
        )
        .await
    }
}

fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "malformed or oversized HTTP/2 frame")
}
