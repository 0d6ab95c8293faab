//! Finds the code that runs in a cluster at rest, and writes the linker script that puts it together.
//!
//! The kernel maps a program in pieces of 64 KiB, so scattered code takes ten times its size in memory. A symbol ends in a hash
//! that each new compiler or dependency changes. So the script goes by a function's crate and name, and takes in its namesakes.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt::Write;
use std::process::Command;
use std::time::Duration;

use hearth_testbed::output;

use crate::harness::kubelet::mirror_flag;
use crate::harness::{Cluster, Registry, Store, binary};
use crate::versus::chart::Chart;

const SCRIPT: &str = "cli/hot-code.ld";
const SETTLING: Duration = Duration::from_secs(10);
const TRACED_SECONDS: &str = "70";
/// A function with more namesakes than this costs less where it is.
const MOST_BYTES_OF_ONE_NAME: u64 = 128 << 10;

struct Function {
    symbol: String,
    /// The one whose compilation made it, which for generic code is not the one that it is written in.
    krate: String,
    bytes: u64,
}

impl Function {
    /// Its crate, and its symbol up to the hash.
    fn name(&self) -> Option<(&str, &str)> {
        let end = self.symbol.rfind("17h").filter(|_| self.symbol.starts_with("_ZN"))?;
        Some((&self.krate, &self.symbol[..end + 3]))
    }
}

pub fn write() {
    let functions = functions();
    assert!(!functions.is_empty(), "the program is stripped; set CARGO_PROFILE_RELEASE_STRIP=false");
    let hot = trace();
    let mut bytes: HashMap<(&str, &str), u64> = HashMap::new();
    for function in &functions {
        if let Some(name) = function.name() {
            *bytes.entry(name).or_default() += function.bytes;
        }
    }
    let mut by_crate: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    let names = functions.iter().filter(|function| hot.contains(&function.symbol)).filter_map(Function::name);
    for (krate, name) in names.filter(|name| bytes[name] <= MOST_BYTES_OF_ONE_NAME) {
        by_crate.entry(krate).or_default().insert(name);
    }

    let mut script = String::from("/* Written by `hack/bench hot-code`. */\nSECTIONS { .text.hot : {\n");
    for (krate, names) in by_crate {
        let files = if krate == "hearth" { "*/hearth-*.o".into() } else { format!("*/lib{krate}-*.rlib:*") };
        writeln!(script, "{files}(").unwrap();
        for name in names {
            writeln!(script, ".text*.{name}*").unwrap();
        }
        script += ")\n";
    }
    script += "} } INSERT BEFORE .text;\n";
    std::fs::write(SCRIPT, script).unwrap();
    println!("{} functions run at rest; wrote {SCRIPT}", hot.len());
}

/// Their symbols.
fn trace() -> HashSet<String> {
    let registry = Registry::start(None);
    let cluster = Cluster::up_with(Store::Embedded, &mirror_flag(&registry));
    Chart::write().install(&cluster.kubeconfig(), "shop");
    std::thread::sleep(SETTLING);
    let tracer = format!("python3 tests/bench/trace_functions.py $pid {TRACED_SECONDS}");
    let script = format!("for pid in $(pgrep -f '^[^ ]*hearth (up|edge) '); do {tracer} | cat & done; wait");
    cluster.on_host(&script).lines().map(String::from).collect()
}

/// A symbol table names the file of each local symbol. Any other is taken to be from the same crate as the local one before it.
fn functions() -> Vec<Function> {
    let table =
        output(Command::new("readelf").args(["--syms", "--wide"]).arg(binary().get_program())).unwrap();
    let mut file = "";
    let mut crates: BTreeMap<u64, &str> = BTreeMap::new();
    let mut found = Vec::new();
    for line in table.lines() {
        let columns = Vec::from_iter(line.split_whitespace());
        match columns[..] {
            [_, _, _, "FILE", _, _, _, name] => file = name.split('.').next().unwrap(),
            [_, address, size, "FUNC", binding, _, section, symbol] if section != "UND" => {
                let address = u64::from_str_radix(address, 16).unwrap();
                if binding == "LOCAL" {
                    crates.insert(address, file);
                }
                // A size that is too large for its column is in hexadecimal.
                found.push((address, size.parse().unwrap_or(u64::from(u32::MAX)), symbol));
            }
            _ => {}
        }
    }
    let function = |(address, bytes, symbol): (u64, u64, &str)| {
        let (_, krate) = crates.range(..=address).next_back()?;
        Some(Function { symbol: symbol.into(), krate: krate.to_string(), bytes })
    };
    found.into_iter().filter_map(function).collect()
}
