//! From a file's bytes to a JSON object, as leniently as editors read their own settings.

use jsonc_parser::{
    CollectOptions, ParseOptions, Scanner,
    ast::{Object, Value},
    errors::ParseError,
    tokens::Token,
};

const MAX_DEPTH: usize = 64;

/// A byte offset and a cause.
pub(super) type Error = (usize, String);

/// Decodes UTF-8 or UTF-16, without the byte-order mark and with `\n` for every line end.
pub(super) fn decode(bytes: &[u8]) -> Result<String, String> {
    // JSON starts with an ASCII character, so a zero byte gives UTF-16 away even without a mark.
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => utf16(bytes, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => utf16(bytes, u16::from_be_bytes)?,
        _ => str::from_utf8(bytes).map(str::to_owned).map_err(|error| {
            let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
            format!("line {line} is not UTF-8: save the file as UTF-8")
        })?,
    };
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, String> {
    let (pairs, odd) = bytes.as_chunks();
    let text = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>();
    text.ok()
        .filter(|_| odd.is_empty())
        .ok_or_else(|| "the file is not valid UTF-16: save it as UTF-8".into())
}

pub(super) fn parse(text: &str) -> Result<Object<'_>, Error> {
    check_depth(text)?;
    let parsed = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &ParseOptions::default());
    match parsed.map_err(explain)?.value {
        Some(Value::Object(root)) => Ok(root),
        Some(_) => Err((0, "the file must hold one JSON object".into())),
        None => Err((0, "the file is empty".into())),
    }
}

/// The parser recurses without a limit of its own.
fn check_depth(text: &str) -> Result<(), Error> {
    let mut scanner = Scanner::new(text);
    let mut depth = 0_usize;
    while let Some(token) = scanner.scan().map_err(explain)? {
        match token {
            Token::OpenBrace | Token::OpenBracket => depth += 1,
            Token::CloseBrace | Token::CloseBracket => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > MAX_DEPTH {
            return Err((
                scanner.token_start(),
                format!("the file is nested more than {MAX_DEPTH} levels deep"),
            ));
        }
    }
    Ok(())
}

fn explain(error: ParseError) -> Error {
    (error.range().start, error.kind().to_string().to_lowercase())
}
