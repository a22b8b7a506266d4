//! The table of figures, as Markdown.

use std::{fmt, time::Duration};

#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
    None,
}

/// An amount of something, which prints with three significant digits.
#[derive(Clone, Copy)]
pub enum Amount {
    Time(Duration),
    Kibibytes(u64),
    /// A number and its unit.
    Of(f64, &'static str),
}

impl Amount {
    fn value(self) -> f64 {
        match self {
            Self::Time(time) => time.as_secs_f64(),
            Self::Kibibytes(size) => size as f64,
            Self::Of(value, _) => value,
        }
    }
}

impl From<Duration> for Amount {
    fn from(time: Duration) -> Self {
        Self::Time(time)
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (value, unit) = match (*self, self.value()) {
            (Self::Time(_), seconds @ ..1e-3) => (seconds * 1e6, "µs"),
            (Self::Time(_), seconds @ ..1.0) => (seconds * 1e3, "ms"),
            (Self::Time(_), seconds) => (seconds, "s"),
            (Self::Kibibytes(_), size) => (size / 1024.0, "MiB"),
            (Self::Of(_, unit), value) => (value, unit),
        };
        write!(f, "{} {unit}", rounded(value))
    }
}

fn rounded(value: f64) -> String {
    match value {
        0.0 => "0".to_owned(),
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => {
            let step = 10f64.powi(value.log10() as i32 - 2);
            let mut digits = format!("{:.0}", (value / step).round() * step);
            (1..digits.len()).rev().skip(2).step_by(3).for_each(|place| digits.insert(place, ','));
            digits
        }
    }
}

#[derive(Default)]
pub struct Table {
    rows: Vec<[String; 6]>,
}

impl Table {
    /// Adds a row whose target is for the ratio of `subject` to `baseline`.
    pub fn ratio<A: Into<Amount>>(
        &mut self,
        measure: &str,
        [subject, baseline]: [A; 2],
        target: Target,
    ) {
        let (subject, baseline) = (subject.into(), baseline.into());
        let ratio = subject.value() / baseline.value();
        let [goal, outcome] = judge(ratio, target, "x");
        let ratio = format!("{}x", rounded(ratio));
        self.rows.push([
            measure.to_owned(),
            subject.to_string(),
            baseline.to_string(),
            ratio,
            goal,
            outcome,
        ]);
    }

    /// Adds a row that has no baseline. `unit` is the target's.
    pub fn absolute(&mut self, measure: &str, subject: Amount, target: Target, unit: &str) {
        let [goal, outcome] = judge(subject.value(), target, unit);
        self.rows.push([
            measure.to_owned(),
            subject.to_string(),
            String::new(),
            String::new(),
            goal,
            outcome,
        ]);
    }
}

fn judge(value: f64, target: Target, unit: &str) -> [String; 2] {
    let (goal, met) = match target {
        Target::AtMost(limit) => (format!("≤ {limit}{unit}"), value <= limit),
        Target::AtLeast(limit) => (format!("≥ {limit}{unit}"), value >= limit),
        Target::None => return Default::default(),
    };
    [goal, if met { "met" } else { "**missed**" }.to_owned()]
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| Measure | Ours | Baseline | Ratio | Target | |\n|---|--:|--:|--:|--:|---|")?;
        self.rows.iter().try_for_each(|row| writeln!(f, "| {} |", row.join(" | ")))
    }
}
