use serde_json::json;

use crate::{
    judge::{Coverage, story::*},
    model::{
        check::Check::Credentials,
        history::{Asked, Event},
        scenario::{ConfigEntry, Target, Verb},
    },
};

const HOUR: u64 = 3_600_000;

fn logged_in(fault: &str) -> HistoryBuilder {
    let faults = if fault.is_empty() { String::new() } else { format!("[[fault]]\n{fault}") };
    let mut story = HistoryBuilder::http().with(&format!("server.oauth = {{}}\n{faults}"));
    story.connect().wait(HOUR);
    story
}

impl HistoryBuilder {
    fn token_request(&mut self) -> u64 {
        self.receive(json!(null), json!({"verb": "POST", "oauth": "token"}))
    }

    fn refresh(&mut self, outcome: &str) -> u64 {
        let exchange = self.token_request();
        self.server(
            json!({"type": "grant", "exchange": exchange, "grant": "refresh", "outcome": outcome}),
        );
        exchange
    }

    fn login(&mut self) -> &mut Self {
        self.push(Event::Login {})
    }
}

#[test]
fn a_spent_refresh_token_may_be_sent_again_only_if_its_answer_was_lost() {
    for (fault, findings) in [("do.cut = {}", &[][..]), ("do.stall.for = '2s'", &["already spent"])]
    {
        let mut story = logged_in(fault);
        let exchange = story.refresh("granted");
        story.fault(Some(exchange)).refresh("reused");
        story.assert_finds(Credentials, findings);
    }
}

#[test]
fn an_outage_is_no_reason_for_a_login_but_a_refusal_is() {
    for (status, findings) in [(503, &["refresh token was good"][..]), (400, &[])] {
        let mut story = logged_in(&format!("do.override.status = {status}"));
        story.call("echo", None);
        let exchange = story.token_request();
        story.fault(Some(exchange)).status(exchange, status, None).login();
        story.assert_finds(Credentials, findings);
    }
}

#[test]
fn an_expiry_is_no_reason_for_a_login_unless_the_new_token_never_worked() {
    for (worked, age, findings) in
        [(true, 101, &["refresh token was good"][..]), (true, 100, &[]), (false, 101, &[])]
    {
        let mut story = logged_in("do.mutate = 'expire-tokens'");
        let call = story.call("echo", None);
        story.refresh("granted");
        if worked {
            let exchange = story.arrives(call);
            story.status(exchange, 200, None);
        }
        story.wait(age).fault(None).login().assert_finds(Credentials, findings);
    }
}

#[test]
fn a_login_after_revocation_needs_somebody_who_asked() {
    let mut story = logged_in("do.mutate = 'revoke-tokens'");
    let call = story.fault(None).call("echo", None);
    story.fail(call).wait(59_000).login().assert_finds(Credentials, &[]);
    story.wait(1_000).login().assert_finds(Credentials, &["in the background"]);
}

#[test]
fn refreshing_ahead_of_expiry_is_fine_and_refreshing_new_tokens_is_not() {
    for (gap, findings) in [(HOUR / 2, &[][..]), (HOUR / 3, &["keeps refreshing"])] {
        let mut story = logged_in("");
        (0..4).for_each(|_| _ = story.wait(gap).refresh("granted"));
        story.assert_finds(Credentials, findings);
    }
}

#[test]
fn one_call_earns_a_dozen_fruitless_rounds() {
    let mut story = logged_in("");
    story.call("echo", None);
    (0..12).for_each(|_| _ = story.token_request());
    story.assert_finds(Credentials, &[]);
    story.token_request();
    story.assert_finds(Credentials, &["13 times within a minute"]);
}

#[test]
fn a_run_that_never_needed_a_token_proves_nothing() {
    assert_eq!(logged_in("").coverage(Credentials), Coverage::of(false));
}

#[test]
fn one_refresh_gives_it_something_to_judge() {
    let mut story = logged_in("");
    story.refresh("granted");
    assert_eq!(story.coverage(Credentials), Coverage::Judged);
}

#[test]
fn a_close_may_lose_a_tokens_answer_unless_it_is_another_servers() {
    for (closed, findings) in [(Target::Main, &[][..]), (Target::Second, &["already spent"])] {
        let mut story = logged_in("");
        story.refresh("granted");
        story.at(closed).close().at(Target::Main).refresh("reused");
        story.assert_finds(Credentials, findings);
    }
}

#[test]
fn a_fault_excuses_a_second_use_only_if_it_may_have_lost_the_grant() {
    let spent: &[&str] = &["already spent"];
    for (fault, after_grant, findings) in [
        ("do.override.status = 400", true, &[][..]),
        ("do.override.status = 400", false, spent),
        ("do.corrupt = 'truncated'", true, &[]),
        ("do.corrupt = 'truncated'", false, spent),
        ("do.cut = {}", false, spent),
        ("do.stall.for = '6s'", true, &[]),
        ("do.stall = { what = 'connection', for = '2s' }", true, &[]),
    ] {
        let mut story = logged_in(fault);
        let granted = story.refresh("granted");
        let hit = if after_grant { granted } else { story.token_request() };
        story.fault(Some(hit)).refresh("reused");
        story.assert_finds(Credentials, findings);
    }
}

#[test]
fn a_404_casts_doubt_on_the_credentials_only_at_the_token_endpoint() {
    let needless: &[&str] = &["refresh token was good"];
    for (status, at_endpoint, findings) in
        [(404, true, &[][..]), (404, false, needless), (401, false, &[])]
    {
        let mut story = logged_in(&format!("do.override.status = {status}"));
        let call = story.call("echo", None);
        let hit = if at_endpoint { story.token_request() } else { story.arrives(call) };
        story.fault(Some(hit)).login().assert_finds(Credentials, findings);
    }
}

#[test]
fn a_client_that_may_never_have_had_a_token_may_ask_for_a_login() {
    let mut logged_out = logged_in("");
    logged_out.ask(Asked { op: Verb::Connect, entry: ConfigEntry::LoggedOut, ..Asked::default() });
    logged_out.login().assert_finds(Credentials, &[]);

    let mut cut_off = HistoryBuilder::http().with(&format!("server.oauth = {{}}\n{PARTITION}"));
    cut_off.connect().refresh("granted");
    cut_off.login().assert_finds(Credentials, &[]);
}

#[test]
fn a_token_that_the_server_refused_may_be_refreshed_at_once() {
    for (status, findings) in [(401, &[][..]), (403, &[]), (500, &["keeps refreshing"])] {
        let mut story = logged_in("");
        for _ in 0..4 {
            let request = story.request("ping");
            story.status(request, status, None).refresh("granted");
        }
        story.assert_finds(Credentials, findings);
    }
}

#[test]
fn two_early_refreshes_in_a_row_are_let_pass() {
    let mut story = logged_in("");
    (0..3).for_each(|_| _ = story.refresh("granted"));
    story.assert_finds(Credentials, &[]);
    story.refresh("granted");
    story.assert_finds(Credentials, &["keeps refreshing"]);
}

#[test]
fn rounds_are_fruitless_until_the_server_itself_takes_a_request_or_a_minute_passes() {
    let in_vain: &[&str] = &["11 times within a minute"];
    for (gap, oauth, status, findings) in [
        (0, None, 200, &[][..]),
        (0, None, 401, in_vain),
        (0, Some("metadata"), 200, in_vain),
        (6_000, None, 401, &[]),
    ] {
        let mut story = logged_in("");
        for _ in 0..11 {
            let request =
                story.wait(gap).receive(json!(null), json!({"verb": "GET", "oauth": oauth}));
            story.status(request, status, None).token_request();
        }
        story.assert_finds(Credentials, findings);
    }
}
