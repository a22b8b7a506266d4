//! Undoes the compression of a response, piece by piece, so that the reader's limits apply to what
//! comes out.

use std::io;

use async_compression::tokio::bufread::{GzipDecoder, ZlibDecoder};
use futures::{StreamExt, stream};
use http::{HeaderMap, HeaderValue, header};
use tokio::task::coop::consume_budget;
use tokio_util::io::{ReaderStream, StreamReader};

use super::Body;

/// What requests ask for. A server that is asked for nothing may choose any coding.
pub(super) const ACCEPTED: HeaderValue = HeaderValue::from_static("gzip");
/// A proxy may compress what the server has compressed already.
const MAX_CODINGS: usize = 3;

/// The body without its `Content-Encoding`. One that cannot be undone fails when it is read.
pub(super) fn decode(headers: &HeaderMap, mut body: Body) -> Body {
    let values = headers.get_all(header::CONTENT_ENCODING).iter();
    let codings = values.flat_map(|value| value.to_str().unwrap_or("?").split(',')).map(str::trim);
    for (depth, coding) in codings.rev().enumerate() {
        body = Body::wrapping(
            match coding.to_ascii_lowercase().as_str() {
                "" | "identity" => continue,
                _ if depth >= MAX_CODINGS => return undecodable("too many times"),
                "gzip" | "x-gzip" => {
                    let mut decoder = GzipDecoder::new(StreamReader::new(body));
                    decoder.multiple_members(true);
                    ReaderStream::new(decoder).boxed()
                }
                "deflate" => ReaderStream::new(ZlibDecoder::new(StreamReader::new(body))).boxed(),
                other @ ("br" | "zstd" | "compress" | "x-compress") => {
                    return undecodable(&format!("with `{other}`, although it was asked for gzip"));
                }
                // Some servers name a character set here, or say `none`.
                _ => continue,
            }
            // A few bytes can unfold into very many, and other tasks must get their turn meanwhile.
            .then(|chunk| async {
                consume_budget().await;
                chunk
            }),
        );
    }
    body
}

fn undecodable(how: &str) -> Body {
    let message = format!("the server compressed its response {how}");
    Body::wrapping(stream::iter([Err(io::Error::new(io::ErrorKind::Unsupported, message))]))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use bytes::Bytes;
    use flate2::{
        Compression,
        write::{GzEncoder, ZlibEncoder},
    };

    use super::*;
    use crate::net::collect;

    fn gzip(data: &[u8]) -> Vec<u8> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(data).unwrap();
        encoder.finish().unwrap()
    }

    fn decoded(coding: &str, body: Body) -> Body {
        decode(&HeaderMap::from_iter([(header::CONTENT_ENCODING, coding.parse().unwrap())]), body)
    }

    async fn read(coding: &str, data: Vec<u8>) -> io::Result<Bytes> {
        collect(decoded(coding, Body::wrapping(stream::iter([Ok(data.into())]))), 1_000).await
    }

    #[tokio::test]
    async fn each_known_coding_is_undone_and_another_is_named() {
        let mut zlib = ZlibEncoder::new(Vec::new(), Compression::fast());
        zlib.write_all(b"hello").unwrap();
        for (coding, data) in [
            ("GZIP", gzip(b"hello")),
            ("gzip", [gzip(b"hel"), gzip(b"lo")].concat()),
            ("gzip, identity, x-gzip", gzip(&gzip(b"hello"))),
            ("UTF-8", b"hello".to_vec()),
            ("deflate", zlib.finish().unwrap()),
        ] {
            assert_eq!(read(coding, data).await.unwrap(), "hello", "{coding}");
        }
        assert!(read("br", vec![1]).await.unwrap_err().to_string().contains("with `br`"));
        assert!(read("gzip", gzip(b"hello")[..12].to_vec()).await.is_err());
    }

    #[tokio::test]
    async fn the_limit_applies_to_what_comes_out() {
        let bomb = gzip(&[0; 50_000]);
        assert!(bomb.len() < 1_000);
        assert_eq!(read("gzip", bomb).await.unwrap_err().kind(), io::ErrorKind::FileTooLarge);
    }

    #[tokio::test]
    async fn an_event_comes_out_while_its_stream_stays_open() {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(b"data: 1\n\n").and_then(|()| encoder.flush()).unwrap();
        let open = stream::iter([Ok(encoder.get_ref().clone().into())]).chain(stream::pending());
        assert_eq!(
            decoded("gzip", Body::wrapping(open)).next().await.unwrap().unwrap(),
            "data: 1\n\n"
        );
    }
}
