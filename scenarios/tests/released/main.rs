//! A program written against release 0.1.0, which every later release must compile and run.
//!
//! Add to it when a release adds to the API. A change to what is here is a breaking change.

#[macro_use]
mod signatures;

mod chaos;
mod client;
mod commands;
mod fault_servers;
