//! Load from `wrk`.

use hearth_testbed::run;

pub struct Load {
    /// Requests a second.
    pub rate: f64,
    /// The 99th percentile, in milliseconds.
    pub tail: f64,
}

/// With one thread. Every request must succeed.
pub fn load(arguments: &[&str]) -> Load {
    let said = run(&[&["wrk", "--threads=1", "--latency", "--timeout=10s"], arguments].concat());
    assert!(!said.contains("Non-2xx") && !said.contains("Socket errors"), "{said}");
    let after = |label: &str| said.split_whitespace().skip_while(|word| *word != label).nth(1).unwrap();
    let tail = after("99%");
    let (number, unit) = tail.split_at(tail.find(char::is_alphabetic).unwrap());
    let millis = match unit {
        "us" => 0.001,
        "ms" => 1.0,
        "s" => 1000.0,
        _ => panic!("wrk gave a time of {tail}"),
    };
    Load { rate: after("Requests/sec:").parse().unwrap(), tail: number.parse::<f64>().unwrap() * millis }
}
