//! Makes text from a server safe to show in a log or an error.

const MAX_CHARS: usize = 2000;

/// Foreign text, cut to length, with control characters spelt out so that it cannot steer a
/// terminal.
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
    shown.extend(chars.next().map(|_| '…'));
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn foreign_text_is_cut_and_cannot_steer_a_terminal() {
        assert_eq!(printable("a\x1b[2J\nb"), "a\\u{1b}[2J\\nb");
        assert_eq!(printable(&"é".repeat(2000)), "é".repeat(2000));
        assert_eq!(printable(&"é".repeat(2001)), "é".repeat(2000) + "…");
    }
}
