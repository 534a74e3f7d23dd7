//! A message in a body: a flag for compression, a length, then protobuf.
//!
//! tonic's stream reader would not do: it reports a cut connection, a bad message and a peer's own error
//! alike, and resuming a call depends on the difference.

use bytes::{Buf, BufMut, Bytes, BytesMut};

use crate::Error;

pub(super) const PREFIX_BYTES: usize = 5;

pub(crate) fn write(message: &impl prost::Message) -> Result<Bytes, Error> {
    let length = message.encoded_len();
    let mut frame = BytesMut::with_capacity(PREFIX_BYTES + length);
    frame.put_u8(0);
    frame.put_u32(length.try_into().map_err(Error::internal)?);
    message.encode(&mut frame).map_err(Error::internal)?;
    Ok(frame.freeze())
}

pub(crate) fn is_compressed(body: &[u8]) -> bool {
    body.first() == Some(&1)
}

/// The message of a body that holds exactly one.
pub(crate) fn only(mut body: Bytes) -> Option<Bytes> {
    let (flag, length) = prefix(&body)?;
    body.advance(PREFIX_BYTES);
    (flag == 0 && length == body.len()).then_some(body)
}

/// Takes the first message off the start of an answer, once all of it is there.
pub(crate) fn take(received: &mut BytesMut, limit: usize) -> Result<Option<Bytes>, Error> {
    match prefix(received) {
        Some((1.., _)) => Err(Error::invalid_response("the answer is compressed, or is not gRPC")),
        Some((_, length)) if length > limit => {
            Err(Error::invalid_response(format!("the answer is over the limit of {limit} bytes")))
        }
        Some((_, length)) if length <= received.len() - PREFIX_BYTES => {
            received.advance(PREFIX_BYTES);
            Ok(Some(received.split_to(length).freeze()))
        }
        _ => Ok(None),
    }
}

fn prefix(bytes: &[u8]) -> Option<(u8, usize)> {
    let [flag, length @ ..] = *bytes.first_chunk::<PREFIX_BYTES>()?;
    Some((flag, u32::from_be_bytes(length) as usize))
}
