//! The same work on Kubernetes and on Hearth, in turn.

pub mod chart;
pub mod control;
pub mod fan_out;
pub mod idle;
pub mod image;
pub mod node;
mod reference;

use std::collections::HashMap;

use crate::figures::{median, rounded, with_spread};

/// The measurements of one system, by what was measured.
#[derive(Default)]
struct Results(HashMap<&'static str, Vec<f64>>);

impl Results {
    fn add(&mut self, what: &'static str, value: f64) {
        self.0.entry(what).or_default().push(value);
    }
}

/// How many times better Hearth is meant to be.
#[derive(Clone, Copy)]
enum Target {
    Less(u32),
    More(u32),
    None,
}

/// Whether Kubernetes is to be measured too.
fn has_rival() -> bool {
    std::env::var("HEARTH_BENCH_ALONE").unwrap_or_default().is_empty()
}

fn print_table(title: &str, rows: &[(&str, Target)], kubernetes: &Results, hearth: &Results) {
    println!("\n| {title} | Kubernetes | Hearth | Ratio | Target |\n|---|---|---|---|---|");
    for (what, target) in rows {
        let [theirs, ours] = [kubernetes, hearth].map(|results| results.0.get(what));
        let cell = |values: Option<&Vec<f64>>| values.map_or("-".into(), |values| with_spread(values));
        let ratio = theirs.zip(ours).map(|(theirs, ours)| match target {
            Target::More(_) => median(ours) / median(theirs),
            Target::Less(_) | Target::None => median(theirs) / median(ours),
        });
        let verdict = match (target, ratio) {
            (Target::Less(times) | Target::More(times), Some(ratio)) => {
                format!("{times}: {}", if ratio >= f64::from(*times) { "met" } else { "**missed**" })
            }
            _ => "-".into(),
        };
        println!(
            "| {what} | {} | {} | {} | {verdict} |",
            cell(theirs),
            cell(ours),
            ratio.map_or("-".into(), rounded)
        );
    }
}
