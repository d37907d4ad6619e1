//! The time, which the caller passes in.

use std::time::Duration;

use jiff::Timestamp;

/// One moment on two clocks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    /// For what is stored or shown. It can jump.
    pub wall: Timestamp,
    /// For deadlines: the time since any fixed moment, on a clock that never jumps.
    pub steady: Duration,
}

impl Now {
    /// How long ago `moment` was, or zero if the clock has been set back past it.
    pub(crate) fn since(self, moment: Timestamp) -> Duration {
        self.wall.duration_since(moment).try_into().unwrap_or_default()
    }
}
