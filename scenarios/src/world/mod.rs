//! Where a run takes place: the simulation, or real processes and sockets. A world records a
//! history and judges nothing.

#[cfg(feature = "cli")]
pub(crate) mod live;
mod script;
pub(crate) mod sim;

use crate::model::history::Recorder;

/// Asked often while a run goes on. When it returns true the world ends the run, and the history
/// already says why.
pub(crate) type StopCheck = Box<dyn FnMut(&Recorder) -> bool + Send>;
