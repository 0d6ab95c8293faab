//! Has the linker put the code that runs at rest in one place. `hack/bench hot-code` writes the list.

use std::env;

const SCRIPT: &str = "cli/hot-code.ld";

fn main() {
    println!("cargo::rerun-if-changed={SCRIPT}");
    let variable = |name: &str| env::var(name).unwrap_or_default();
    // Some linkers that people choose, such as mold, cannot read it.
    let has_usual_linker =
        variable("RUSTC_LINKER").is_empty() && !variable("CARGO_ENCODED_RUSTFLAGS").contains("link");
    if variable("PROFILE") == "release" && has_usual_linker {
        println!("cargo::rustc-link-arg-bins=-T{}/{SCRIPT}", variable("CARGO_MANIFEST_DIR"));
    }
}
