//! Just enough HTTP/1.1, written here because faults need control of every byte.

use std::fmt::Write;

use bytes::{Buf, Bytes, BytesMut};
use httparse::Status;
use serde_json::Value;

use super::MAX_INPUT;

const MAX_HEAD: usize = 64 << 10;
const MAX_HEADERS: usize = 100;

pub(crate) const LAST_CHUNK: &[u8] = b"0\r\n\r\n";
pub(crate) const EVENT_STREAM: &str = "text/event-stream";
pub(crate) const JSON: &str = "application/json";

/// Headers in order, with names in lower case.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Headers(Vec<(String, String)>);

impl Headers {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    /// Replaces the header, or removes it if `value` is empty.
    pub fn set(&mut self, name: &str, value: impl Into<String>) {
        let (name, value) = (name.to_ascii_lowercase(), value.into());
        self.0.retain(|(known, _)| *known != name);
        if !value.is_empty() {
            self.0.push((name, value));
        }
    }

    /// The value of a cookie.
    pub fn cookie(&self, name: &str) -> Option<&str> {
        let lines = self.0.iter().filter(|(known, _)| known == "cookie");
        let mut pairs = lines.flat_map(|(_, line)| line.split(';'));
        pairs.find_map(|pair| pair.trim().strip_prefix(name)?.strip_prefix('='))
    }

    /// Whether a comma-separated header has this item, parameters aside.
    pub fn has_item(&self, name: &str, item: &str) -> bool {
        let items = self
            .0
            .iter()
            .filter(|(known, _)| known == name)
            .flat_map(|(_, value)| value.split(','));
        items
            .filter_map(|listed| listed.split(';').next())
            .any(|listed| listed.trim().eq_ignore_ascii_case(item))
    }
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Request {
    pub verb: String,
    pub path: String,
    pub query: String,
    pub headers: Headers,
    pub body: Bytes,
}

impl Request {
    pub fn query_value(&self, key: &str) -> Option<String> {
        form_value(self.query.as_bytes(), key)
    }

    /// The origin by which the client knows this server.
    pub fn origin(&self) -> String {
        format!("http://{}", self.headers.get("host").unwrap_or("localhost"))
    }
}

pub(crate) fn form_value(form: &[u8], key: &str) -> Option<String> {
    url::form_urlencoded::parse(form)
        .find(|(known, _)| known == key)
        .map(|(_, value)| value.into_owned())
}

/// Takes one whole request off the front of `input`. The error is the status that refuses it.
pub(crate) fn parse(input: &mut BytesMut) -> Result<Option<Request>, u16> {
    let Some((mut request, head_len)) = parse_head(input)? else { return Ok(None) };
    let rest = &input[head_len..];
    let body = if request.headers.has_item("transfer-encoding", "chunked") {
        parse_chunks(rest)?
    } else {
        let len: usize =
            request.headers.get("content-length").unwrap_or("0").parse().map_err(|_| 400_u16)?;
        if len > MAX_INPUT {
            return Err(413);
        }
        rest.get(..len).map(|body| (body.to_vec(), len))
    };
    let Some((body, body_len)) = body else {
        // A chunk's extension or a trailer can go on without ever stating a size.
        return if rest.len() > MAX_INPUT + MAX_HEAD { Err(413) } else { Ok(None) };
    };
    input.advance(head_len + body_len);
    request.body = body.into();
    Ok(Some(request))
}

fn parse_head(input: &[u8]) -> Result<Option<(Request, usize)>, u16> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut head = httparse::Request::new(&mut headers);
    let len = match head.parse(&input[..input.len().min(MAX_HEAD)]) {
        Ok(Status::Complete(len)) => len,
        Ok(Status::Partial) if input.len() < MAX_HEAD => return Ok(None),
        Ok(Status::Partial) | Err(httparse::Error::TooManyHeaders) => return Err(431),
        Err(_) => return Err(400),
    };
    let target = head.path.unwrap_or_default();
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let text = |header: &httparse::Header| {
        (header.name.to_ascii_lowercase(), String::from_utf8_lossy(header.value).into_owned())
    };
    let request = Request {
        verb: head.method.unwrap_or_default().into(),
        path: path.into(),
        query: query.into(),
        headers: Headers(head.headers.iter().map(text).collect()),
        body: Bytes::new(),
    };
    Ok(Some((request, len)))
}

/// A chunked body and the length of its encoding, once all of it is there.
fn parse_chunks(input: &[u8]) -> Result<Option<(Vec<u8>, usize)>, u16> {
    let (mut chunks, mut offset) = (Vec::new(), 0);
    loop {
        let Status::Complete((used, size)) =
            httparse::parse_chunk_size(&input[offset..]).map_err(|_| 400_u16)?
        else {
            return Ok(None);
        };
        offset += used;
        let size = usize::try_from(size)
            .ok()
            .filter(|size| size.saturating_add(offset) <= MAX_INPUT)
            .ok_or(413_u16)?;
        if size == 0 {
            break;
        }
        let Some(chunk) = input.get(offset..offset + size + 2) else { return Ok(None) };
        chunks.push(chunk.strip_suffix(b"\r\n").ok_or(400_u16)?);
        offset += size + 2;
    }
    match httparse::parse_headers(&input[offset..], &mut [httparse::EMPTY_HEADER; MAX_HEADERS]) {
        Ok(Status::Complete((trailers_len, _))) => {
            Ok(Some((chunks.concat(), offset + trailers_len)))
        }
        Ok(Status::Partial) => Ok(None),
        Err(_) => Err(400),
    }
}

pub(crate) fn head(status: u16, headers: &Headers) -> Bytes {
    let reason =
        http::StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason());
    let mut head = format!("HTTP/1.1 {status} {}\r\n", reason.unwrap_or("Unknown"));
    for (name, value) in &headers.0 {
        let _ = write!(head, "{name}: {value}\r\n");
    }
    (head + "\r\n").into()
}

pub(crate) fn chunk(data: &[u8]) -> Bytes {
    [format!("{:x}\r\n", data.len()).as_bytes(), data, b"\r\n"].concat().into()
}

/// What a request is answered with. On stdio only the body counts.
#[derive(Debug)]
pub(crate) struct Reply {
    pub status: u16,
    pub headers: Headers,
    pub body: Body,
}

#[derive(Debug)]
pub(crate) enum Body {
    Empty,
    /// A JSON-RPC message.
    Message(Value),
    /// Anything else.
    Text(String),
}

impl Reply {
    pub fn new(status: u16, body: Body) -> Self {
        Self { status, headers: Headers::default(), body }
    }

    pub fn empty(status: u16) -> Self {
        Self::new(status, Body::Empty)
    }

    pub fn document(status: u16, document: &Value) -> Self {
        Self::new(status, Body::Text(document.to_string()))
    }

    pub fn header(mut self, name: &str, value: impl Into<String>) -> Self {
        self.headers.set(name, value);
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CHUNKED: &[u8] =
        b"POST /mcp?a=b%20c HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n1\r\n!\r\n\
          0\r\n\r\n";

    #[test]
    fn a_request_is_taken_only_once_it_is_whole() {
        for len in 0..CHUNKED.len() {
            assert_eq!(parse(&mut CHUNKED[..len].into()), Ok(None), "{len} bytes");
        }
        let mut input = BytesMut::from(&[CHUNKED, b"GET"].concat()[..]);
        let request = parse(&mut input).unwrap().unwrap();
        assert_eq!(
            (&request.body[..], request.query_value("a").as_deref()),
            (&b"hi!"[..], Some("b c"))
        );
        assert_eq!(&input[..], b"GET");
    }

    #[test]
    fn oversized_requests_are_refused_before_they_arrive() {
        let refusal = |text: String| parse(&mut text.as_str().into()).unwrap_err();
        assert_eq!(
            refusal(format!("POST / HTTP/1.1\r\ncontent-length: {}\r\n\r\n", MAX_INPUT + 1)),
            413
        );
        assert_eq!(
            refusal(
                "POST / HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\nffffffffffffffff\r\n".into()
            ),
            413
        );
        assert_eq!(refusal(format!("GET / HTTP/1.1\r\nx: {}", "y".repeat(MAX_HEAD))), 431);
    }

    #[test]
    fn a_chunked_body_that_never_ends_is_refused() {
        for start in ["1;", "0\r\ntrailer: "] {
            let endless = "x".repeat(MAX_INPUT + MAX_HEAD);
            let text =
                format!("POST / HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n{start}{endless}");
            assert_eq!(parse(&mut text.as_str().into()), Err(413), "{start}");
        }
    }
}
