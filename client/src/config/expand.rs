//! `${VAR}` references.

/// Replaces each reference in `text`, or says which one has no value. Values are not expanded
/// again.
pub(super) fn expand(text: &str, var: &dyn Fn(&str) -> Option<String>) -> Result<String, String> {
    let mut out = String::with_capacity(text.len());
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            out.extend([before, "${"]);
            rest = after;
            continue;
        }
        let (inner, after) = after.split_once('}').ok_or("has a `${` that is never closed")?;
        out.extend([before, &value_of(inner, var)?]);
        rest = after;
    }
    out.push_str(rest);
    Ok(out)
}

/// `text` as an entry must spell it, so that none of it is taken for a reference.
pub(super) fn escape(text: &str) -> String {
    text.replace("${", "$${")
}

fn value_of(reference: &str, var: &dyn Fn(&str) -> Option<String>) -> Result<String, String> {
    let (name, default) = match reference.split_once(":-") {
        Some((name, default)) => (name, Some(default)),
        None => (reference, None),
    };
    if default.is_some_and(|default| default.contains("${")) {
        return Err("has a variable inside a default, which is not supported".into());
    }
    let name = name.strip_prefix("env:").unwrap_or(name);
    let value = match name {
        "userHome" => var("HOME").or_else(|| var("USERPROFILE")),
        "pathSeparator" | "/" => Some(std::path::MAIN_SEPARATOR.into()),
        "cwd" => std::env::current_dir().ok().map(|folder| folder.to_string_lossy().into_owned()),
        _ if is_name(name) => var(name),
        _ => {
            return Err(
                "has a `${...}` that names no variable: write `$${` for a plain `${`".into()
            );
        }
    };
    match (value, default) {
        (Some(value), Some(default)) if value.is_empty() => Ok(default.to_owned()),
        (Some(value), _) => Ok(value),
        (None, Some(default)) => Ok(default.to_owned()),
        (None, None) => Err(format!("refers to ${{{name}}}, which is not set")),
    }
}

/// Editors' own references, such as `input:api-key`, count: the application may supply them.
fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.:".contains(c))
}

#[cfg(test)]
mod tests {
    fn expand(text: &str) -> Result<String, String> {
        let vars = [("A", "1"), ("EMPTY", ""), ("TRICK", "${A}"), ("HOME", "/home/é")];
        super::expand(text, &|name| {
            vars.iter().find(|var| var.0 == name).map(|var| var.1.to_owned())
        })
    }

    #[test]
    fn every_form_of_reference_expands_once() {
        for (text, expanded) in [
            ("$A costs $5 {}", "$A costs $5 {}"),
            ("é${A}${env:A}é", "é11é"),
            ("${B:-x:y} ${A:-x} ${EMPTY:-x} ${env:B:-}", "x:y 1 x "),
            ("[${EMPTY}]", "[]"),
            ("${TRICK}", "${A}"),
            ("$${A} ${A}", "${A} 1"),
            ("${userHome}", "/home/é"),
        ] {
            assert_eq!(expand(text).as_deref(), Ok(expanded));
        }
    }

    #[test]
    fn an_unresolved_reference_is_an_error() {
        assert_eq!(expand("Bearer ${TOKEN}").unwrap_err(), "refers to ${TOKEN}, which is not set");
        for text in ["${input:key}", "${A", "${}", "${A B}", "${B:-${A}}"] {
            assert!(expand(text).is_err(), "{text}");
        }
    }
}
