//! What the program says about itself, each from the code that it describes.

use std::time::Duration;

use anyhow::Result;
use clap::{Arg, Command};
use hearth_sandbox::limits as guest;
use hearth_types::{Quantity, limits as api};
use serde_json::{Value, json};

use crate::output::{CODES, say, table};
use crate::{BAD_USAGE, FAILED, FAILED_OURSELVES, PASS_CODES_ON, READER_LEFT};

pub fn manifest(mut program: Command) -> Result<Value> {
    program.build();
    let is_shown = |command: &&Command| !command.is_hide_set() && command.get_name() != "help";
    let manifest = json!({
        "name": program.get_name(),
        "version": program.get_version(),
        "commands": program.get_subcommands().filter(is_shown).map(describe).collect::<Vec<_>>(),
        "error_codes": CODES.map(|(code, meaning, _)| json!({"code": code, "meaning": meaning})),
    });
    say(format_args!("{manifest:#}"))?;
    Ok(manifest)
}

fn describe(command: &Command) -> Value {
    let (arguments, flags): (Vec<&Arg>, Vec<&Arg>) =
        command.get_arguments().filter(|arg| !arg.is_hide_set()).partition(|arg| arg.is_positional());
    let exit_codes = if command.get_name() == "diff" {
        json!({"0": "nothing differs", "1": "something differs", FAILED_OURSELVES.to_string(): "it failed"})
    } else if PASS_CODES_ON.contains(&command.get_name()) {
        json!({
            "124": "the command ran out of time",
            FAILED_OURSELVES.to_string(): "Hearth itself failed, or lost output",
            "126": "the command cannot be run",
            "127": "the command was not found",
            READER_LEFT.to_string(): "the reader of its output left before the command had ended",
            "other": "the command's own, or 128 plus the signal that ended it",
        })
    } else {
        json!({"0": "it worked", FAILED.to_string(): "it failed", BAD_USAGE.to_string(): "the arguments are wrong"})
    };
    json!({
        "name": command.get_name(),
        "about": command.get_about().map(ToString::to_string),
        "arguments": arguments.into_iter().map(describe_argument).collect::<Vec<_>>(),
        "flags": flags.into_iter().map(describe_argument).collect::<Vec<_>>(),
        "exit_codes": exit_codes,
        "commands": command.get_subcommands().filter(|inner| inner.get_name() != "help").map(describe).collect::<Vec<_>>(),
    })
}

fn describe_argument(arg: &Arg) -> Value {
    json!({
        "name": arg.get_long().map_or_else(|| arg.get_id().to_string(), |long| format!("--{long}")),
        "short": arg.get_short().map(|short| format!("-{short}")),
        "help": arg.get_help().map(ToString::to_string),
        "required": arg.is_required_set(),
        "takes_value": arg.get_action().takes_values(),
        "repeats": matches!(arg.get_action(), clap::ArgAction::Append),
        "values": arg.get_possible_values().iter().map(clap::builder::PossibleValue::get_name).collect::<Vec<_>>(),
        "default": arg.get_default_values().first().map(|value| value.to_string_lossy()),
        "env": arg.get_env().map(|name| name.to_string_lossy()),
    })
}

pub fn limits() -> Result<Value> {
    let bytes = |name, count: u64, what| (name, count, Quantity::from_bytes(count).to_string(), what);
    let count = |name, count: usize, what| (name, count as u64, count.to_string(), what);
    let seconds =
        |name, length: Duration, what| (name, length.as_secs(), format!("{}s", length.as_secs()), what);
    let limits = [
        bytes("request_bytes", api::REQUEST_BYTES as u64, "one request for objects"),
        bytes("object_bytes", api::OBJECT_BYTES as u64, "one object"),
        bytes("data_bytes", api::DATA_BYTES as u64, "the values of one Secret or ConfigMap"),
        bytes("annotation_bytes", api::ANNOTATION_BYTES as u64, "the annotations of one object"),
        count("nesting", api::NESTING, "levels in one document"),
        bytes("alias_bytes", api::ALIAS_BYTES as u64, "what YAML anchors and aliases expand to"),
        bytes("manifest_bytes", api::MANIFEST_BYTES as u64, "one manifest file"),
        count("replicas", api::REPLICAS as usize, "the Machines of one App"),
        bytes("blob_bytes", api::BLOB_BYTES, "one Snapshot, or one layer of an Image, compressed"),
        bytes("source_bytes", api::SOURCE_BYTES, "the files of a folder that is deployed"),
        bytes("build_file_bytes", api::BUILD_FILE_BYTES as u64, "one build file"),
        count("volumes", api::VOLUMES, "the Volumes of one Machine"),
        count("synced_objects", api::SYNCED_OBJECTS, "the objects of one GitSync"),
        bytes("synced_bytes", api::SYNCED_BYTES as u64, "those objects in memory"),
        bytes(
            "inventory_bytes",
            api::INVENTORY_BYTES as u64,
            "the names of those objects and of their files",
        ),
        bytes("repository_bytes", api::REPOSITORY_BYTES, "one fetch of a GitSync, compressed"),
        count("forks", api::FORKS.into(), "the Machines of one fork"),
        bytes("index_bytes", api::INDEX_BYTES as u64, "one blob that names other blobs"),
        count("layers", api::LAYERS, "the layers of one image"),
        bytes("default_replay_bytes", guest::REPLAY_BYTES, "the output that is kept of one exec"),
        bytes("max_replay_bytes", guest::MAX_REPLAY_BYTES, "the most that an exec may ask to have kept"),
        bytes("poll_bytes", guest::POLL_BYTES, "what a poll returns of each stream"),
        bytes("stdin_write_bytes", guest::STDIN_WRITE_BYTES as u64, "one write to an exec's input"),
        seconds("stdin_write_seconds", guest::STDIN_WRITE_TIMEOUT, "how long such a write waits"),
        seconds("reader_stall_seconds", guest::READER_STALL, "how long a stalled reader may hold up an exec"),
        seconds("kill_grace_seconds", guest::KILL_GRACE, "from SIGTERM to SIGKILL for an exec"),
        count("running_execs", guest::RUNNING_EXECS, "execs that run at once in one Machine"),
        count("unacked_execs", guest::UNACKED_EXECS, "results that one Machine keeps for their ack"),
        bytes("unacked_bytes", guest::UNACKED_BYTES, "the output of those results together"),
        seconds("acked_kept_seconds", guest::ACKED_KEPT, "how long an exec's ID is known after its ack"),
        bytes("transfer_bytes", guest::TRANSFER_BYTES, "one file, archive or image layer"),
        count("archive_members", guest::ARCHIVE_MEMBERS, "the files of one archive or image layer"),
        count("listing_entries", guest::LISTING_ENTRIES, "one folder's listing"),
        count("watches", guest::WATCHES, "watches of folders in one Machine"),
        bytes("disk_reserve_bytes", guest::DISK_RESERVE_BYTES, "the free space that an upload must leave"),
    ];
    table(
        limits
            .iter()
            .map(|(name, _, shown, what)| vec![(*name).to_owned(), shown.clone(), (*what).to_owned()]),
    )?;
    Ok(limits.into_iter().map(|(name, value, ..)| (name.to_owned(), Value::from(value))).collect())
}

pub fn completions(shell: clap_complete::Shell, mut program: Command) -> Result<Value> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut program, "hearth", &mut script);
    let script = String::from_utf8(script)?;
    say(&script)?;
    Ok(json!({"script": script}))
}
