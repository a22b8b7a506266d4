//! Makes text from a server safe to show in a log or an error.

const MAX_CHARS: usize = 2000;

/// Truncates text and escapes its control characters, so that it cannot control a terminal.
pub(crate) fn printable(text: &str) -> String {
    let mut shown = String::new();
    let mut chars = text.chars();
    for char in chars.by_ref().take(MAX_CHARS) {
        if char.is_control() {
            shown.extend(char.escape_default());
        } else {
            shown.push(char);
        }
    }
    if chars.next().is_some() {
        shown.push('…');
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_truncated_and_its_control_characters_are_escaped() {
        assert_eq!(printable("a\x1b[2J\nb"), "a\\u{1b}[2J\\nb");
        assert_eq!(printable(&"é".repeat(2000)), "é".repeat(2000));
        assert_eq!(printable(&"é".repeat(2001)), "é".repeat(2000) + "…");
    }
}
