//! One subscriber's wake-ups.

use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_stream::Stream;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wake {
    /// The first wake-up, sent at once.
    Startup,
    Change,
    /// The longest interval has passed without a change.
    Interval,
}

/// A burst of changes is one wake-up, so a slow listener costs no memory and delays no one.
pub struct Listener {
    changes: watch::Receiver<()>,
    min_interval: Duration,
    max_interval: Duration,
    woken_at: Option<Instant>,
}

impl Listener {
    /// After a wake-up, changes are held for `min_interval`, and never dropped. After
    /// `max_interval` without one, there is one anyway. Zero disables either.
    pub fn new(
        changes: watch::Receiver<()>,
        min_interval: Duration,
        max_interval: Duration,
    ) -> Self {
        Self { changes, min_interval, max_interval, woken_at: None }
    }

    /// `None` once the source is gone. Cancelling it loses nothing.
    pub async fn next(&mut self) -> Option<Wake> {
        let wake = match self.woken_at {
            None => Wake::Startup,
            Some(woken_at) => self.wait(woken_at).await?,
        };
        self.changes.mark_unchanged();
        self.woken_at = Some(Instant::now());
        Some(wake)
    }

    pub fn into_stream(self) -> impl Stream<Item = Wake> + Send {
        futures_util::stream::unfold(self, |mut listener| async {
            Some((listener.next().await?, listener))
        })
    }

    async fn wait(&mut self, woken_at: Instant) -> Option<Wake> {
        let (min_interval, max_interval) = (self.min_interval, self.max_interval);
        let interval = sleep(max_interval.saturating_sub(woken_at.elapsed()));
        let change = async {
            if !min_interval.is_zero() {
                sleep_until(woken_at + min_interval).await;
            }
            self.changes.changed().await
        };
        tokio::select! {
            biased;
            changed = change => changed.ok().map(|()| Wake::Change),
            () = interval, if !max_interval.is_zero() => match self.changes.has_changed().ok()? {
                true => Some(Wake::Change),
                false => Some(Wake::Interval),
            },
        }
    }
}
