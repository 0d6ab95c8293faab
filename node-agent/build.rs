//! Builds the guest daemon as a static program, for the agent to carry inside itself.
//!
//! It must run in images with no C library, so it needs flags that the rest of Hearth must not have. Cargo
//! cannot set those for one binary in a way that survives `cargo install`, so this runs a second Cargo.

use std::env;
use std::error::Error;
use std::path::PathBuf;
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    for input in ["guest/src", "guest/Cargo.toml", "../api/sandbox", "../Cargo.lock"] {
        println!("cargo::rerun-if-changed={input}");
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let target = env::var("TARGET")?;
    // Beside `debug` and `release`, so that all profiles share one build of it.
    let build = out.ancestors().nth(4).unwrap_or(&out).join("guest-daemon");
    let status = Command::new(env::var("CARGO")?)
        .args(["build", "--manifest-path=guest/Cargo.toml", "--bin=hearth-guest", "--profile=guest"])
        // With a target named, the flags do not reach procedural macros, which cannot be static.
        .args(["--target", &target, "--target-dir"])
        .arg(&build)
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static")
        .env("CARGO_BUILD_BUILD_DIR", &build)
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()?;
    if !status.success() {
        return Err(
            "the guest daemon did not build; it needs the static C library (libc6-dev or glibc-static)"
                .into(),
        );
    }
    std::fs::copy(build.join(target).join("guest/hearth-guest"), out.join("hearth-guest"))?;
    Ok(())
}
