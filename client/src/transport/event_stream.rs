//! Server-sent events, with a limit on their size.

use std::{io, mem, time::Duration};

use bytes::{Buf, Bytes};
use futures::StreamExt;

use crate::net::Body;

pub(super) struct Event {
    /// The event's type, or nothing for a plain message.
    pub name: Vec<u8>,
    pub data: Bytes,
}

impl Event {
    pub fn is_message(&self) -> bool {
        matches!(&self.name[..], b"" | b"message")
    }
}

/// Where and when to pick a stream up again. It outlives the responses that make up the stream.
#[derive(Clone, Default)]
pub(super) struct Position {
    /// The id of the last complete event that had one.
    pub last_id: Option<Vec<u8>>,
    pub retry: Option<Duration>,
}

pub(super) struct EventStream {
    body: Body,
    chunk: Bytes,
    decoder: Decoder,
}

impl EventStream {
    pub fn new(body: Body, limit: usize) -> Self {
        Self { body, chunk: Bytes::new(), decoder: Decoder { limit, ..Decoder::default() } }
    }

    /// The next event, or `None` at the end. One that is too large fails with
    /// [`io::ErrorKind::FileTooLarge`].
    pub async fn next(&mut self, position: &mut Position) -> io::Result<Option<Event>> {
        loop {
            if let Some(event) = self.decoder.decode(&mut self.chunk, position)? {
                return Ok(Some(event));
            }
            // Though it is used up, it would keep its buffer alive while the stream is quiet.
            self.chunk = Bytes::new();
            let Some(chunk) = self.body.next().await.transpose()? else { return Ok(None) };
            self.chunk = chunk;
        }
    }

    pub fn release(self) {
        self.body.release();
    }
}

#[derive(Default)]
struct Decoder {
    limit: usize,
    line: Vec<u8>,
    after_carriage_return: bool,
    name: Vec<u8>,
    data: Vec<u8>,
    id: Option<Vec<u8>>,
}

impl Decoder {
    /// Consumes `chunk` up to the end of the first event in it.
    fn decode(&mut self, chunk: &mut Bytes, position: &mut Position) -> io::Result<Option<Event>> {
        while !chunk.is_empty() {
            if mem::take(&mut self.after_carriage_return) && chunk[0] == b'\n' {
                chunk.advance(1);
            }
            let length =
                chunk.iter().position(|byte| matches!(byte, b'\r' | b'\n')).unwrap_or(chunk.len());
            if self.data.len() + self.line.len() + length
                > self.limit.saturating_add("data: \n".len())
            {
                let message = format!("an event is larger than the limit of {} bytes", self.limit);
                return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
            }
            self.line.extend_from_slice(&chunk.split_to(length));
            if !chunk.is_empty() {
                self.after_carriage_return = chunk.get_u8() == b'\r';
                if let Some(event) = self.end_line(position) {
                    return Ok(Some(event));
                }
            }
        }
        Ok(None)
    }

    fn end_line(&mut self, position: &mut Position) -> Option<Event> {
        let line = mem::take(&mut self.line);
        if line.is_empty() {
            return self.end_event(position);
        }
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
        let mut parts = line.splitn(2, |&byte| byte == b':');
        let (field, value) = (parts.next()?, parts.next().unwrap_or_default());
        let value = value.strip_prefix(b" ").unwrap_or(value);
        match field {
            b"event" => self.name = value.to_vec(),
            b"id" => self.id = Some(value.to_vec()),
            b"retry" => {
                position.retry =
                    Some(Duration::from_millis(str::from_utf8(value).ok()?.parse().ok()?))
            }
            b"data" => {
                self.data.extend_from_slice(value);
                self.data.push(b'\n');
            }
            _ => {}
        }
        None
    }

    fn end_event(&mut self, position: &mut Position) -> Option<Event> {
        if let Some(id) = self.id.take() {
            position.last_id = Some(id).filter(|id| !id.is_empty());
        }
        let (name, mut data) = (mem::take(&mut self.name), mem::take(&mut self.data));
        data.pop().map(|_newline| Event { name, data: data.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(text: &str, chunk_size: usize) -> io::Result<(Vec<Bytes>, Position)> {
        let (mut decoder, mut position) =
            (Decoder { limit: 20, ..Decoder::default() }, Position::default());
        let mut events = Vec::new();
        for mut chunk in text.as_bytes().chunks(chunk_size).map(Bytes::copy_from_slice) {
            while let Some(event) = decoder.decode(&mut chunk, &mut position)? {
                events.push(event.data);
            }
        }
        Ok((events, position))
    }

    #[test]
    fn events_are_the_same_however_they_are_split() {
        let text = concat!(
            "\u{feff}data: a\r\ndata:b\r\n\r\n",
            ": comment\nodd\nretry: soon\n\n",
            "retry: 500\rid: 1\rdata: c\r\r"
        );
        for chunk_size in 1..=text.len() {
            let (events, position) = decode(text, chunk_size).unwrap();
            assert_eq!(events, ["a\nb", "c"]);
            assert_eq!(position.last_id.unwrap(), b"1");
            assert_eq!(position.retry, Some(Duration::from_millis(500)));
        }
    }

    #[test]
    fn random_streams_read_the_same_in_any_chunks_and_with_any_line_ending() {
        let pieces = [
            "data:", "data", "id:", "retry:", "event:", ":", " ", "7", "é", "\u{feff}", "\n", "\n",
            "\n\n",
        ];
        let read = |text: &str, chunk_size| {
            decode(text, chunk_size)
                .ok()
                .map(|(events, position)| (events, position.last_id, position.retry))
        };
        let (mut rng, mut events, mut refused) = (fastrand::Rng::with_seed(1), 0, 0);
        for _ in 0..5_000 {
            let text: String =
                (0..rng.usize(..40)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
            let whole = read(&text, usize::MAX);
            for ending in ["\n", "\r", "\r\n"] {
                assert_eq!(
                    read(&text.replace('\n', ending), rng.usize(1..9)),
                    whole,
                    "{text:?} {ending:?}"
                );
            }
            events += whole.as_ref().map_or(0, |(events, ..)| events.len());
            refused += usize::from(whole.is_none());
        }
        assert!(events > 500 && refused > 500, "{events} events, {refused} refused");
    }

    #[test]
    fn the_id_of_an_unfinished_event_is_not_resumed_from() {
        let (events, position) = decode("id: 1\n\nid: 2\ndata: half", 64).unwrap();
        assert!(events.is_empty());
        assert_eq!(position.last_id.unwrap(), b"1");
    }

    #[test]
    fn the_limit_applies_to_each_event_and_not_to_the_stream() {
        assert_eq!(
            decode(&format!("data: {}\n\n", "x".repeat(20)).repeat(9), 7).unwrap().0.len(),
            9
        );
        assert!(decode(&"x".repeat(99), 7).is_err());
        assert!(decode(&"data: x\n".repeat(99), 7).is_err());
    }
}
