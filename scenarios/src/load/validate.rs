//! The rules of a scenario file that its types alone cannot state, and its limits.

use std::{fmt::Display, time::Duration};

use mcp_fault_servers::{Action, Fault, Settings, Span};

use crate::model::{
    rule,
    scenario::{
        Counted, Expectation, Matrix, NetworkFault, NetworkKind, Scenario, Step, Target, Trouble,
        Variant, Verb,
    },
};

const MAX_RUN: Duration = Duration::from_secs(1_000 * 3_600);
const MAX_ITEMS: usize = 256;
const MAX_VARIANTS: usize = 32;
const MAX_AT_ONCE: u32 = 2_000;
const MAX_BYTES: u32 = 8 << 20;
const MAX_LATENCY: Duration = Duration::from_secs(10);
/// Operations and timed faults in one run.
const MAX_EVENTS: u64 = 200_000;

const LOG_LEVELS: [&str; 8] =
    ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];

/// What is wrong, and under which dotted key.
#[derive(Debug)]
pub(super) struct Violation {
    pub key: String,
    pub message: String,
    pub help: Option<String>,
}

type Validation = Result<(), Violation>;

fn invalid(key: &str, message: impl Display) -> Validation {
    Err(Violation { key: key.to_owned(), message: message.to_string(), help: None })
}

fn require(holds: bool, key: &str, message: impl Display) -> Validation {
    if holds { Ok(()) } else { invalid(key, message) }
}

fn under(key: impl Display, result: Validation) -> Validation {
    result.map_err(|violation| Violation { key: format!("{key}.{}", violation.key), ..violation })
}

fn each<T>(key: &str, items: &[T], check: impl Fn(&T) -> Validation) -> Validation {
    require(
        items.len() <= MAX_ITEMS,
        key,
        format_args!("there may be at most {MAX_ITEMS} of `{key}`"),
    )?;
    items
        .iter()
        .enumerate()
        .try_for_each(|(index, item)| under(format_args!("{key}.{index}"), check(item)))
}

/// Refuses each of `keys` that is set although it does not apply.
fn only_for(applies: bool, what: &str, keys: &[(&str, bool)]) -> Validation {
    keys.iter().try_for_each(|(key, set)| {
        require(applies || !set, key, format_args!("`{key}` is only for {what}"))
    })
}

pub(super) fn scenario(file: &Scenario) -> Validation {
    require(!file.about.trim().is_empty(), "about", "`about` must say what the scenario is about")?;
    let too_long = format!("a run may last at most {}", Span::from(MAX_RUN));
    require(file.calm() <= MAX_RUN, "calm", &too_long)?;
    require(file.calm() + file.quiet() <= MAX_RUN, "quiet", &too_long)?;
    require(file.answer_time() <= MAX_RUN, "answers", &too_long)?;
    let earlier = file.live_calm.is_none_or(|live| live.duration() <= file.calm());
    require(earlier, "live_calm", "`live_calm` must not be later than `calm`")?;
    let in_order = file.revisions.is_sorted_by(|earlier, later| earlier < later);
    require(in_order, "revisions", "`revisions` must list each once, the oldest first")?;
    each("sources", &file.sources, |source| {
        let is_web =
            url::Url::parse(source).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
        require(is_web, "", "a source is an http or https URL")
    })?;
    #[cfg(feature = "cli")]
    super::reference::kills(file)?;

    before_calm(file, "begins", file.begins)?;
    rules(file, &file.rules)?;
    server(file, Some(&file.server), &file.faults)?;
    script(file, &file.network, &file.steps, &file.expectations)?;
    if let Some(second) = &file.second {
        under("second", server(file, Some(&second.server), &second.faults))?;
    }
    let few = file.variants.len() <= MAX_VARIANTS;
    require(few, "variant", format_args!("there may be at most {MAX_VARIANTS} variants"))?;
    each("variant", &file.variants, |variant| {
        let name = &variant.name;
        let plain = (1..=40).contains(&name.len())
            && name.chars().all(|c| c.is_alphanumeric() || c == '-' || c == '_');
        require(
            plain,
            "name",
            "a variant needs a `name` of up to 40 letters, digits, `-` and `_`",
        )?;
        let unique = file.variants.iter().filter(|other| other.name == *name).count() == 1;
        require(unique, "name", format_args!("two variants are called `{name}`"))?;
        let is_made = |other: &Variant| {
            file.after.iter().chain(&other.after).any(|it| it.name(Some(&other.name)) == *name)
        };
        let message = format_args!("`after` already makes a variant that is called `{name}`");
        require(!file.variants.iter().any(is_made), "name", message)?;
        rules(file, &variant.rules)?;
        server(file, variant.server.as_ref(), &variant.faults)?;
        script(file, &variant.network, &variant.steps, &variant.expectations)
    })?;
    file.written_versions().iter().enumerate().try_for_each(|(index, (name, version))| match name {
        Some(_) => under(format_args!("variant.{index}"), whole(version)),
        None => whole(version),
    })
}

/// The rules about a scenario with one variant applied.
fn whole(version: &Scenario) -> Validation {
    let runs = !Matrix::default().cases("", version, 0).is_empty();
    require(runs, "transports", "no transport and era is left on which its faults can fire")?;
    after(version)?;
    for step in version.steps.iter().filter(|step| step.server == Target::Main) {
        let subscribes = matches!(step.verb, Verb::Subscribe | Verb::Unsubscribe);
        require(
            !subscribes || version.server.resources,
            "step",
            "a subscription needs `server.resources`",
        )?;
        let has_tokens = step.verb != Verb::RefreshElsewhere || version.server.oauth.is_some();
        require(has_tokens, "step", "`refresh-elsewhere` needs `server.oauth`")?;
    }
    let mut periods: Vec<_> = version
        .network
        .iter()
        .map(|fault| (fault.from, fault.until.unwrap_or(Span::MAX)))
        .collect();
    periods.sort();
    require(
        periods.windows(2).all(|pair| pair[0].1 <= pair[1].0),
        "network",
        "network faults must not overlap",
    )?;
    let times = |every: Option<Span>, from: Span, until: Option<Span>| {
        let until = until.unwrap_or(version.calm().into());
        every.map_or(1, |every| {
            1 + until.as_millis().saturating_sub(from.as_millis()) / every.as_millis().max(1)
        })
    };
    let operations = (version.steps.iter())
        .map(|step| times(step.every, step.at, step.until) * u64::from(step.count.unwrap_or(1)));
    let faults =
        (version.faults.iter().chain(version.second.iter().flat_map(|second| &second.faults)))
            .map(|Fault { when, .. }| times(when.every, when.at.unwrap_or_default(), when.until));
    let rounds = 1 + u64::from(version.after.contains(&Trouble::Itself));
    let events = rounds * operations.chain(faults).sum::<u64>();
    let message = format_args!(
        "its steps and timed faults come to {events} events; the limit is {MAX_EVENTS}"
    );
    require(events <= MAX_EVENTS, "step", message)
}

fn rules(file: &Scenario, names: &[String]) -> Validation {
    let known = || rule::of(file.check).map(|rule| rule.name.as_str());
    each("rules", names, |name| match known().any(|known| known == name) {
        true => Ok(()),
        false => Err(Violation {
            key: String::new(),
            message: format!("`{}` has no rule `{name}`", file.check),
            help: Some(format!("its rules are {}", known().collect::<Vec<_>>().join(", "))),
        }),
    })
}

fn after(version: &Scenario) -> Validation {
    let troubles = &version.after;
    let repeats = (0..troubles.len()).any(|index| troubles[..index].contains(&troubles[index]));
    require(!repeats, "after", "`after` must name each kind of trouble once")?;
    let is_plain = version.second.is_none()
        && version.steps.iter().all(|step| step.entry.is_none() && step.when.is_none());
    let needs = "`after` needs a scenario with one server, and no step with `entry` or `when`";
    require(troubles.is_empty() || is_plain, "after", needs)?;
    let first = version.first_transition(Target::Main);
    let is_late = first.is_some_and(|step| step.verb == Verb::Connect && step.at > Span::ZERO);
    let needs = "`after` needs a client that connects at the start";
    require(troubles.is_empty() || !is_late, "after", needs)?;
    let is_endless = |it: &Fault| matches!(&it.action, Action::Outage(it) if it.lasting.is_none());
    let can_repeat = version.network.is_empty()
        && !version.faults.iter().any(is_endless)
        && version.quiet.is_none()
        && version.steps.iter().all(|step| step.verb != Verb::Close);
    let needs = "`itself` needs a scenario with no `close`, `quiet`, network fault or outage \
                 without `for`";
    require(can_repeat || !troubles.contains(&Trouble::Itself), "after", needs)
}

fn server(file: &Scenario, settings: Option<&Settings>, faults: &[Fault]) -> Validation {
    if let Some(Err(error)) = settings.map(Settings::validate) {
        return invalid("server", error);
    }
    each("fault", faults, |fault| {
        fault.validate().or_else(|error| invalid("", error))?;
        before_calm(file, "when.at", fault.when.at)?;
        before_calm(file, "when.from", fault.when.from)
    })
}

fn script(
    file: &Scenario,
    network: &[NetworkFault],
    steps: &[Step],
    expectations: &[Expectation],
) -> Validation {
    each("network", network, |fault| network_fault(file, fault))?;
    each("step", steps, |each| step(file, each))?;
    each("expect", expectations, |each| expectation(file, each))
}

fn before_calm(file: &Scenario, key: &str, at: Option<Span>) -> Validation {
    let calm = file.live_calm.unwrap_or(file.calm().into());
    require(
        at.is_none_or(|at| at < calm),
        key,
        format_args!("faults end at {calm}; set a later `calm`"),
    )
}

fn within_run(file: &Scenario, key: &str, at: Option<Span>) -> Validation {
    let end = Span::from(file.calm() + file.quiet());
    require(
        at.is_none_or(|at| at <= end),
        key,
        format_args!("the script ends at {end}; set a later `calm`, or `quiet`"),
    )
}

fn in_order(from: Span, until: Option<Span>) -> Validation {
    require(until.is_none_or(|until| from < until), "until", "`until` must come after the start")
}

fn has_server(file: &Scenario, key: &str, server: Target) -> Validation {
    require(server == Target::Main || file.second.is_some(), key, "there is no `[second]` server")
}

fn network_fault(file: &Scenario, fault: &NetworkFault) -> Validation {
    before_calm(file, "from", Some(fault.from))?;
    in_order(fault.from, fault.until)?;
    let slow = fault.kind == NetworkKind::Latency;
    only_for(slow, "`do = \"latency\"`", &[("latency", fault.latency.is_some())])?;
    let sensible = fault
        .latency
        .is_some_and(|latency| latency > Span::ZERO && latency.duration() <= MAX_LATENCY);
    require(
        !slow || sensible,
        "latency",
        format_args!("`latency` must be from 1ms to {}", Span::from(MAX_LATENCY)),
    )
}

fn step(file: &Scenario, step: &Step) -> Validation {
    within_run(file, "at", Some(step.at))?;
    within_run(file, "until", step.until)?;
    in_order(step.at, step.until)?;
    has_server(file, "server", step.server)?;
    has_server(file, "entry", step.entry.unwrap_or_default().leads_to(Target::Main))?;
    require(step.every != Some(Span::ZERO), "every", "`every` must be more than zero")?;
    let few = (1..=MAX_AT_ONCE).contains(&step.count.unwrap_or(1));
    require(few, "count", format_args!("`count` must be from 1 to {MAX_AT_ONCE}"))?;
    let small = step.bytes.unwrap_or(0) <= MAX_BYTES;
    require(small, "bytes", format_args!("`bytes` may be at most {MAX_BYTES}"))?;
    for (key, span) in [
        ("after", step.after),
        ("takes", step.takes),
        ("timeout", step.timeout),
        ("cancel_after", step.cancel_after),
    ] {
        let short = span.is_none_or(|span| span.duration() <= MAX_RUN);
        require(short, key, format_args!("`{key}` may be at most {}", Span::from(MAX_RUN)))?;
    }
    let of_calls = [
        ("tool", step.tool.is_some()),
        ("takes", step.takes.is_some()),
        ("text", step.text.is_some()),
        ("bytes", step.bytes.is_some()),
        ("timeout", step.timeout.is_some()),
    ];
    let can_cancel = matches!(step.verb, Verb::Call | Verb::Connect);
    only_for(can_cancel, "`call` and `connect`", &[("cancel_after", step.cancel_after.is_some())])?;
    only_for(step.verb == Verb::Call, "`do = \"call\"`", &of_calls)?;
    only_for(step.tool() == "sleep", "`tool = \"sleep\"`", &[("takes", step.takes.is_some())])?;
    only_for(step.verb == Verb::Tools, "`do = \"tools\"`", &[("sees", step.sees.is_some())])?;
    let configures = matches!(step.verb, Verb::Connect | Verb::Reconfigure);
    only_for(configures, "`connect` and `reconfigure`", &[("entry", step.entry.is_some())])?;
    let subscribes = matches!(step.verb, Verb::Subscribe | Verb::Unsubscribe);
    only_for(
        subscribes,
        "`subscribe` and `unsubscribe`",
        &[("resource", step.resource.is_some())],
    )?;
    only_for(
        step.verb == Verb::LogLevel,
        "`do = \"log-level\"`",
        &[("level", step.level.is_some())],
    )?;
    let levels = format_args!("`level` is one of {}", LOG_LEVELS.join(", "));
    require(LOG_LEVELS.contains(&step.level()), "level", levels)?;
    only_for(step.every.is_some(), "a step with `every`", &[("until", step.until.is_some())])?;
    only_for(step.when.is_some(), "a step with `when`", &[("after", step.after.is_some())])?;
    only_for(
        step.has_expectation(),
        "a step that expects something",
        &[("everyone", step.everyone)],
    )
}

fn expectation(file: &Scenario, expect: &Expectation) -> Validation {
    has_server(file, "server", expect.server)?;
    within_run(file, "at", expect.at)?;
    within_run(file, "from", expect.from)?;
    in_order(expect.from.unwrap_or_default(), expect.until)?;
    let bounds = [
        ("exactly", expect.exactly.is_some()),
        ("at_least", expect.at_least.is_some()),
        ("at_most", expect.at_most.is_some()),
    ];
    let window = [
        ("from", expect.from.is_some()),
        ("until", expect.until.is_some()),
        ("before", expect.before.is_some()),
    ];
    only_for(expect.count.is_some(), "an expectation with `count`", &[bounds, window].concat())?;
    let filters = [("method", expect.method.is_some()), ("verb", expect.verb.is_some())];
    only_for(expect.count == Some(Counted::Requests), "`count = \"requests\"`", &filters)?;
    only_for(
        expect.count == Some(Counted::Runs),
        "`count = \"runs\"`",
        &[("tool", expect.tool.is_some())],
    )?;
    let Some(count) = expect.count else {
        return require(
            expect.state.is_some() && expect.at.is_some(),
            "",
            "it needs `count`, or `state` and `at`",
        );
    };
    require(expect.at.is_none(), "at", "`at` is only for an expectation without `count`")?;
    only_for(
        count == Counted::States,
        "`count = \"states\"`",
        &[("state", expect.state.is_some())],
    )?;
    match (expect.exactly, expect.at_least, expect.at_most) {
        (None, None | Some(0), None) => {
            invalid("count", "it cannot fail; give `exactly`, `at_least` or `at_most`")
        }
        (None, Some(least), Some(most)) => {
            require(least <= most, "at_most", "`at_most` is below `at_least`")
        }
        (Some(_), least, most) => {
            require(least.or(most).is_none(), "exactly", "`exactly` allows no other bound")
        }
        _ => Ok(()),
    }
}
