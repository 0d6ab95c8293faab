//! What must hold for any input to the parsers that Hearth wrote.
//!
//! `hack/fuzz` gives each target to libFuzzer. The tests here damage its samples at random, with a fixed seed.

#![allow(clippy::unwrap_used, reason = "a failed unwrap is a finding")]

mod archive;
mod guest;
mod samples;
mod text;

#[cfg(test)]
mod tests;

pub struct Target {
    pub name: &'static str,
    /// It panics if the input shows a fault.
    pub check: fn(&[u8]),
    /// Good inputs to start from.
    pub samples: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: [Target; 8] = [
    Target { name: "yaml", check: text::yaml, samples: samples::yaml },
    Target { name: "quantity", check: text::quantity, samples: samples::quantity },
    Target { name: "protobuf", check: hearth_server::fuzz::protobuf, samples: samples::protobuf },
    Target { name: "patch", check: hearth_server::fuzz::patch, samples: samples::patch },
    Target { name: "selector", check: hearth_server::fuzz::selector, samples: samples::selector },
    Target { name: "archive", check: archive::check, samples: archive::samples },
    Target { name: "guest", check: guest::check, samples: guest::samples },
    Target { name: "dns", check: hearth_edge::fuzz::dns, samples: samples::dns },
];

pub fn target(name: &str) -> Option<&'static Target> {
    TARGETS.iter().find(|target| target.name == name)
}
