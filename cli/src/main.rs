//! The `hearth` program. It parses arguments and wires the parts together, and decides little itself.

mod about;
mod apps;
mod compose;
mod cost;
mod dashboard;
mod e2b;
mod flags;
mod fleet;
mod footprint;
mod host;
mod images;
mod listen;
mod objects;
mod output;
mod sandbox;
mod signals;
mod sync;
mod task;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use serde_json::{Value, json};
use tokio::runtime;

use self::host::remembered::Flags;
use self::output::{Done, Failure};

const FAILED: u8 = 1;
const BAD_USAGE: u8 = 2;
/// Of a node or a gateway whose Host was deleted. Starting it again would not help.
const REVOKED: u8 = 3;
/// For the commands whose exit code is otherwise their answer, or that of what they run.
const FAILED_OURSELVES: u8 = 125;
/// As a shell reports SIGPIPE. The reader of a stream left before its end, so the result is not known.
const READER_LEFT: u8 = 141;
const PASS_CODES_ON: [&str; 4] = ["run", "exec", "attach", "diff"];

/// Runs services and sandboxes in microVMs and containers, declared in YAML, with no Kubernetes underneath.
#[derive(Parser)]
#[command(
    name = "hearth",
    version,
    after_help = "Start with `hearth up`. kubectl works too, with the kubeconfig that it writes."
)]
struct Arguments {
    /// Print one JSON envelope, last, and before it only the events of a stream, one on each line
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    leading: objects::Leading,
    #[command(subcommand)]
    command: Command,
}

// Only the command that is run has its flags built. A doc comment on their struct would replace its text here.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Run all of Hearth on this computer
    Up(Box<host::Up>),
    /// Stop this computer's Hearth and its machines; objects and disks are kept
    Down(host::Down),
    /// Start a Hearth that runs in the background anew, with this program; machines and traffic go on
    Restart(host::Restart),
    /// Run only the API server and the controllers
    Server(Box<host::Server>),
    /// Join this computer to a cluster, and run machines on it
    Node(Box<fleet::Node>),
    /// Run a gateway beside a node
    Gateway(Box<fleet::Gateway>),
    /// Print the line with which another computer joins
    Token(fleet::Token),
    /// Take back a user's certificates, a join token or a host
    Revoke(fleet::Revoke),
    /// Place nothing more on a Host, and move its Apps' Machines to others
    Drain(fleet::Drain),
    /// Show the CPU and memory that Machines use
    Top(fleet::Top),
    /// Save the cluster's objects, keys and blobs to a file, while it runs
    Backup(fleet::Backup),
    /// Fill an empty store from a backup
    Restore(Box<fleet::Restore>),
    /// Check that this computer can run machines, and say how to mend what it lacks
    Doctor(host::Doctor),
    /// Print a kubeconfig for another user, with a new client certificate
    Kubeconfig(host::Kubeconfig),
    /// Open a live view of the cluster in a browser
    Dashboard(dashboard::Dashboard),
    /// Create or update the objects in manifests, or in a compose file
    Apply(objects::Apply),
    /// Show what an apply would change; the exit code is 1 if that is anything
    Diff(objects::Diff),
    /// List objects
    Get(objects::Get),
    /// Show objects in full, with their Events
    Describe(objects::Describe),
    /// Delete objects, and wait until they are gone
    Delete(objects::Delete),
    /// Print the output of a Machine, an App, a Task's last run, or an Image's build
    Logs(objects::Logs),
    /// Write a hearth.build for a folder
    Init(images::Init),
    /// Build a folder, run it as an App, and print its URL
    Deploy(Box<apps::Deploy>),
    /// Run the project in a compose file
    Compose(Box<compose::Compose>),
    /// Import an Image, or promote one to another namespace
    Image(images::Images),
    /// Run a Task now
    Task(task::Run),
    /// Have a GitSync fetch now, and wait until all that it applies is Ready
    Sync(sync::Sync),
    /// Show what is reserved, and what that costs
    Cost(cost::Cost),
    /// Follow, list, undo or restart the rollouts of an App
    Rollout(apps::Rollout),
    /// Set how many replicas an App, a Deployment or a StatefulSet has
    Scale(apps::Scale),
    /// Run a command in a new sandbox, and delete the sandbox afterwards
    Run(Box<sandbox::Run>),
    /// Run a command in a Machine, or act on one that was started earlier
    Exec(Box<sandbox::Exec>),
    /// Follow the output of a command that was started earlier
    Attach(sandbox::Attach),
    /// Copy a file or a folder to or from a Machine
    Cp(sandbox::Cp),
    /// Make ports of a Machine reachable on this computer
    PortForward(sandbox::PortForward),
    /// Print the URL of an App, or those of a Machine's exposed ports, with their token
    Url(objects::Url),
    /// Back up, restore, export, import or move a Volume
    #[command(subcommand)]
    Volume(objects::Volumes),
    /// Stop a Machine's processes where they are
    Suspend(sandbox::Named),
    /// Let a suspended Machine go on
    Resume(sandbox::Named),
    /// End a Machine's processes and give its memory back; it keeps its files, name and URLs
    Stop(sandbox::Named),
    /// Start a stopped Machine again
    Start(sandbox::Named),
    /// Change a Machine's CPU, memory or disk; one that runs is stopped and started for it
    Resize(Box<sandbox::Resize>),
    /// List the ports on which something listens in a Machine
    Ports(sandbox::Named),
    /// List the processes in a Machine, or kill one
    Ps(sandbox::Ps),
    /// Use E2B's SDKs and CLI with this cluster
    #[command(subcommand)]
    E2b(e2b::E2b),
    /// Serve sandboxes to a client of the Model Context Protocol
    Mcp(Box<sandbox::Mcp>),
    /// Save a Machine's disk, and a microVM's memory
    Snapshot(sandbox::Save),
    /// Start new Machines with a copy of a Machine's disk, and of a microVM's processes
    Fork(sandbox::Fork),
    /// Ask a Machine's daemon how it is
    Health(sandbox::Named),
    /// Print every command, flag, exit code and error code, as JSON
    Manifest,
    /// Print the limits that Hearth enforces
    Limits,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    #[command(hide = true, name = hearth_agent::SHIM_COMMAND)]
    Shim { run: PathBuf },
    #[command(hide = true, name = hearth_agent::rootless::HOLD_COMMAND)]
    Hold { folder: PathBuf },
    #[command(hide = true, name = hearth_agent::TUNNEL_COMMAND)]
    Tunnel,
    #[command(hide = true, name = hearth_edge::process::EDGE_COMMAND)]
    Edge { folder: PathBuf },
}

fn main() -> ExitCode {
    let (name, arguments) = match parse(true) {
        Ok(parsed) => parsed,
        Err(error) => return refuse(&error),
    };
    output::choose_json(arguments.json);
    arguments.leading.put_in_force();
    let failed = if PASS_CODES_ON.contains(&name.as_str()) { FAILED_OURSELVES } else { FAILED };
    let failure_code = |error: &Failure| match error.code.as_str() {
        _ if failed == FAILED_OURSELVES => failed,
        "usage" => BAD_USAGE,
        "revoked" => REVOKED,
        _ => failed,
    };
    let is_unread = |error: &anyhow::Error| {
        error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    };
    let is_log =
        name == "logs" || matches!(&arguments.command, Command::Compose(compose) if compose.prints_logs());
    match run(arguments.command) {
        Ok(done) => output::finish(&name, Ok(done), failed),
        // As in `hearth logs NAME | head`: the reader has all that it wants, and there is no other result.
        Err(error) if is_unread(&error) && is_log => ExitCode::SUCCESS,
        Err(error) if is_unread(&error) => READER_LEFT.into(),
        Err(error) => {
            let own_code = sandbox::exit_code_of(&error);
            let failure = Failure::of(error);
            let code = own_code.unwrap_or_else(|| failure_code(&failure));
            output::finish(&name, Err(failure), code)
        }
    }
}

/// With the name of the command.
fn parse(may_recall: bool) -> Result<(String, Arguments), clap::Error> {
    let mut command = Arguments::command();
    let matches = command.try_get_matches_from_mut(std::env::args_os())?;
    let name = matches.subcommand_name().unwrap_or_default().to_owned();
    let mut arguments = Arguments::from_arg_matches(&matches)?;
    if let Command::Up(up) = &mut arguments.command
        && let Some((own, own_matches)) =
            command.find_subcommand(&name).zip(matches.subcommand_matches(&name))
    {
        up.flags = Flags::given(own, own_matches);
        if up.flags.is_empty() && may_recall {
            let folder = up.data_folder();
            let recalled = Flags::recall(&folder)
                .map_err(|error| command.error(clap::error::ErrorKind::Io, format!("{error:#}")))?;
            if !recalled.is_empty() {
                recalled.put_in_force(&folder);
                return parse(false);
            }
        }
    }
    Ok((name, arguments))
}

/// For arguments that do not parse, and for `--help`. Nothing is known of them but their text.
fn refuse(error: &clap::Error) -> ExitCode {
    let words: Vec<String> = std::env::args_os()
        .skip(1)
        .map(|word| word.to_string_lossy().into())
        .take_while(|word| word != "--")
        .collect();
    let name = words
        .iter()
        .find(|word| Arguments::command().find_subcommand(word).is_some())
        .map_or("", String::as_str);
    let code = if PASS_CODES_ON.contains(&name) { FAILED_OURSELVES } else { BAD_USAGE };
    output::choose_json(words.iter().any(|word| word == "--json"));
    let text = error.render().to_string();
    match (output::is_json(), error.use_stderr()) {
        (true, true) => output::finish(
            name,
            Err(Failure::new("usage", text.trim().trim_start_matches(output::ERROR_PREFIX).into())),
            code,
        ),
        (true, false) => output::finish(name, Ok(json!({"text": text}).into()), FAILED),
        (false, is_error) => error.print().map_or(FAILED, |()| if is_error { code } else { 0 }).into(),
    }
}

fn run(command: Command) -> Result<Done> {
    hearth_proto::tls::install_provider();
    host::heed_children();
    // Those that change their namespaces do so here, before any thread exists.
    match command {
        Command::Shim { run } => hearth_agent::run_shim(&run).map(|()| Value::Null.into()),
        Command::Tunnel => hearth_agent::run_tunnel().map(|()| Value::Null.into()),
        Command::Edge { folder } => serve(host::edge::run(folder)),
        Command::Hold { folder } => hearth_agent::rootless::hold(&folder).map(|()| Value::Null.into()),
        Command::Up(up) if up.should_detach() => up.detach().map(Done::from),
        Command::Up(up) => {
            let on_failure = up.on_failure();
            up.become_root().and_then(|holder| serve(up.run(holder))).inspect_err(on_failure)
        }
        Command::Down(down) => {
            let stopped = down.stop_hearth()?;
            ask(stopped.stop_machines())
        }
        Command::Restart(restart) => restart.run().map(Done::from),
        Command::Server(server) => serve(server.run()),
        Command::Node(node) => serve(node.run()),
        Command::Gateway(gateway) => serve(gateway.run()),
        Command::Token(token) => ask(token.run()),
        Command::Revoke(revoke) => ask(revoke.run()),
        Command::Volume(volumes) => ask(volumes.run()),
        Command::Drain(drain) => ask(drain.run()),
        Command::Top(top) => ask(top.run()),
        Command::Backup(backup) => ask(backup.run()),
        Command::Restore(restore) => block_on(runtime::Builder::new_multi_thread(), restore.run()),
        Command::Doctor(doctor) => ask(doctor.run()),
        Command::Dashboard(dashboard) => ask(dashboard.run()),
        Command::Apply(apply) => match apply.files.compose()? {
            Some(files) => ask(compose::apply(files, &apply.connection, apply.dry_run)),
            None => ask(apply.run()),
        },
        Command::Diff(diff) => match diff.files.compose()? {
            Some(files) => ask(compose::diff(files, &diff.connection)),
            None => ask(diff.run()),
        },
        Command::Compose(compose) => ask(compose.run()),
        Command::Kubeconfig(kubeconfig) => kubeconfig.run().map(Done::from),
        Command::Get(get) => ask(get.run()),
        Command::Describe(describe) => ask(describe.run()),
        Command::Delete(delete) => ask(delete.run()),
        Command::Logs(logs) => ask(logs.run()),
        Command::Init(init) => init.run().map(Done::from),
        Command::Deploy(deploy) => ask(deploy.run()),
        Command::Image(images) => ask(images.run()),
        Command::Task(run) => ask(run.run()),
        Command::Sync(sync) => ask(sync.run()),
        Command::Cost(cost) => ask(cost.run()),
        Command::Rollout(rollout) => ask(rollout.run()),
        Command::Scale(scale) => ask(scale.run()),
        Command::Run(run) => ask(run.run()),
        Command::Exec(exec) => ask(exec.run()),
        Command::Attach(attach) => ask(attach.run()),
        Command::Cp(cp) => ask(cp.run()),
        Command::PortForward(forward) => ask(forward.run()),
        Command::Url(url) => ask(url.run()),
        Command::Suspend(machine) => ask(machine.suspend()),
        Command::Resume(machine) | Command::Start(machine) => ask(machine.resume()),
        Command::Stop(machine) => ask(machine.stop()),
        Command::Resize(resize) => ask(resize.run()),
        Command::Ports(machine) => ask(machine.ports()),
        Command::Ps(ps) => ask(ps.run()),
        Command::E2b(e2b) => ask(e2b.run()),
        Command::Mcp(mcp) => ask(mcp.run()),
        Command::Health(machine) => ask(machine.health()),
        Command::Snapshot(save) => ask(save.run()),
        Command::Fork(fork) => ask(fork.run()),
        Command::Manifest => about::manifest(Arguments::command()).map(Done::from),
        Command::Limits => about::limits().map(Done::from),
        Command::Completions { shell } => about::completions(shell, Arguments::command()).map(Done::from),
    }
}

/// For commands that run until they are stopped.
fn serve(work: impl Future<Output = Result<Value>>) -> Result<Done> {
    output::start_log()?;
    block_on(runtime::Builder::new_multi_thread(), async {
        tokio::spawn(footprint::shrink_when_quiet());
        work.await
    })
}

/// For commands that do one thing and end.
fn ask(work: impl Future<Output = Result<impl Into<Done>>>) -> Result<Done> {
    block_on(runtime::Builder::new_current_thread(), work)
}

fn block_on(
    mut builder: runtime::Builder,
    work: impl Future<Output = Result<impl Into<Done>>>,
) -> Result<Done> {
    host::raise_file_limit();
    let runtime = builder.enable_all().build()?;
    let result = runtime.block_on(Box::pin(work));
    output::end_log();
    // All state survives being cut off at any point, so a blocked thread is not worth waiting long for.
    runtime.shutdown_timeout(std::time::Duration::from_secs(1));
    result.map(Into::into)
}
