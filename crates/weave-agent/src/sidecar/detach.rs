//! Work that must reach its end even if the run that began it is dropped.

use futures::future::BoxFuture;
use tokio_util::sync::CancellationToken;

/// Awaits `work` in place. If that wait is dropped, the work goes on in the background until `halted`.
pub(super) async fn detach_on_drop<T: Send + 'static>(
    work: BoxFuture<'static, T>,
    halted: &CancellationToken,
) -> T {
    struct Unfinished<'a, T: Send + 'static>(BoxFuture<'static, T>, Option<&'a CancellationToken>);

    impl<T: Send + 'static> Drop for Unfinished<'_, T> {
        fn drop(&mut self) {
            if let (Some(halted), Ok(runtime)) = (self.1, tokio::runtime::Handle::try_current()) {
                let work = std::mem::replace(&mut self.0, Box::pin(std::future::pending()));
                runtime.spawn(halted.clone().run_until_cancelled_owned(work));
            }
        }
    }

    let mut unfinished = Unfinished(work, Some(halted));
    let done = (&mut unfinished.0).await;
    unfinished.1 = None;
    done
}
