//! Compresses a response piece by piece, so that each piece can be read as soon as it arrives.

use std::{io::Write, mem};

use flate2::write::{GzEncoder, ZlibEncoder};

use super::http::Headers;
use crate::front::Compression;

pub(crate) enum Compressor {
    Gzip(GzEncoder<Vec<u8>>),
    Deflate(ZlibEncoder<Vec<u8>>),
}

/// Whether a request allows this coding. One without `Accept-Encoding` allows any (RFC 9110).
pub(crate) fn is_accepted(coding: Compression, headers: &Headers) -> bool {
    let Some(accepted) = headers.get("accept-encoding") else { return true };
    let weight = |name: &str| {
        let mut items = accepted.split(',').map(|item| item.split_once(';').unwrap_or((item, "")));
        let (_, weight) = items.find(|(listed, _)| listed.trim().eq_ignore_ascii_case(name))?;
        Some(weight.trim().strip_prefix("q=").and_then(|it| it.parse().ok()).unwrap_or(1.0))
    };
    weight(coding.as_str()).or_else(|| weight("*")).is_some_and(|weight: f64| weight > 0.0)
}

impl Compressor {
    pub fn new(coding: Compression) -> Self {
        let level = flate2::Compression::fast();
        match coding {
            Compression::Gzip => Self::Gzip(GzEncoder::new(Vec::new(), level)),
            Compression::Deflate => Self::Deflate(ZlibEncoder::new(Vec::new(), level)),
        }
    }

    pub fn piece(&mut self, data: &[u8]) -> Vec<u8> {
        let write = |to: &mut dyn Write| to.write_all(data).and_then(|()| to.flush());
        let written = match self {
            Self::Gzip(encoder) => write(encoder).map(|()| encoder.get_mut()),
            Self::Deflate(encoder) => write(encoder).map(|()| encoder.get_mut()),
        };
        mem::take(written.expect("a vector takes any bytes"))
    }

    /// The last bytes of the stream.
    pub fn finish(self) -> Vec<u8> {
        let finished = match self {
            Self::Gzip(encoder) => encoder.finish(),
            Self::Deflate(encoder) => encoder.finish(),
        };
        finished.expect("a vector takes any bytes")
    }
}
