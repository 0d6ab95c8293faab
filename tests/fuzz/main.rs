//! One program for all targets, since each takes minutes to link. `hack/fuzz` runs it.

#![no_main]

use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs};

use hearth_parsers::Target;

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("HEARTH_FUZZ_TARGET").expect("HEARTH_FUZZ_TARGET names the target");
    hearth_parsers::target(&name).expect("one of the targets in tests/parsers/src/lib.rs")
});

fn add_samples() {
    let Some(corpus) = env::var_os("HEARTH_FUZZ_CORPUS") else { return };
    for (number, sample) in (TARGET.samples)().iter().enumerate() {
        fs::write(Path::new(&corpus).join(format!("sample-{number}")), sample)
            .expect("the corpus is a folder");
    }
}

libfuzzer_sys::fuzz_target!(init: add_samples(), |input: &[u8]| (TARGET.check)(input));
