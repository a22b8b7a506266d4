//! Stands in for `mcp-chaos serve` on systems that have no live world.

use super::CommandResult;
use crate::world::live::UNSUPPORTED;

#[derive(clap::Args)]
pub(super) struct Args {
    #[arg(hide = true, trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<String>,
}

pub(super) fn run(_: &Args) -> CommandResult {
    Err(UNSUPPORTED.to_owned().into())
}
