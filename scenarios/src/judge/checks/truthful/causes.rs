//! An error names its cause, where only the user can remove that.

use crate::{
    judge::{
        facts::{Facts, Firing, within_by},
        ledger::Ledger,
    },
    model::{history::Outcome, scenario::Verb},
    support::text::clip,
};

/// Any of these leads a user to the certificate.
const OF_CERTIFICATES: [&str; 4] = ["cert", "tls", "ssl", "x509"];

pub(super) fn judge(facts: &Facts<'_>, ledger: &mut Ledger<'_>) {
    for op in facts.ops.iter().filter(|op| matches!(op.verb(), Verb::Connect | Verb::Call)) {
        let Some((end, Outcome::Error { message, .. })) = op.answer else { continue };
        let server = facts.server(op.target);
        let during = server.fired_in(op.asked..end);
        let Some(cause) = during.last().filter(|_| during.iter().all(Firing::is_bad_certificate))
        else {
            continue;
        };
        // Only an operation that ends with the refused handshake is known to have failed of it.
        let is_other = !facts.around(end).contains(&cause.at)
            || !server.exchanges_in(op.asked..end).is_empty()
            || facts.gave_up(op).is_some()
            || facts.interrupted(op.target, op.asked + 1..end).is_some();
        // An error that is raised beside the operation reaches the application too.
        let crashes = within_by(&facts.crashes, facts.around(end), |(at, _)| *at);
        let mut said = crashes.iter().map(|(_, error)| *error).chain([message.as_str()]);
        if said.any(|text| OF_CERTIFICATES.iter().any(|word| text.to_lowercase().contains(word))) {
            ledger.met("cause-hidden", end);
        } else if !is_other {
            let message = format_args!(
                "{op} failed because of the server's certificate, and its error says only \"{}\"",
                clip(message, 160)
            );
            ledger.broken("cause-hidden", message, [op.asked, cause.at, end]);
        }
    }
}
