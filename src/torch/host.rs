//! The interpreter that has imported PyTorch, and forks once for each connection.

use std::io::{BufRead, BufReader};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use serde::Deserialize;

use super::link::Link;
use crate::error::{Error, Result};
use crate::python;

const FILES: [(&str, &[u8]); 7] = [
    ("warpfuzz_host.py", include_bytes!("warpfuzz_host.py")),
    ("warpfuzz_runner.py", include_bytes!("warpfuzz_runner.py")),
    ("warpfuzz_memory.py", include_bytes!("warpfuzz_memory.py")),
    ("warpfuzz_compare.py", include_bytes!("warpfuzz_compare.py")),
    ("warpfuzz_user.py", python::USER_SCRIPT.as_bytes()),
    ("libguard.so", include_bytes!(concat!(env!("OUT_DIR"), "/libguard.so"))),
    ("kernels.ptx", include_bytes!("guard/kernels.ptx")),
];

/// The first line that the interpreter prints.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Greeting {
    /// PyTorch's version.
    Ready(String),
    Failed(String),
}

struct Server {
    child: Child,
    /// Holds the scripts and the socket. Only this user can enter it.
    folder: tempfile::TempDir,
    version: String,
}

pub struct Host {
    /// The GPU's number. `None` is the CPU.
    ordinal: Option<i32>,
    named_interpreter: Option<PathBuf>,
    interrupt: Arc<AtomicBool>,
    server: OnceLock<Result<Server>>,
}

impl Host {
    /// Nothing starts until it is needed.
    pub fn new(ordinal: Option<i32>, named_interpreter: Option<PathBuf>, interrupt: Arc<AtomicBool>) -> Self {
        Self { ordinal, named_interpreter, interrupt, server: OnceLock::new() }
    }

    pub fn is_gpu(&self) -> bool {
        self.ordinal.is_some()
    }

    /// PyTorch's version, or why there is none to use.
    pub fn version(&self) -> Result<&str> {
        self.server().map(|server| server.version.as_str())
    }

    fn server(&self) -> Result<&Server> {
        self.server.get_or_init(|| self.start()).as_ref().map_err(Clone::clone)
    }

    pub(super) fn fork(&self) -> Result<Link> {
        let socket = UnixStream::connect(self.server()?.folder.path().join("socket"));
        let link = socket.and_then(|socket| Link::new(socket, self.interrupt.clone()));
        link.map_err(|cause| Error::harness(format!("the Python process that imported PyTorch is gone: {cause}")))
    }

    fn start(&self) -> Result<Server> {
        let python = python::interpreter(self.named_interpreter.as_deref());
        let unusable = |why: String| {
            let advice = "`pip install torch`, or name another interpreter with --python";
            let message = format!("Python targets need Python with PyTorch, and {} {why}: {advice}", python.display());
            if self.named_interpreter.is_some() { Error::input(message) } else { Error::harness(message) }
        };
        let unpack =
            |folder: &Path| FILES.iter().try_for_each(|(name, bytes)| std::fs::write(folder.join(name), bytes));
        let folder = tempfile::tempdir().and_then(|folder| unpack(folder.path()).map(|()| folder));
        let folder = folder.map_err(|cause| Error::harness(format!("cannot unpack the Python worker: {cause}")))?;

        let mut command = Command::new(python);
        // `-B` keeps `__pycache__` out of the user's folder.
        command.arg("-B").arg(folder.path().join(FILES[0].0));
        command.arg(self.ordinal.map_or("cpu".into(), |ordinal| format!("cuda:{ordinal}")));
        // It ends when its standard input does. In a group of its own it gets no Ctrl-C.
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).process_group(0);
        let child = command.spawn().map_err(|cause| unusable(format!("does not start ({cause})")))?;
        let mut server = Server { child, folder, version: String::new() };
        let lines = server
            .child
            .stdout
            .take()
            .into_iter()
            .flat_map(|out| BufReader::new(out).lines().map_while(|line| line.ok()));
        match lines.into_iter().find_map(|line| serde_json::from_str(&line).ok()) {
            Some(Greeting::Ready(version)) => server.version = version,
            Some(Greeting::Failed(why)) => return Err(unusable(format!("says \"{why}\""))),
            None => {
                let status = server.child.wait().map_or_else(|cause| cause.to_string(), |status| status.to_string());
                return Err(unusable(format!("ended before it had imported it ({status})")));
            }
        }
        Ok(server)
    }
}

impl Drop for Server {
    /// Waiting closes its standard input, at which it kills its forks.
    fn drop(&mut self) {
        self.child.wait().ok();
    }
}
