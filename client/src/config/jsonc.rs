//! From a file's bytes to a JSON object, as leniently as editors read their own settings.

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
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
    let encoding = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => UTF_16LE,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => UTF_16BE,
        _ => UTF_8,
    };
    let Some(text) = encoding.decode_without_bom_handling_and_without_replacement(bytes) else {
        if encoding != UTF_8 {
            return Err("the file is not valid UTF-16: save it as UTF-8".into());
        }
        let valid = &bytes[..Encoding::utf8_valid_up_to(bytes)];
        let line = valid.split(|&byte| byte == b'\n').count();
        return Err(format!("line {line} is not UTF-8: save the file as UTF-8"));
    };
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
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
