//! Draws recovery lag and attempts against the length of the outage, side by side, as SVG.

use crate::recovery::{OUTAGES, Recovery, Series};

const WIDTH: f64 = 900.0;
const HEIGHT: f64 = 400.0;
/// The plots' edges.
const TOP: f64 = 44.0;
const BOTTOM: f64 = 290.0;
const PLOT_WIDTH: f64 = 350.0;
/// A colour and a dash pattern for each series. The colours stay apart for colour-blind readers.
const PENS: [(&str, &str); 5] = [
    ("#0072b2", "none"),
    ("#0072b2", "2 4"),
    ("#777777", "8 4"),
    ("#e69f00", "none"),
    ("#cc4400", "none"),
];

/// The line above the lag's scale, for a client that does not come back.
const NEVER: f64 = 4.0;

struct Panel {
    title: &'static str,
    left: f64,
    /// The grid's lines from the bottom up, each with its label.
    grid: Vec<(f64, String)>,
    height: fn(&Recovery) -> f64,
}

pub fn draw(all: &[Series]) -> String {
    let lag = Panel {
        title: "From the server's return to the first successful call",
        left: 66.0,
        grid: (-2..)
            .zip(["10 ms", "100 ms", "1 s", "10 s", "100 s", "1,000 s", "never"])
            .map(line)
            .collect(),
        height: |outcome| outcome.lag.map_or(NEVER, |lag| lag.as_secs_f64().log10().max(-2.0)),
    };
    let most = all.iter().flat_map(|series| &series.outcomes).map(|outcome| outcome.attempts).max();
    let step = most.unwrap_or(0).div_ceil(50).max(1) as i32 * 10;
    let attempts = Panel {
        title: "Connection attempts during the outage",
        left: 516.0,
        grid: (0..=5).map(|n| line((n * step, n * step))).collect(),
        height: |outcome| outcome.attempts as f64,
    };
    let mut parts = vec![
        format!(
            "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {WIDTH} {HEIGHT}' role='img' \
             font-family='system-ui, sans-serif' font-size='12' fill='#222'>"
        ),
        "<title>Recovery lag and connection attempts against the length of the outage</title>"
            .to_owned(),
        "<rect width='100%' height='100%' fill='#fff'/>".to_owned(),
    ];
    for panel in [lag, attempts] {
        parts.extend(panel.axes());
        // The first series is drawn last, on top.
        parts.extend(all.iter().zip(PENS).rev().map(|(series, pen)| panel.curve(series, pen)));
    }
    for (place, (series, pen)) in all.iter().zip(PENS).enumerate() {
        let (x, y) = (66.0 + 280.0 * (place % 3) as f64, 360.0 + 22.0 * (place / 3) as f64);
        parts.extend([
            stroke(&[(x, y - 4.0), (x + 32.0, y - 4.0)], pen),
            text(x + 42.0, y, "start", &series.name),
        ]);
    }
    parts.join("\n") + "\n</svg>\n"
}

impl Panel {
    fn x(&self, outage_ms: u64) -> f64 {
        let [(_, shortest), .., (_, longest)] = OUTAGES;
        self.left
            + PLOT_WIDTH
                * (outage_ms as f64 / shortest as f64).log(longest as f64 / shortest as f64)
    }

    fn y(&self, height: f64) -> f64 {
        let (low, high) = (self.grid[0].0, self.grid[self.grid.len() - 1].0);
        BOTTOM - (BOTTOM - TOP) * (height - low) / (high - low)
    }

    fn axes(&self) -> Vec<String> {
        let (left, middle) = (self.left, self.left + PLOT_WIDTH / 2.0);
        let mut parts = vec![
            format!(
                "<g font-weight='600' font-size='13'>{}</g>",
                text(middle, 22.0, "middle", self.title)
            ),
            text(middle, BOTTOM + 38.0, "middle", "Length of the outage"),
        ];
        for (height, label) in &self.grid {
            let y = self.y(*height);
            parts.push(format!("<path d='M{left} {y:.1}h{PLOT_WIDTH}' stroke='#ddd'/>"));
            parts.push(text(left - 10.0, y + 4.0, "end", label));
        }
        parts.extend(OUTAGES.map(|(name, ms)| text(self.x(ms), BOTTOM + 20.0, "middle", name)));
        parts
    }

    fn curve(&self, series: &Series, pen: (&str, &str)) -> String {
        let point = |(outcome, (_, ms))| (self.x(ms), self.y((self.height)(outcome)));
        stroke(&series.outcomes.iter().zip(OUTAGES).map(point).collect::<Vec<_>>(), pen)
    }
}

fn line((height, label): (i32, impl ToString)) -> (f64, String) {
    (height.into(), label.to_string())
}

fn stroke(points: &[(f64, f64)], (colour, dashes): (&str, &str)) -> String {
    let path: Vec<_> = points.iter().map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
    let dots: String =
        points.iter().map(|(x, y)| format!("<circle cx='{x:.1}' cy='{y:.1}' r='3'/>")).collect();
    format!(
        "<g fill='{colour}'><polyline points='{}' fill='none' stroke='{colour}' stroke-width='2' \
         stroke-dasharray='{dashes}'/>{dots}</g>",
        path.join(" ")
    )
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;");
    format!("<text x='{x:.1}' y='{y:.1}' text-anchor='{anchor}'>{words}</text>")
}
