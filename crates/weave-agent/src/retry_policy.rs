use std::time::Duration;

/// How often and how soon a [step](crate::Context::step_with_retry) is tried again.
///
/// By default it makes 20 attempts in about two hours: the first pause is a second, and each is twice the one before,
/// up to ten minutes.
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct RetryPolicy {
    max_attempts: u32,
    first_pause: Duration,
    longest_pause: Duration,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self {
            max_attempts: 20,
            first_pause: Duration::from_secs(1),
            longest_pause: Duration::from_secs(600),
        }
    }
}

impl RetryPolicy {
    /// How many attempts in all, the first included.
    pub fn max_attempts(self, max_attempts: u32) -> Self {
        Self { max_attempts, ..self }
    }

    /// The pause after the first attempt.
    pub fn first_pause(self, first_pause: Duration) -> Self {
        Self { first_pause, ..self }
    }

    /// Where the pauses stop growing.
    pub fn longest_pause(self, longest_pause: Duration) -> Self {
        Self { longest_pause, ..self }
    }

    /// The pause after that many failed attempts, or `None` if that was the last.
    pub(crate) fn pause_after(&self, failed: u32) -> Option<Duration> {
        let pause = self.first_pause.saturating_mul(2_u32.saturating_pow(failed.saturating_sub(1)));
        let pause = pause.min(self.longest_pause.max(self.first_pause));
        // Up to a fifth is added, so that tasks which failed together do not come back together.
        let spread = (pause / 5).mul_f32(fastrand::f32());
        (failed < self.max_attempts).then(|| pause.saturating_add(spread))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_longest_and_end_with_the_last_attempt() {
        let policy = RetryPolicy::default();
        for (failed, seconds) in [(1, 1.0), (2, 2.0), (10, 512.0), (11, 600.0), (19, 600.0)] {
            let pause = policy.pause_after(failed).unwrap().as_secs_f64();
            assert!((seconds..=seconds * 1.21).contains(&pause), "{failed}: {pause}");
        }
        assert_eq!(policy.pause_after(20), None);
        assert!(policy.max_attempts(u32::MAX).longest_pause(Duration::MAX).pause_after(5000).is_some());
    }
}
