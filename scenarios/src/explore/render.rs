//! Writes a scenario as a person would: a table for each fault and step, and each trigger on one
//! line.

use serde::Serialize;
use toml::ser::ValueSerializer;
use toml_edit::{ArrayOfTables, DocumentMut, InlineTable, Item, Table, Value};

use crate::model::scenario::Scenario;

/// A found file fits on one screen.
pub(super) const MAX_LINES: usize = 40;
const WIDTH: usize = 110;
/// The keys that hold tables or arrays of tables, in the order in which they are written.
const SECTIONS: [&str; 6] = ["client", "server", "second", "fault", "network", "step"];

/// The text of the scenario's file, which starts with `comment`.
pub(super) fn file(comment: &str, scenario: &Scenario) -> String {
    let mut root = inline_table(scenario).into_table();
    root.insert("about", Item::Value(wrapped_string(&scenario.about)));
    let comment: String =
        wrap(comment, WIDTH - 2).iter().map(|line| format!("# {line}\n")).collect();
    root.decor_mut().set_prefix(comment);

    let expanded = lay_out(root.clone(), with_headers);
    if expanded.lines().count() <= MAX_LINES { expanded } else { lay_out(root, compact) }
}

/// The scenario with every table inline, which keeps all keys in the order of their declaration.
fn inline_table(scenario: &Scenario) -> InlineTable {
    let mut text = String::new();
    scenario
        .serialize(ValueSerializer::new(&mut text))
        .expect("a generated scenario holds nothing that TOML cannot");
    let Ok(Value::InlineTable(table)) = text.parse() else {
        unreachable!("a struct is serialized as a table")
    };
    table
}

/// Writes the plain keys, and then each section in the form that `style` gives it.
fn lay_out(mut root: Table, style: fn(&str, Value) -> Item) -> String {
    for key in SECTIONS {
        if let Some(Item::Value(section)) = root.remove(key) {
            root.insert(key, style(key, section));
        }
    }
    DocumentMut::from(root).to_string()
}

/// The usual form, with a `[table]` or `[[table]]` header for each table.
fn with_headers(key: &str, section: Value) -> Item {
    match section {
        Value::InlineTable(table) => Item::Table(with_subtables(table)),
        Value::Array(items) => {
            let mut tables = ArrayOfTables::new();
            for item in items {
                let Value::InlineTable(item) = item else { unreachable!("`{key}` holds tables") };
                tables.push(if key == "fault" { fault_table(item) } else { item.into_table() });
            }
            Item::ArrayOfTables(tables)
        }
        other => Item::Value(other),
    }
}

/// Gives nested tables, such as `[server.oauth]`, headers of their own.
fn with_subtables(table: InlineTable) -> Table {
    let mut table = table.into_table();
    for (_, item) in table.iter_mut() {
        if let Some(nested) = item.as_inline_table() {
            *item = Item::Table(nested.clone().into_table());
        }
    }
    table.fmt();
    // No header is needed for a table that holds only other tables.
    table.set_implicit(!table.is_empty());
    table
}

/// Two lines, such as `when = { tool = "charge" }` and `do.cut = { status = 1 }`.
fn fault_table(mut fault: InlineTable) -> Table {
    let mut table = Table::new();
    let when = fault.remove("when").unwrap_or_else(|| InlineTable::new().into());
    table.insert("when", Item::Value(when));
    let mut action = fault.remove("do").expect("every fault has an action");
    if let Value::InlineTable(action) = &mut action {
        action.set_dotted(true);
        action.fmt();
    }
    table.insert("do", Item::Value(action));
    table.fmt();
    table
}

/// The form for a long scenario, with one line for each table.
fn compact(_key: &str, mut section: Value) -> Item {
    if let Value::Array(items) = &mut section {
        for item in items.iter_mut() {
            item.decor_mut().set_prefix("\n  ");
        }
        items.set_trailing_comma(true);
        items.set_trailing("\n");
    }
    Item::Value(section)
}

/// A string that continues over several lines, with TOML's line-ending backslash, if it is long.
/// `toml_edit` does not wrap strings, but it keeps the layout of one that it has parsed.
fn wrapped_string(text: &str) -> Value {
    // JSON's escapes are TOML's too.
    let quoted = serde_json::to_string(text).expect("a string can be written");
    let lines = wrap(&quoted[1..quoted.len() - 1], WIDTH - 3);
    let body = lines.join(" \\\n");
    let literal =
        if lines.len() > 1 { format!("\"\"\"\n{body}\"\"\"") } else { format!("\"{body}\"") };
    literal.parse().unwrap_or_else(|_| text.into())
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
