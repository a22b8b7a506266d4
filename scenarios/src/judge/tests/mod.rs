//! The judge's tests.

mod damaged;
mod early_stop;
mod edges;
mod facts;
mod findings;
mod story;
mod unscripted;
mod verdict;
