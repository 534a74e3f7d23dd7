use std::{
    env,
    fs::File,
    io::{self, BufRead, BufReader, Write},
    path::Path,
    process::{Child, Command, Stdio},
    thread,
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Map, Value};
use tokio::sync::mpsc;

use super::{in_time, workspace_root};

const UNREAD_LINES: usize = 1024;

/// A child process. Everything that it prints is shown if the test fails.
pub(crate) struct Process {
    child: Child,
    lines: mpsc::Receiver<String>,
}

impl Process {
    /// The command for a script under `interop/python`, in the environment of its folder.
    pub(crate) fn python(script: &str) -> Command {
        let mut command = match script.split_once('/') {
            Some((folder, _)) => provided(&format!("WEAVE_TEST_PYTHON_{}", folder.to_uppercase())),
            None => provided("WEAVE_TEST_PYTHON"),
        };
        let scripts = workspace_root().join("interop/python");
        command.arg("-B").arg(scripts.join(script)).env("PYTHONPATH", scripts);
        command
    }

    /// The command for the client in `interop/node`.
    pub(crate) fn node_client() -> Command {
        let mut command = provided("WEAVE_TEST_NODE");
        command.arg(workspace_root().join("interop/node/client.js"));
        command
    }

    /// The command for the agent there.
    pub(crate) fn node_agent(binding: &str) -> Command {
        let mut command = provided("WEAVE_TEST_NODE");
        command.arg(workspace_root().join("interop/node/agent.js")).arg(binding);
        command
    }

    /// The command for the program in `interop/go/peer`. It has no Workload API unless a test names one.
    pub(crate) fn go(arguments: &[&str]) -> Command {
        let mut command = provided("WEAVE_TEST_GO_PEER");
        command.args(arguments).env_remove("SPIFFE_ENDPOINT_SOCKET");
        command
    }

    /// The command for a class in `interop/java`.
    pub(crate) fn java(class: &str) -> Command {
        let mut command = Command::new("java");
        command.args(["-XX:TieredStopAtLevel=1", "--class-path", "classes:dependency/*", class]);
        command.current_dir(provided("WEAVE_TEST_JAVA_PEER").get_program());
        command
    }

    /// The command for the script that drives Chromium.
    pub(crate) fn browser() -> Command {
        let mut command = provided("WEAVE_TEST_NODE");
        command.arg(workspace_root().join("interop/node/browser.js"));
        command.arg(provided("WEAVE_TEST_CHROMIUM").get_program());
        command
    }

    /// The command for the client in `interop/rust`.
    pub(crate) fn rust_client() -> Command {
        provided("WEAVE_TEST_RUST_CLIENT")
    }

    /// The command for a binary of this workspace, out of reach of settings in the environment.
    pub(crate) fn binary(name: &str) -> Command {
        let this_test = env::current_exe().unwrap();
        let mut command = Command::new(this_test.ancestors().nth(2).unwrap().join(name));
        command.env_clear();
        command
    }

    pub(crate) fn start(command: &mut Command) -> Self {
        Self::start_copying(command, io::sink())
    }

    /// Also appends all that it prints to the file `log`.
    pub(crate) fn start_logged(command: &mut Command, log: &Path) -> Self {
        Self::start_copying(command, File::options().create(true).append(true).open(log).unwrap())
    }

    fn start_copying(command: &mut Command, mut copy: impl Write + Send + 'static) -> Self {
        let (reader, writer) = io::pipe().unwrap();
        let child = command.stdin(Stdio::piped()).stdout(writer.try_clone().unwrap()).stderr(writer).spawn();
        let child = child.unwrap_or_else(|error| panic!("could not start {command:?}: {error}"));
        // The command holds the pipe's other end, which would hide the child's exit.
        command.stdout(Stdio::null()).stderr(Stdio::null());

        let (sender, lines) = mpsc::channel(UNREAD_LINES);
        let pid = child.id();
        thread::spawn(move || {
            for line in BufReader::new(reader).lines().map_while(Result::ok) {
                eprintln!("[{pid}] {line}");
                writeln!(copy, "{line}").unwrap();
                // A server whose log nobody reads any more must not stall.
                sender.try_send(line).ok();
            }
        });
        Self { child, lines }
    }

    /// Waits for the first line of output that `pick` can use.
    pub(crate) async fn wait_for<T>(&mut self, pick: impl Fn(&str) -> Option<T>) -> T {
        in_time(async {
            loop {
                if let Some(picked) = pick(&self.lines.recv().await.expect("the process ended early")) {
                    return picked;
                }
            }
        })
        .await
    }

    /// Waits for a script's next JSON object.
    pub(crate) async fn report(&mut self) -> Value {
        self.wait_for(|line| serde_json::from_str::<Map<_, _>>(line).ok()).await.into()
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// As Ctrl-C. Waits for a clean end.
    pub(crate) fn interrupt(mut self) {
        kill_process(self.pid(), Signal::INT).unwrap();
        assert!(self.child.wait().unwrap().success());
    }

    /// Sends a script a command and waits for its report.
    pub(crate) async fn ask(&mut self, command: Value) -> Value {
        writeln!(self.child.stdin.as_ref().unwrap(), "{command}").unwrap();
        self.report().await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

/// The program that `variable` names, out of reach of any HTTP proxy in the environment.
pub(crate) fn provided(variable: &str) -> Command {
    let program = env::var_os(variable).unwrap_or_else(|| panic!("{variable} is set by cargo xtask interop"));
    let mut command = Command::new(program);
    command.env("no_proxy", "127.0.0.1,localhost").env("NO_PROXY", "127.0.0.1,localhost");
    command
}
