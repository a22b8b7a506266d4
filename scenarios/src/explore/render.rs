//! Writes a scenario as a person would: a table for each fault and step, and each trigger on one
//! line.

use serde::Serialize;
use toml::ser::ValueSerializer;

use crate::model::scenario::{Scenario, is_default};

/// A found file fits on one screen.
pub(super) const MAX_LINES: usize = 40;
const WIDTH: usize = 110;

/// The file's text, under a comment. Variants and expectations are not written: generated scenarios
/// have none.
pub(super) fn file(comment: &str, scenario: &Scenario) -> String {
    let mut head: String =
        wrap(comment, WIDTH - 2).iter().map(|line| format!("# {line}\n")).collect();
    head += &plain_keys(scenario);
    let roomy = head.clone() + &tables(scenario);
    if roomy.lines().count() <= MAX_LINES { roomy } else { head + &inline_tables(scenario) }
}

fn plain_keys(scenario: &Scenario) -> String {
    let Scenario { client, server, faults, network, second, steps, .. } = Scenario::default();
    let about = String::new();
    let keys = lines(&Scenario {
        about,
        client,
        server,
        faults,
        network,
        second,
        steps,
        ..scenario.clone()
    });
    let escaped = serde_json::to_string(&scenario.about).expect("a string can be written");
    // JSON's escapes are TOML's too.
    let text = wrap(&escaped[1..escaped.len() - 1], WIDTH - 3).join(" \\\n");
    let about =
        if text.contains('\n') { format!("\"\"\"\n{text}\"\"\"") } else { format!("\"{text}\"") };
    keys.replacen("about = \"\"", &format!("about = {about}"), 1)
}

fn tables(scenario: &Scenario) -> String {
    let Scenario { client, server, faults, network, second, steps, .. } = scenario.clone();
    let mut text = String::new();
    if !client.is_empty() {
        text += &format!("\n[client]\n{}", lines(&client));
    }
    if !is_default(&server) {
        text += &format!("\n[server]\n{}", lines(&server).replace("\n[oauth]", "\n[server.oauth]"))
            .replace("[server]\n[oauth]", "[server.oauth]");
    }
    text.extend(second.map(|_| "\n[second]\n"));
    for fault in faults {
        let action = inline(&fault.action);
        let action = match action.strip_prefix("{ ").and_then(|inner| inner.strip_suffix(" }")) {
            Some(inner) => format!("do.{inner}"),
            None => format!("do = {action}"),
        };
        text += &format!("\n[[fault]]\nwhen = {}\n{action}\n", inline(&fault.when));
    }
    text.extend(network.iter().map(|fault| format!("\n[[network]]\n{}", lines(fault))));
    text.extend(steps.iter().map(|step| format!("\n[[step]]\n{}", lines(step))));
    text
}

fn inline_tables(scenario: &Scenario) -> String {
    fn table(key: &str, value: &(impl Serialize + Default + PartialEq)) -> String {
        if is_default(value) { String::new() } else { format!("{key} = {}\n", inline(value)) }
    }
    fn array(key: &str, items: &[impl Serialize]) -> String {
        let rows: String = items.iter().map(|item| format!("  {},\n", inline(item))).collect();
        if items.is_empty() { String::new() } else { format!("{key} = [\n{rows}]\n") }
    }
    [
        table("client", &scenario.client),
        table("server", &scenario.server),
        table("second", &scenario.second),
        array("fault", &scenario.faults),
        array("network", &scenario.network),
        array("step", &scenario.steps),
    ]
    .concat()
}

fn lines(table: &impl Serialize) -> String {
    toml::to_string(table).expect("a generated scenario holds nothing that TOML cannot")
}

fn inline(value: &impl Serialize) -> String {
    let mut text = String::new();
    value
        .serialize(ValueSerializer::new(&mut text))
        .expect("a generated scenario holds nothing that TOML cannot");
    text
}

fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match lines.last_mut().filter(|line| line.chars().count() + word.chars().count() < width) {
            Some(line) => *line += &format!(" {word}"),
            None => lines.push(word.to_owned()),
        }
    }
    lines
}
