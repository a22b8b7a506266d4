//! The judge's tests.

#[cfg(feature = "cli")]
mod damaged;
mod early_stop;
mod edges;
mod facts;
mod findings;
mod measure;
mod provocation;
mod story;
mod unscripted;
mod verdict;
