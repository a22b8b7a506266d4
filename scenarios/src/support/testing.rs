//! Helpers that the unit tests share.

/// `input` with a few random edits, biased toward the bytes that parsers care about.
pub(crate) fn damage(input: &[u8], rng: &mut fastrand::Rng) -> Vec<u8> {
    const SHARP: &[&[u8]] = &[
        b"\"",
        b"[",
        b"]",
        b"{",
        b"}",
        b"=",
        b",",
        b".",
        b"\n",
        b"\\",
        b"-",
        b"0",
        b"99999999999999999999",
        b"1e999",
        b"null",
        b"\xff",
        b"\0",
        b"\xc3\xa9",
        b"h",
    ];
    let mut bytes = input.to_vec();
    for _ in 0..rng.usize(1..4) {
        let start = rng.usize(..=bytes.len());
        let end = (start + rng.usize(..8)).min(bytes.len());
        let replacement = match rng.u8(..3) {
            0 => Vec::new(),
            1 => SHARP[rng.usize(..SHARP.len())].to_vec(),
            _ => input
                .iter()
                .skip(rng.usize(..=input.len()))
                .take(rng.usize(..24))
                .copied()
                .collect(),
        };
        bytes.splice(start..end, replacement);
    }
    bytes
}
