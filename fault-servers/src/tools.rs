//! The tools that the server offers, and the ledger of their runs.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{
    fault::limits,
    settings::{BUILT_IN_TOOLS, Settings},
    span::Span,
};

/// A GIF of one pixel, in Base64.
const PIXEL: &str = "R0lGODlhAQABAIAAAAAAAP///ywAAAAAAQABAAACAkQBADs=";

pub(crate) struct Tools {
    names: Vec<String>,
    /// These are listed last, and cannot be called.
    task_only: Vec<String>,
    page_size: usize,
    ledger: BTreeMap<String, u64>,
}

/// What a tool returns, and how long it takes.
pub(crate) struct ToolRun {
    pub result: Value,
    pub duration: Span,
}

impl Tools {
    pub fn new(settings: &Settings) -> Self {
        let page_size = settings.page_size.unwrap_or(limits::TOOLS);
        let mut tools = Self {
            names: Vec::new(),
            task_only: settings.task_tools.clone(),
            page_size,
            ledger: BTreeMap::new(),
        };
        if settings.tools {
            let built_in = BUILT_IN_TOOLS.map(String::from);
            tools.change(&[], built_in.iter().chain(&settings.extra_tools).cloned());
        }
        tools
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    pub fn ledger(&self) -> &BTreeMap<String, u64> {
        &self.ledger
    }

    pub fn change(&mut self, remove: &[String], add: impl Iterator<Item = String>) {
        self.names.retain(|name| !remove.contains(name));
        for name in add {
            if self.names.len() < limits::TOOLS && !self.names.contains(&name) {
                self.names.push(name);
            }
        }
    }

    /// The result of `tools/list`, unless the cursor is not one of ours.
    pub fn page(&self, cursor: &Value) -> Option<Value> {
        let start: usize = match cursor {
            Value::Null => 0,
            _ => cursor.as_str()?.strip_prefix("from-")?.parse().ok()?,
        };
        let describe_at = |(place, name): (usize, &String)| {
            let mut tool = describe(name);
            if place >= self.names.len() {
                tool["execution"] = json!({"taskSupport": "required"});
            }
            tool
        };
        let all = self.names.iter().chain(&self.task_only).enumerate();
        let tools: Value = all.skip(start).take(self.page_size).map(describe_at).collect();
        let mut page = json!({});
        page["tools"] = tools;
        let next = start.saturating_add(self.page_size);
        if next < self.names.len() + self.task_only.len() {
            page["nextCursor"] = format!("from-{next}").into();
        }
        Some(page)
    }

    /// Runs a tool, unless there is none of that name.
    pub fn call(&mut self, name: &str, arguments: &Value) -> Option<ToolRun> {
        if !self.names.iter().any(|known| known == name) {
            return None;
        }
        let token = arguments["token"].as_str().unwrap_or_default();
        *self.ledger.entry(token.into()).or_default() += 1;
        let millis = arguments["ms"].as_u64().filter(|_| name == "sleep").unwrap_or(0);
        let mut content = vec![json!({"type": "text", "text": result_text(name, arguments)})];
        if let Some(note) = arguments["note"].as_str() {
            content.push(json!({"type": "text", "text": note}));
            content.push(json!({"type": "image", "data": PIXEL, "mimeType": "image/gif"}));
        }
        let result = Value::from_iter([("content", content)]);
        Some(ToolRun { result, duration: Span::from_millis(millis) })
    }
}

/// The text that a tool returns for these arguments.
pub fn result_text(name: &str, arguments: &Value) -> String {
    let argument = |name: &str| arguments[name].as_str().unwrap_or_default();
    match name {
        "sleep" => format!("slept {}", argument("token")),
        "charge" => format!("charged {}", argument("token")),
        _ => argument("text").into(),
    }
}

/// Whether `text` holds the description of one of a fault server's tools.
pub fn is_tool_description(text: &str) -> bool {
    BUILT_IN_TOOLS.iter().any(|name| text.contains(signature(name).0))
}

/// A tool's description, and the name and the type of its own argument.
fn signature(name: &str) -> (&'static str, &'static str, &'static str) {
    match name {
        "sleep" => ("Waits, then returns.", "ms", "integer"),
        "charge" => ("Has a side effect, so it must not run twice.", "amount", "number"),
        _ => ("Returns its text.", "text", "string"),
    }
}

fn describe(name: &str) -> Value {
    let (description, argument, kind) = signature(name);
    json!({
        "name": name,
        "description": description,
        "inputSchema": {
            "type": "object",
            "properties": {
                argument: {"type": kind}, "token": {"type": "string"}, "note": {"type": "string"},
            },
        },
        "annotations": {"readOnlyHint": name != "charge"},
    })
}
