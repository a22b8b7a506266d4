//! Finds, reads and validates scenario files, both the built-in corpus and the user's own.

pub(crate) mod corpus;
mod diagnostic;
mod document;
mod file;
#[cfg(feature = "cli")]
mod reference;
mod validate;

pub(crate) use self::{
    diagnostic::{LoadError, did_you_mean},
    document::Document,
    file::ScenarioFile,
};
