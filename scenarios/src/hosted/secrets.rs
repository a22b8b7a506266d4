//! Keeps what may be a secret in a command or a recipe out of the reports. A secret is known by
//! the name that it is given.

use serde_json::Value;

const HIDDEN: &str = "HIDDEN";
const SECRET_NAMES: [&str; 8] =
    ["key", "token", "secret", "password", "auth", "bearer", "cookie", "header"];

fn is_secret(name: &str) -> bool {
    SECRET_NAMES.iter().any(|word| name.to_lowercase().contains(word))
}

/// A setting's value as a report shows it. A list may hold pairs of names and values.
pub(super) fn shown_setting(name: &str, value: &Value) -> Value {
    match value {
        Value::String(_) | Value::Array(_) if is_secret(name) => HIDDEN.into(),
        Value::Array(_) if is_secret(&value.to_string()) => HIDDEN.into(),
        _ => value.clone(),
    }
}

/// A command as it would be typed, without the value of an option such as `--api-key`.
pub(super) fn shown_command(words: &[String]) -> String {
    let before = [""].into_iter().chain(words.iter().map(String::as_str));
    let shown = words.iter().zip(before).map(|(word, before)| {
        let is_value = before.starts_with('-') && !before.contains('=') && !word.starts_with('-');
        match word.split_once('=') {
            _ if word.contains("{url}") => word.clone(),
            _ if is_value && is_secret(before) => HIDDEN.to_owned(),
            Some((name, _)) if is_secret(name) => format!("{name}={HIDDEN}"),
            _ if word.contains(':') && is_secret(word) => HIDDEN.to_owned(),
            _ => word.clone(),
        }
    });
    let quoted = |word: String| match word
        .contains(|it: char| it.is_whitespace() || "'\"\\#".contains(it))
    {
        true => shlex::try_quote(&word).unwrap_or_default().into_owned(),
        false => word,
    };
    Vec::from_iter(shown.map(quoted)).join(" ")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_reported_command_holds_no_secret_and_all_the_rest() {
        let typed = "API_KEY=s0 'my bridge' --api-key s1 --token=s2 -H Authorization:s3 \
                     --oauth2Bearer s4 --no-auth {url} --port 80";
        let shown = "API_KEY=HIDDEN 'my bridge' --api-key HIDDEN --token=HIDDEN -H HIDDEN \
                     --oauth2Bearer HIDDEN --no-auth {url} --port 80";
        assert_eq!(super::shown_command(&shlex::split(typed).unwrap()), shown);
    }
}
