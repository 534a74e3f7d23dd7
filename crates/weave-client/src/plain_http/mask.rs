//! Servers quote a request's headers in their errors, and our callers and logs must not see the credential.

use bytes::{Bytes, BytesMut};
use http_body_util::{BodyExt, StreamBody};
use weave_a2a::Body;

/// Anything shorter would match ordinary JSON.
const MIN_SECRET_BYTES: usize = 8;

/// The body with stars in place of each copy of `secret`, wherever its chunks are cut.
pub fn masked(mut body: Body, secret: Bytes) -> Body {
    if secret.len() < MIN_SECRET_BYTES {
        return body;
    }
    let frames = async_stream::stream! {
        let mut held = BytesMut::new();
        while let Some(frame) = body.frame().await {
            let frame = match frame {
                Ok(frame) => frame,
                Err(error) => {
                    yield Err(error);
                    return;
                }
            };
            held.extend_from_slice(&frame.into_data().unwrap_or_default());
            for start in 0..held.len() {
                if held[start..].starts_with(&secret) {
                    held[start..start + secret.len()].fill(b'*');
                }
            }
            let begun = (1..secret.len()).rev().find(|length| held.ends_with(&secret[..*length])).unwrap_or(0);
            yield Ok(http_body::Frame::data(held.split_to(held.len() - begun).freeze()));
        }
        yield Ok(http_body::Frame::data(held.freeze()));
    };
    Body::new(StreamBody::new(frames))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_secret_is_hidden_under_any_chunking_and_the_rest_is_kept() {
        let text = b"bad Bearer s3cr3t-token, s3cr3t-tokens3cr3t";
        for size in 1..=text.len() {
            let chunks = text
                .chunks(size)
                .map(|chunk| std::io::Result::Ok(http_body::Frame::data(Bytes::from_static(chunk))));
            let body =
                masked(Body::new(StreamBody::new(futures::stream::iter(chunks))), "s3cr3t-token".into());
            assert_eq!(
                body.collect().await.unwrap().to_bytes(),
                "bad Bearer ************, ************s3cr3t"
            );
        }
    }
}
