//! Adapters for programs that have no library API: finished agents, and bridges. Each is this
//! binary in a process of its own, which starts the program and speaks the adapter protocol for it.

pub(crate) mod agent;
pub(crate) mod bridge;
mod program;

use std::collections::BTreeMap;

use futures::{StreamExt, stream::FuturesUnordered};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::{
    model::adapter::{Failure, Line, Op, Profile, Request},
    subject::Lines,
};

/// A program behind an adapter of ours.
pub(crate) trait Hosted {
    fn profile(&self) -> Profile;
    /// Performs any operation but `cancel`, which `cancelled` passes on.
    async fn perform(&self, op: Op, cancelled: CancellationToken) -> Result<Value, Failure>;
}

/// Lets operations overlap, until there are no more requests.
pub(crate) async fn serve(
    client: &impl Hosted,
    mut requests: mpsc::UnboundedReceiver<Request>,
    lines: Lines,
) {
    let (mut running, mut open) = (FuturesUnordered::new(), BTreeMap::new());
    loop {
        tokio::select! {
            biased;
            Some((id, result)) = running.next() => {
                open.remove(&id);
                let _ = lines.send(Line::Reply { id, result });
            }
            request = requests.recv() => match request {
                None => return,
                Some(Request { op: Op::Cancel { target }, .. }) => {
                    open.get(&target).into_iter().for_each(CancellationToken::cancel);
                }
                Some(Request { id, op, .. }) => {
                    let cancelled = open.entry(id).or_default().clone();
                    running.push(async move { (id, client.perform(op, cancelled).await) });
                }
            },
        }
    }
}

/// Makes a word safe to report, if its name says that it may be a secret.
fn without_secret(name: &str, value: Value) -> Value {
    let name = name.to_lowercase();
    let is_secret =
        ["key", "token", "secret", "password", "authorization"].iter().any(|it| name.contains(it));
    if is_secret && value.is_string() { "(hidden)".into() } else { value }
}

/// A command as a report shows it. The value of an option such as `--api-key` is hidden.
fn shown_command(words: &[String]) -> Value {
    let before = [""].into_iter().chain(words.iter().map(String::as_str));
    let shown = words.iter().zip(before).map(|(word, before)| {
        let hide = |name: &str, text: &str| without_secret(name, text.into()) != text;
        match word.split_once(['=', ':']) {
            Some((name, value)) if hide(name, value) => format!("{name}=(hidden)"),
            _ if before.starts_with('-') && !before.contains('=') && hide(before, word) => {
                "(hidden)".to_owned()
            }
            _ => word.clone(),
        }
    });
    Vec::from_iter(shown).join(" ").into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_reported_command_holds_no_secret() {
        let words = "bridge --api-key s1 --token=s2 --header Authorization:s3 --port 80 {url}";
        let shown = super::shown_command(&Vec::from_iter(words.split(' ').map(String::from)));
        assert_eq!(
            shown,
            "bridge --api-key (hidden) --token=(hidden) --header Authorization=(hidden) --port 80 \
             {url}"
        );
    }
}
