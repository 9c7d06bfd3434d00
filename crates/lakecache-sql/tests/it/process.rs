//! The program as a process, against a test origin.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Output, Stdio};

use lakecache_testkit::TestOrigin;
use tempfile::TempDir;

pub struct Site {
    pub origin: TestOrigin,
    pub folder: TempDir,
}

impl Site {
    pub fn new() -> Self {
        let origin = TestOrigin::start();
        origin.put("lake/t/day=1/a", crate::lake::wide());
        Self { origin, folder: tempfile::tempdir().unwrap() }
    }

    pub fn path(&self, name: &str) -> String {
        self.folder.path().join(name).to_str().unwrap().to_owned()
    }

    /// With nothing of our own environment but the search path.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .env("HOME", self.folder.path());
        command.envs([
            ("AWS_ACCESS_KEY_ID", "key"),
            ("AWS_SECRET_ACCESS_KEY", "secret"),
            ("AWS_REGION", "us-east-1"),
        ]);
        command.env("AWS_EC2_METADATA_DISABLED", "true").env("AWS_ENDPOINT_URL", self.origin.url());
        command
            .env("LAKECACHE_DATACACHE_DISK_SIZE", "64M")
            .current_dir(self.folder.path())
            .stdin(Stdio::null());
        command
    }

    pub fn program(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(env!("CARGO_BIN_EXE_lakecache-sql"));
        command.args(arguments);
        command
    }
}

/// Whether it succeeded, what it printed, and what it said on standard error.
pub fn outcome(output: Output) -> (bool, String, String) {
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    (output.status.success(), out, err)
}

pub fn succeed(command: &mut Command) -> String {
    let (succeeded, out, err) = outcome(command.output().unwrap());
    assert!(succeeded, "{command:?} failed: {err}");
    out
}

pub fn fail(command: &mut Command, cause: &str) {
    let (succeeded, _, err) = outcome(command.output().unwrap());
    assert!(!succeeded && err.contains(cause), "{command:?} said {err:?}, which lacks {cause:?}");
}

/// Killed when it is dropped.
pub struct Running(pub Child);

impl Running {
    pub fn signal(&self, name: &str) {
        succeed(Command::new("sh").args(["-c", &format!("kill -{name} {}", self.0.id())]));
    }

    /// Starts a server, and returns the ports that it logs, up to MySQL's.
    pub fn server(command: &mut Command) -> (Self, Vec<u16>) {
        let mut running =
            Self(command.args(["--mysql-listen", "127.0.0.1:0"]).stderr(Stdio::piped()).spawn().unwrap());
        let (mut lines, mut ports) =
            (BufReader::new(running.0.stderr.take().unwrap()).lines().map_while(Result::ok), Vec::new());
        let mut said = String::new();
        while !said.contains("mysql=") {
            let line = lines.next().unwrap_or_else(|| panic!("the server ended: {said}"));
            let port = line.rsplit(':').next().filter(|_| line.contains("listening"));
            ports.extend(port.map(|port| port.trim_end_matches('"').parse::<u16>().unwrap()));
            said += &line;
        }
        std::thread::spawn(move || lines.count());
        (running, ports)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
