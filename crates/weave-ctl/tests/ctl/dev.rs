//! `weave dev`, in a project folder of its own.

mod agents;
mod files;
mod logs;
mod people;
mod ports;
mod restarts;
mod stopping;
mod watching;

use std::{
    fs::{self, File},
    path::PathBuf,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::{
    process::{Child, Command},
    time::{sleep, timeout},
};

use crate::fixture::{PATIENCE, Ran, run, weave};

struct Project {
    dir: TempDir,
    /// The `TMPDIR` of its commands.
    temp: TempDir,
}

/// A running `weave dev`, whose output goes to the project's files `stdout` and `stderr`.
struct Dev<'a> {
    project: &'a Project,
    process: Child,
}

impl Project {
    fn new(list: &str) -> Self {
        let project = Self { dir: TempDir::new().unwrap(), temp: TempDir::new_in("/tmp").unwrap() };
        project.write("weave-dev.yaml", list);
        project
    }

    /// One agent, `one`, that is this shell script.
    fn of_script(script: &str) -> Self {
        let project = Self::new("agents: {one: {run: . ./one.sh}}");
        project.write("one.sh", script);
        project
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = weave(arguments);
        command.current_dir(&self.dir).env("PATH", "/usr/bin:/bin").env("TMPDIR", self.temp.path());
        command.env("TESTS", std::env::current_exe().unwrap()).env("CARGO", env!("CARGO"));
        command
    }

    async fn run(&self, arguments: &[&str]) -> Ran {
        run(&mut self.command(arguments)).await
    }

    fn start(&self, flags: &[&str]) -> Dev<'_> {
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| File::create(self.path(name)).unwrap());
        let process = self.command(&["dev"]).args(flags).stdout(stdout).stderr(stderr).spawn().unwrap();
        Dev { project: self, process }
    }

    fn temporary_files(&self) -> usize {
        fs::read_dir(&self.temp).unwrap().count()
    }
}

impl Dev<'_> {
    /// Waits for `text` in one of the project's files, and gives all of that file.
    async fn shows(&mut self, file: &str, text: &str) -> String {
        self.wait_for(file, text, 1).await
    }

    /// Waits until `text` has been on standard error that many times.
    async fn shows_often(&mut self, text: &str, times: usize) {
        self.wait_for("stderr", text, times).await;
    }

    async fn wait_for(&mut self, file: &str, text: &str, times: usize) -> String {
        let (project, started) = (self.project, Instant::now());
        loop {
            let is_over = self.process.try_wait().unwrap().is_some() || started.elapsed() > PATIENCE;
            let content = project.read(file);
            if content.matches(text).count() >= times {
                return content;
            }
            assert!(!is_over, "no {text:?} in {file}: {}{}", project.read("stdout"), project.read("stderr"));
            sleep(Duration::from_millis(20)).await;
        }
    }

    fn signal(&self, signal: Signal) {
        kill_process(pid(self.process.id().unwrap()), signal).unwrap();
    }

    async fn stop(self, signal: Signal) -> Ran {
        self.signal(signal);
        self.finish().await
    }

    async fn finish(mut self) -> Ran {
        let status = timeout(PATIENCE, self.process.wait()).await.unwrap().unwrap().code().unwrap();
        Ran { status, stdout: self.project.read("stdout"), stderr: self.project.read("stderr") }
    }
}

fn pid(number: u32) -> Pid {
    Pid::from_raw(number.try_into().unwrap()).unwrap()
}

async fn until(mut holds: impl FnMut() -> bool) {
    let polling = async {
        while !holds() {
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(PATIENCE, polling).await.unwrap();
}
