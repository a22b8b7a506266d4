//! A recipe's placeholders, such as `{model_url}`. Other uses of braces are left alone.

use std::collections::BTreeMap;

use serde_json::Value;

type Values<'a> = BTreeMap<&'a str, Value>;

/// The names of the placeholders in `text`. `${name}` is the agent's own syntax.
pub(super) fn placeholders(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.match_indices('{').filter_map(|(at, _)| {
        let (name, _) = text[at + 1..].split_once('}')?;
        let is_name = name.chars().all(|it| it.is_ascii_lowercase() || it == '_');
        (is_name && !name.is_empty() && !text[..at].ends_with('$')).then_some((at, name))
    })
}

/// A value that is no string is written as JSON. What is filled in is not searched again.
pub(super) fn fill_text(text: &str, values: &Values<'_>) -> String {
    let (mut filled, mut done) = (String::new(), 0);
    for (at, name) in placeholders(text) {
        let Some(value) = values.get(name) else { continue };
        filled += &text[done..at];
        filled += &value.as_str().map_or_else(|| value.to_string(), String::from);
        done = at + name.len() + 2;
    }
    filled + &text[done..]
}

/// A string that is one placeholder becomes its value. In a list, a list's items take its place.
pub(super) fn fill(template: &Value, values: &Values<'_>) -> Value {
    match template {
        Value::String(text) => {
            let whole = text.strip_prefix('{').and_then(|it| values.get(it.strip_suffix('}')?));
            whole.cloned().unwrap_or_else(|| fill_text(text, values).into())
        }
        Value::Array(items) => {
            Value::from_iter(items.iter().flat_map(|item| match fill(item, values) {
                Value::Array(inner) if item.is_string() => inner,
                filled => vec![filled],
            }))
        }
        Value::Object(members) => members
            .iter()
            .map(|(key, member)| (fill_text(key, values), fill(member, values)))
            .collect(),
        other => other.clone(),
    }
}

/// Every value in `template` that is no table, under its dotted key.
pub(super) fn leaves<'a>(key: &str, template: &'a Value) -> Vec<(String, &'a Value)> {
    match template {
        Value::Object(members) if !members.is_empty() => {
            members.iter().flat_map(|(name, it)| leaves(&format!("{key}.{name}"), it)).collect()
        }
        _ => vec![(key.to_owned(), template)],
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_placeholder_is_its_value_or_that_values_text() {
        let values = Values::from([("args", json!(["a", "{url}"])), ("url", json!("u"))]);
        let template = json!({
            "list": ["x", "{args}", ["{url}"]], "whole": "{args}", "{url}": 1,
            "text": r#"{"k":{args}} {url}/v1 ${url} {env:X} {}"#,
        });
        let expected = json!({
            "list": ["x", "a", "{url}", ["u"]], "whole": ["a", "{url}"], "u": 1,
            "text": r#"{"k":["a","{url}"]} u/v1 ${url} {env:X} {}"#,
        });
        assert_eq!(fill(&template, &values), expected);
    }
}
