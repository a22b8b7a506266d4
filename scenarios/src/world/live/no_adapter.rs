//! Stands in for the adapter on systems that have no live world.

use std::num::NonZeroUsize;

use super::{Attempt, BuiltIn, ClockMode, RunError, Start, UNSUPPORTED};
use crate::{
    model::{adapter::Profile, history::History, scenario::Case},
    world::StopCheck,
};

pub(crate) enum Adapter {}

impl Adapter {
    pub fn from_command(_: &str, _: ClockMode, _: Start) -> Result<Self, String> {
        Err(UNSUPPORTED.to_owned())
    }

    pub fn hosted(_: Vec<String>, _: ClockMode) -> Result<Self, String> {
        Err(UNSUPPORTED.to_owned())
    }

    pub fn built_in(_: &BuiltIn, _: Vec<String>, _: ClockMode) -> Result<Self, String> {
        Err(UNSUPPORTED.to_owned())
    }

    pub fn into_outsider(self) -> Self {
        self
    }

    pub fn profile(&self) -> &Profile {
        match *self {}
    }

    pub fn runs_per_core(&self) -> NonZeroUsize {
        match *self {}
    }

    pub fn notice(&self) -> Option<String> {
        match *self {}
    }

    pub fn run(
        &self,
        _: &Case,
        _: Attempt,
        _: impl FnOnce(&Case) -> StopCheck,
    ) -> Result<History, RunError> {
        match *self {}
    }

    pub fn exits_at_end_of_input(&self) -> Result<bool, String> {
        match *self {}
    }
}
