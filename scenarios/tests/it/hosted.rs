//! `--agent` and `--bridge`, with small ones of our own.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{BINARY, Scratch, assert_says};

const AGENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/toy_agent.py");
const BRIDGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/toy_bridge.py");

/// The interpreter itself. A version manager's stand-in would need the user's environment.
fn python() -> String {
    let found = Command::new("python3").args(["-c", "import sys; print(sys.executable)"]).output();
    String::from_utf8(found.unwrap().stdout).unwrap().trim().to_owned()
}

/// A scratch folder with `toy.toml`. `args` begin with the model's API and the mode.
fn recipe(args: &[&str], more: &str) -> Scratch {
    let (scratch, command) = (Scratch::new(), json!([&[python().as_str(), AGENT], args].concat()));
    let recipe = format!(
        "format = 1\nname = 'toy'\ncommand = {command}\nmode = '{}'\ntransports = ['stdio']\n\
         env.MODEL = '{{model_url}}'\n{more}",
        args[1]
    );
    scratch.write("toy.toml", recipe);
    scratch
}

/// Some systems let no ordinary user have a namespace.
fn has_namespaces() -> bool {
    Command::new("unshare").args(["-rn", "true"]).status().is_ok_and(|status| status.success())
}

fn run(scratch: &Scratch, selection: &str, status: i32) -> String {
    let flag = if has_namespaces() { "" } else { "--no-network-isolation" };
    let ran = scratch.chaos(&format!("run {selection} --agent toy.toml --out out {flag}"), status);
    ran.stdout + &ran.stderr
}

fn problems(scratch: &Scratch) -> Vec<Value> {
    let report = scratch.json("out/report.json");
    report["problems"].as_array().unwrap().iter().map(|it| it["rule_id"].clone()).collect()
}

#[test]
fn a_sound_agent_passes_through_each_api_on_the_revision_that_it_speaks() {
    for api in ["chat", "responses", "gemini", "anthropic"] {
        let scratch = recipe(&[api, "acp"], "");
        let printed = run(&scratch, "healthy-control --transport stdio", 0);
        assert_says(&printed, &["1 run of 1 scenario against toy 0.7 (agent, acp)", "1 passed"]);
        let report = scratch.json("out/report.json");
        assert_eq!(report["runs"][0]["revision"], "2025-06-18");
        assert_eq!(report["client"]["settings"]["env.MODEL"], "{model_url}");
    }
}

#[test]
fn an_agent_is_accused_of_its_own_bug_and_of_nothing_else() {
    for (flaw, expected) in [
        ("none", &[][..]),
        ("repeats", &["at-most-once/ran-twice"]),
        ("stays-dead", &["recovers/stayed-dead"]),
    ] {
        let scratch = recipe(&["chat", "acp", flaw], "");
        run(&scratch, "child-exit-mid-call --variant none", i32::from(!expected.is_empty()));
        assert_eq!(problems(&scratch), expected, "{flaw}");
    }
}

#[test]
fn an_agent_that_stops_asking_its_model_is_not_taken_for_a_dead_client() {
    let scratch = recipe(&["chat", "acp", "tires"], "");
    let printed = run(&scratch, "healthy-control --transport stdio", 3);
    assert_says(&printed, &["without asking the model", "0 failed"]);
}

#[test]
fn a_headless_agent_is_driven_in_one_turn() {
    let scratch = recipe(&["anthropic", "headless", "{server}", "{prompt}"], "");
    let selection = "healthy-control child-exit-mid-call --variant none --transport stdio";
    assert_says(&run(&scratch, selection, 0), &["2 passed"]);
}

#[test]
fn the_resources_that_are_measured_are_the_agents_whenever_it_is_started() {
    let scenario = "format = 1\nabout = 'Calls.'\ncheck = 'bounded'\nrules = ['leak']\n\
                    calm = '2m'\nstep = [{ do = 'call', every = '5s' }]";
    for (flaw, expected) in [("none", &[][..]), ("leaks", &["bounded/leak"])] {
        let scratch = recipe(&["chat", "headless", "{server}", "{prompt}", flaw], "");
        scratch.write("calls.toml", scenario);
        run(&scratch, "calls.toml --transport stdio", i32::from(!expected.is_empty()));
        assert_eq!(problems(&scratch), expected);
    }
}

#[test]
fn a_transport_that_a_recipe_wrongly_lists_is_skipped_with_the_reason() {
    let scratch = recipe(&["chat", "acp"], "");
    scratch.write("toy.toml", scratch.read("toy.toml").replace("['stdio']", "['stdio', 'http']"));
    assert_says(&run(&scratch, "healthy-control", 0), &["healthy server on http", "1 passed"]);
}

#[test]
fn what_needs_calls_to_overlap_is_skipped_and_not_passed() {
    let scratch = recipe(&["chat", "acp"], "");
    let printed = run(&scratch, "slow-call-blocks-nobody --transport stdio", 3);
    assert_says(&printed, &["needs operations to overlap", "0 passed"]);
}

#[test]
fn an_agent_gets_nothing_of_the_users_and_only_loopback() {
    let seen = Scratch::new();
    let more =
        format!("env.SEEN = {}\nfiles.'.toy/a.json'.key = '{{key}}'", json!(seen.path("it")));
    let scratch = recipe(&["chat", "acp"], &more);
    let mut command = scratch.command();
    command.args(["run", "healthy-control", "--transport=stdio", "--agent=toy.toml"]);
    command.env("OPENAI_API_KEY", "the user's").env("HOME", scratch.path(""));
    if !has_namespaces() {
        command.assert().code(2);
        return;
    }
    command.assert().success();
    let seen = seen.json("it");
    let names = Vec::from_iter(seen["env"].as_object().unwrap().keys().map(String::as_str));
    let allowed = "HOME LANG LD_PRELOAD MCP_CHAOS_CLOCK MODEL NO_COLOR PATH SEEN TMPDIR";
    assert!(names.iter().all(|name| allowed.split(' ').any(|it| it == *name)), "{names:?}");
    let home = seen["env"]["HOME"].as_str().unwrap();
    assert!(seen["folder"].as_str().unwrap().starts_with(home) && home.contains("mcp-chaos-"));
    assert!(!std::path::Path::new(home).exists());
    assert_eq!(seen["file"], r#"{"key":"mcp-chaos-dummy-key"}"#);
    let mut interfaces = seen["interfaces"].as_array().unwrap().iter();
    assert!(interfaces.all(|it| !it.as_str().unwrap().starts_with(['e', 'w'])), "{seen}");
}

#[test]
fn without_a_namespace_an_agent_runs_only_if_the_user_says_so() {
    if !has_namespaces() {
        return;
    }
    let scratch = recipe(&["chat", "acp"], "");
    let forbid = "echo 0 > /proc/sys/user/max_net_namespaces; exec \"$@\"";
    for (flag, status, says) in [
        ("--jobs=1", 2, "add --no-network-isolation"),
        ("--no-network-isolation", 0, "the agent can reach the network"),
    ] {
        // The limit is that of a user namespace of the test's own.
        let mut command = Command::new("unshare");
        command.current_dir(scratch.path("")).args(["-rn", "sh", "-c"]);
        command.arg(format!("python3 -c '{RAISE_LOOPBACK}'; {forbid}")).args(["sh", BINARY]);
        command.args(["run", "healthy-control", "--transport=stdio", "--agent=toy.toml", flag]);
        let output = command.output().unwrap();
        assert_says(&String::from_utf8_lossy(&output.stderr), &[says]);
        assert_eq!(output.status.code(), Some(status));
    }
}

const RAISE_LOOPBACK: &str = "import fcntl, socket, struct; \
    fcntl.ioctl(socket.socket(), 0x8914, struct.pack(\"16sh22x\", b\"lo\", 1))";

#[test]
fn a_recipe_that_does_not_work_is_one_message_and_no_accusation() {
    let scratch = recipe(&["chat", "acp"], "tool_name = 'mcp_{tool}'");
    assert_says(&run(&scratch, "", 2), &["could not call a tool", "not offered `sleep`"]);
    let scratch = recipe(&["no-such-api", "acp"], "");
    assert_says(&run(&scratch, "", 2), &["could not call a tool", "KeyError"]);
    let unreadable = recipe(&["chat", "acp"], "failure_words = ['output']");
    assert_says(&run(&unreadable, "", 2), &["The tool ran, but"]);
    let missing = scratch.read("toy.toml").replace(&python(), "mcp-chaos-no-such-agent");
    scratch.write("toy.toml", missing + "install = 'get it'");
    assert_says(&run(&scratch, "", 2), &["is not on the PATH; install it with: get it"]);
    assert_says(&scratch.chaos("run --agent codx", 2).stderr, &["did you mean `codex`?"]);
    assert_says(&scratch.chaos("run --client codex", 2).stderr, &["--agent codex"]);
}

#[test]
fn a_bridge_is_judged_on_what_it_speaks() {
    for (flaw, expected) in [("", &[][..]), ("repeats", &["at-most-once/ran-twice"])] {
        let scratch = Scratch::new();
        let bridge = shlex::try_join(["python3", BRIDGE, "{url}"]).unwrap();
        let command = shlex::try_quote(&format!("{bridge} {flaw}")).unwrap().into_owned();
        let selection = "healthy-control reply-stream-cut --revision 2025-11-25";
        let status = i32::from(!expected.is_empty());
        let ran = scratch.chaos(&format!("run {selection} --out out --bridge {command}"), status);
        assert_says(&ran.stdout, &["against toy_bridge.py (bridge)", "healthy server on sse"]);
        assert_eq!(problems(&scratch), expected);
        // Sending the same message again is one bug, which breaks two rules.
        for problem in scratch.json("out/report.json")["problems"].as_array().unwrap() {
            assert!(problem["also"].as_array().unwrap().contains(&"protocol/id-reused".into()));
        }
    }
    let scratch = Scratch::new();
    assert_says(&scratch.chaos("run --bridge 'cat'", 2).stderr, &["needs {url}"]);
    assert_says(&scratch.chaos("run --bridge 'false {url}'", 2).stderr, &["could not call a tool"]);
}
