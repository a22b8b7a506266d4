//! Every command and flag of `mcp-chaos`.

use assert_cmd::Command;

const BINARY: &str = env!("CARGO_BIN_EXE_mcp-chaos");

/// The exit status, a phrase of the output, and the arguments. They run in order in one folder.
const COMMANDS: &[(i32, &str, &str)] = &[
    (0, "mcp-chaos ", "--version"),
    (0, "Usage:", "--help"),
    (0, "Usage:", "help run"),
    (0, "ping-dropped", "list keepalive"),
    (0, "\"kills\"", "list --json ping-dropped"),
    (0, "mutant:resends-every-call", "list --clients"),
    (0, "format = 1", "show healthy-control"),
    (0, "Created", "new mine.toml"),
    (0, "Created", "new crash.toml --from child-exit-mid-call"),
    (0, "Valid", "validate mine.toml crash.toml"),
    (0, "\"properties\"", "schema"),
    (0, "--no-skip", "completions bash"),
    (0, "ready", "template python"),
    (0, "ready", "template typescript-sdk"),
    (0, "ready", "template typescript-client"),
    (0, "ready", "template hermes"),
    (0, "ready", "template rmcp"),
    (0, "\"reference\"", "adapter"),
    (0, "\"rmcp\"", "adapter --client rmcp"),
    (0, "PASS returns-results", "check-adapter {adapter}"),
    (0, "KILLED", "mutants child-exit-mid-call --seed 2"),
    (0, "2 passed", "run crash.toml --transport stdio --seed 3 --seeds 2 --shard 1/2 --jobs 1"),
    (0, "1 passed", "run crash.toml --revision 2024-11-05 --no-skip -j 1"),
    (0, "passed", "run tokens-expire-all-day --variant stated --histories failed --out quiet"),
    (0, "2 passed", "run crash.toml --adapter {adapter} --clock skip"),
    (3, "real time", "run day-long-outage --client rmcp --clock real"),
    (1, "FAIL", "run crash.toml --client mutant:resends-every-call --histories all --out out"),
    (0, "passed", "run crash.toml --client mutant:resends-every-call --fail-on must"),
    (
        0,
        "Baseline",
        "run crash.toml --client mutant:resends-every-call --write-baseline known.json",
    ),
    (0, "KNOWN", "run crash.toml --client mutant:resends-every-call --baseline known.json"),
    (1, "at-most-once", "timeline out/histories/crash.stdio.2025-11-25.1.jsonl --all --out again"),
    (0, "PASS", "timeline out/histories/crash.stdio.2025-11-25.1.jsonl --fail-on should"),
    (0, "Summary", "explore --seed 2 --runs 20 --shard 1/2 --out explored --fail-fast --jobs 2"),
    (3, "0 runs", "explore --for 0s --client reference --fail-on must --no-skip"),
    (3, "0 runs", "explore --for 0s --adapter {adapter} --clock real"),
    // `serve` waits for a client, so these give it a run that it refuses once it has read its
    // flags.
    (
        2,
        "runs only as",
        "serve crash.toml --http 0 --sse --variant a --revision 2025-06-18 --seed 2",
    ),
    (2, "runs only as", "serve crash.toml --http 0 --upstream u --upstream-header a:b"),
    (2, "runs only as", "serve crash.toml --stdio --watch --variant a --fail-on must --out out"),
];

#[test]
fn every_command_and_flag_still_works() {
    let folder = tempfile::tempdir().unwrap();
    let adapter = shlex::try_join([BINARY, "adapter"]).unwrap();
    for (status, phrase, line) in COMMANDS {
        let args = line.split(' ').map(|arg| arg.replace("{adapter}", &adapter));
        let mut command = Command::new(BINARY);
        command.args(args).current_dir(&folder).env_remove("GITHUB_ACTIONS").env("NO_COLOR", "1");
        let output = command.output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(*status), "mcp-chaos {line}\n{said}");
        assert!(said.contains(phrase), "mcp-chaos {line}\n{said}");
    }
}
