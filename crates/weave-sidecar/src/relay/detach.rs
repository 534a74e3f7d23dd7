//! Work that must reach its end even if the run that began it is dropped.

use futures::future::BoxFuture;
use tokio_util::sync::CancellationToken;

struct Unfinished<'a, T: Send + 'static> {
    work: BoxFuture<'static, T>,
    then: Option<BoxFuture<'static, ()>>,
    halted: &'a CancellationToken,
}

/// Awaits `work` in place. If that wait is dropped, `work` and `then` go on in the background until `halted`.
pub(super) async fn detach_on_drop<T: Send + 'static>(
    work: BoxFuture<'static, T>,
    then: BoxFuture<'static, ()>,
    halted: &CancellationToken,
) -> T {
    let mut unfinished = Unfinished { work, then: Some(then), halted };
    let done = (&mut unfinished.work).await;
    unfinished.then = None;
    done
}

impl<T: Send + 'static> Drop for Unfinished<'_, T> {
    fn drop(&mut self) {
        if let (Some(then), Ok(runtime)) = (self.then.take(), tokio::runtime::Handle::try_current()) {
            let work = std::mem::replace(&mut self.work, Box::pin(std::future::pending()));
            runtime.spawn(self.halted.clone().run_until_cancelled_owned(async {
                work.await;
                then.await;
            }));
        }
    }
}
