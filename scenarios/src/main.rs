//! The `mcp-chaos` command.

fn main() -> std::process::ExitCode {
    mcp_chaos::cli::main()
}
