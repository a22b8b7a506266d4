//! When to resume a response stream that broke before its reply, as a state machine without I/O.

#[cfg(test)]
mod tests;

use std::time::Duration;

use super::event_stream::Position;
use crate::{
    failure::{Cause, Delivery, Failure},
    policy::Era,
    timing::doubled,
};

/// After this many resumes in a row without a new event, the reply is lost.
const MAX_STALLS: u32 = 3;
/// The wait before a resume. It doubles with each one that brings no new event.
const FIRST_DELAY: Duration = Duration::from_millis(250);

/// Decides for one request whether its response stream is resumed, and when.
///
/// Report each failure with the stream's position. `Ok` is the time to wait before a GET from that
/// position. `Err` is the request's failure, and is final.
#[derive(Debug, Clone)]
pub(super) struct Resumer {
    era: Era,
    /// The event id at the previous failure.
    last_id: Option<Vec<u8>>,
    stalls: u32,
}

impl Resumer {
    pub fn new(era: Era) -> Self {
        Self { era, last_id: None, stalls: 0 }
    }

    /// The stream was open, and ended without the reply.
    pub fn read_failed(
        &mut self,
        failure: Failure,
        position: &Position,
    ) -> Result<Duration, Failure> {
        // An event over the size limit, for example, would only come again.
        if failure.cause != Cause::Interrupted {
            return Err(failure);
        }
        self.resume(&failure, position)
    }

    /// The GET that should have resumed the stream failed.
    pub fn reopen_failed(
        &mut self,
        failure: &Failure,
        position: &Position,
    ) -> Result<Duration, Failure> {
        // A 409 means that the server has not yet noticed the end of the old stream.
        if failure.delivery == Delivery::Refused && !matches!(failure.status, Some(409 | 429)) {
            return Err(lost_reply(failure));
        }
        self.resume(failure, position)
    }

    fn resume(&mut self, failure: &Failure, position: &Position) -> Result<Duration, Failure> {
        self.stalls = if position.last_id == self.last_id { self.stalls + 1 } else { 0 };
        self.last_id.clone_from(&position.last_id);
        let resumable = self.era != Era::Stateless && position.last_id.is_some();
        if !resumable || self.stalls >= MAX_STALLS {
            return Err(lost_reply(failure));
        }
        let backoff = doubled(FIRST_DELAY, self.stalls, Duration::MAX);
        Ok(backoff.max(position.retry.unwrap_or_default()))
    }
}

/// Whatever stopped the resuming, the request itself was accepted and may have run.
fn lost_reply(failure: &Failure) -> Failure {
    let cause = if failure.ends_connection() { failure.cause } else { Cause::Interrupted };
    let message = format!("the reply was lost: {failure}");
    Failure { retry_after: failure.retry_after, ..Failure::new(cause, message) }
}
