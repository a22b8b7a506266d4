//! Markdown in which other people's text can make no markup, link or mention.

use crate::support::text::printable;

fn longest_backtick_run(text: &str) -> usize {
    text.split(|c| c != '`').map(str::len).max().unwrap_or_default()
}

/// `text` as code within a line.
pub(super) fn code(text: &str) -> String {
    let (text, ticks) = (printable(text), "`".repeat(longest_backtick_run(text) + 1));
    let pad = if ticks.len() > 1 || text.is_empty() { " " } else { "" };
    format!("{ticks}{pad}{text}{pad}{ticks}")
}

/// `lines` as a block of code.
pub(super) fn block(language: &str, lines: impl IntoIterator<Item = String>) -> String {
    let text = Vec::from_iter(lines.into_iter().map(|line| printable(&line))).join("\n");
    let fence = "`".repeat(longest_backtick_run(&text).max(2) + 1);
    format!("{fence}{language}\n{text}\n{fence}\n")
}

/// A sentence in which backticks enclose code. The rest is taken as plain text.
pub(super) fn sentence(text: &str) -> String {
    let parts: Vec<_> = text.split('`').collect();
    let part = |(place, part): (usize, &&str)| {
        if place % 2 == 1 && place + 1 < parts.len() {
            return code(part);
        }
        let escape = |c: char| match c {
            // GitHub links these even after a backslash.
            '@' | '#' => code(&c.to_string()),
            '\\' | '*' | '_' | '[' | ']' | '<' | '>' | '&' | '~' | '|' | '$' => format!("\\{c}"),
            _ => c.to_string(),
        };
        let word = |word: &str| match word.contains("://") || word.contains("www.") {
            true => code(word),
            false => word.chars().map(escape).collect(),
        };
        Vec::from_iter(printable(part).split(' ').map(word)).join(" ")
    };
    parts.iter().enumerate().map(part).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_ends_the_code_that_holds_it() {
        assert_eq!(code("a`b\n"), r"`` a`b\n ``");
        assert_eq!(block("text", ["```".into(), "a\nb".into()]), "````text\n```\na\\nb\n````\n");
    }

    #[test]
    fn a_sentence_keeps_its_code_and_nothing_else() {
        assert_eq!(sentence("`<b>` or <b> @x `"), r"`<b>` or \<b\> `@`x ");
        assert_eq!(sentence("see http://a.example"), "see `http://a.example`");
    }
}
