//! Computers on one switch. The test itself is on it too.

use std::process::Command;

use hearth_testbed::{Daemon, output, run};

pub const TESTER: &str = "198.51.100.254";

/// Dropping it removes the switch.
pub struct Lan;

impl Lan {
    pub fn new() -> Self {
        run(&[
            "sh",
            "-ec",
            &format!(
                "ip link add lan type bridge; ip address add {TESTER}/24 dev lan; ip link set lan address 02:00:00:00:00:fe up"
            ),
        ]);
        Self
    }
}

impl Drop for Lan {
    fn drop(&mut self) {
        let _ = output(Command::new("ip").args(["link", "delete", "lan"]));
    }
}

pub struct Computer {
    pub address: String,
    cable: String,
    network: Daemon,
}

impl Computer {
    pub fn new(_: &Lan, number: usize) -> Self {
        let mut network = Daemon::spawn(Command::new("unshare").args([
            "--net",
            "sh",
            "-c",
            "echo apart; exec sleep infinity",
        ]));
        network.wait_until("it has a network", |network| {
            network.log().contains("apart").then_some(()).ok_or(())
        });
        let computer =
            Self { address: format!("198.51.100.{number}"), cable: format!("cable{number}"), network };
        let cable = &computer.cable;
        let pid = computer.network.pid();
        run(&[
            "sh",
            "-ec",
            &format!(
                "ip link add {cable} type veth peer eth0 netns {pid}; ip link set {cable} master lan up"
            ),
        ]);
        computer.shell(&format!(
            "ip link set lo up; ip address add {}/24 dev eth0; ip link set eth0 up",
            computer.address
        ));
        computer
    }

    /// `command`, to be run there.
    pub fn here(&self, command: &Command) -> Command {
        let mut entered = Command::new("nsenter");
        entered
            .args(["--net", "--target", &self.network.pid().to_string()])
            .arg(command.get_program())
            .args(command.get_args());
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => entered.env(name, value),
                None => entered.env_remove(name),
            };
        }
        entered
    }

    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        output(&mut self.here(Command::new("sh").args(["-ec", script]))).unwrap()
    }

    /// Its link stays up, and so it gets no word of this.
    pub fn cut_off(&self) {
        run(&["ip", "link", "set", &self.cable, "nomaster"]);
    }

    pub fn reconnect(&self) {
        run(&["ip", "link", "set", &self.cable, "master", "lan"]);
    }
}

impl Drop for Computer {
    /// Its network may outlast it for as long as a closed connection sends its last packet again.
    fn drop(&mut self) {
        let _ = output(Command::new("ip").args(["link", "delete", &self.cable]));
    }
}

/// A program that can be killed, and started again.
pub struct Program {
    command: Command,
    pub process: Option<Daemon>,
}

impl Program {
    pub fn start(command: Command) -> Self {
        let mut program = Self { command, process: None };
        program.restart();
        program
    }

    /// With SIGKILL.
    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn restart(&mut self) {
        self.kill();
        self.process = Some(Daemon::spawn(&mut self.command));
    }

    /// Starts it if it has been killed, or has given up, as a service manager would.
    pub fn revive(&mut self) {
        if self.process.as_mut().is_none_or(Daemon::has_ended) {
            self.restart();
        }
    }

    pub fn log(&self) -> String {
        self.process.as_ref().map(Daemon::log).unwrap_or_default()
    }
}
