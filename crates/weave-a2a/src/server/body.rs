use std::time::Duration;

use bytes::Bytes;
use http_body::Body;
use http_body_util::{BodyExt, LengthLimitError, Limited};

use crate::{BoxError, Error, ErrorKind};

const DISCARD_TIME: Duration = Duration::from_secs(2);

/// Reads a whole request body within a size and a time.
pub(super) async fn read<B>(mut body: B, max_bytes: usize, timeout: Duration) -> Result<Bytes, Error>
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
{
    if body.size_hint().lower() <= max_bytes as u64 {
        match tokio::time::timeout(timeout, Limited::new(&mut body, max_bytes).collect()).await {
            Ok(Ok(whole)) => return Ok(whole.to_bytes()),
            Ok(Err(error)) if error.is::<LengthLimitError>() => {}
            Ok(Err(error)) => {
                return Err(Error::new(ErrorKind::InvalidRequest, "the body broke off").with_source(error));
            }
            Err(_) => {
                return Err(Error::new(
                    ErrorKind::TooSlow,
                    format!("the body did not arrive within {timeout:?}"),
                ));
            }
        }
    }
    // Many clients read nothing until they have written everything. Closing now would show them a
    // reset in place of the refusal.
    tokio::spawn(tokio::time::timeout(DISCARD_TIME, async move {
        while body.frame().await.is_some_and(|frame| frame.is_ok()) {}
    }));
    Err(Error::new(ErrorKind::TooLarge, format!("the body is over the limit of {max_bytes} bytes")))
}
