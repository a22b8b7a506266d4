//! From scenario files to a report: [`plan`] lists the runs, [`runner`] makes and judges one, and
//! [`pipeline`] makes them all. The command line and [`Suite`](crate::Suite) both go this way.

#[cfg(feature = "cli")]
mod confirm;
pub(crate) mod parallel;
pub(crate) mod pipeline;
pub(crate) mod plan;
pub(crate) mod runner;
