//! From a file's bytes to a JSON object, as leniently as editors read their own settings.

use jsonc_parser::{
    CollectOptions, ParseOptions,
    ast::{Object, Value},
    errors::ParseError,
};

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
    // A missing comma is more often a stray quotation mark, which would change a value unnoticed.
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    let parsed = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &options);
    match parsed.map_err(explain)?.value {
        Some(Value::Object(root)) => Ok(root),
        Some(_) => Err((0, "the file must hold one JSON object".into())),
        None => Err((0, "the file is empty".into())),
    }
}

fn explain(error: ParseError) -> Error {
    (error.range().start, error.kind().to_string().to_lowercase())
}
