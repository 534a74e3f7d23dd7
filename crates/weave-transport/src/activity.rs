//! Tells when a served connection has had no open request for a while.

use std::{error::Error, sync::Arc, time::Duration};

use bytes::Bytes;
use http_body::Body;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

/// The requests of one connection. Clones share the count.
#[derive(Clone)]
pub(crate) struct Activity(Arc<Mutex<Requests>>);

struct Requests {
    open: usize,
    last_ended: Instant,
}

/// Keeps a connection from counting as idle.
pub(crate) struct OpenRequest(Activity);

impl Activity {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Mutex::new(Requests { open: 0, last_ended: Instant::now() })))
    }

    pub(crate) fn open(&self) -> OpenRequest {
        self.0.lock().open += 1;
        OpenRequest(self.clone())
    }

    pub(crate) async fn idle_for(&self, limit: Duration) {
        loop {
            let idle = match *self.0.lock() {
                Requests { open: 0, last_ended } => last_ended.elapsed(),
                _ => Duration::ZERO,
            };
            if idle >= limit {
                return;
            }
            sleep(limit - idle).await;
        }
    }
}

impl OpenRequest {
    pub(crate) fn until_end_of<B>(
        self,
        body: B,
    ) -> impl Body<Data = Bytes, Error = Box<dyn Error + Send + Sync>>
    where
        B: Body<Data = Bytes>,
        B::Error: Into<Box<dyn Error + Send + Sync>>,
    {
        // The closure lives exactly as long as the body, so it can carry this without a box.
        body.map_err(move |error| {
            let _open = &self;
            error.into()
        })
    }
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        let mut requests = self.0.0.lock();
        *requests = Requests { open: requests.open - 1, last_ended: Instant::now() };
    }
}
