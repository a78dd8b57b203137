//! The interpreter that serves a reference, and the messages from it.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde::Deserialize;

const SCRIPTS: [(&str, &str); 3] = [
    ("warpfuzz_serve.py", include_str!("warpfuzz_serve.py")),
    ("warpfuzz_bounds.py", include_str!("warpfuzz_bounds.py")),
    ("warpfuzz_user.py", super::USER_SCRIPT),
];

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Reply {
    /// For each compared output, how many values follow, and as many bounds after them.
    Lengths(Vec<usize>),
    Unchecked(String),
    Error {
        message: String,
        line: Option<usize>,
    },
}

/// Why there was no reply.
pub(super) enum Silence {
    TimedOut,
    /// How the interpreter ended, and its last words if it never got to the user's code.
    Ended(String, Option<String>),
}

#[derive(Debug)]
pub(super) struct Process {
    child: Child,
    socket: BufReader<UnixStream>,
    /// Holds the scripts until the first reply, since a worker that is killed cleans nothing up.
    scripts: Option<tempfile::TempDir>,
}

impl Process {
    pub fn spawn(interpreter: &Path, file: &Path, function: &str) -> std::io::Result<Self> {
        let scripts = tempfile::tempdir()?;
        SCRIPTS.iter().try_for_each(|(name, text)| std::fs::write(scripts.path().join(name), text))?;
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = Command::new(interpreter);
        // `-B` keeps `__pycache__` out of the user's folder.
        command.arg("-B").arg(scripts.path().join(SCRIPTS[0].0)).arg(std::path::absolute(file)?).arg(function);
        let child = command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
        Ok(Self { child, socket: BufReader::new(ours), scripts: Some(scripts) })
    }

    /// Sends `request`, which is empty to await the greeting.
    pub fn ask(&mut self, request: &[u8], patience: Duration) -> Result<Reply, Silence> {
        let mut exchange = || {
            self.socket.get_ref().set_read_timeout(Some(patience))?;
            self.socket.get_ref().set_write_timeout(Some(patience))?;
            self.socket.get_ref().write_all(request)?;
            let mut line = Vec::new();
            self.socket.read_until(b'\n', &mut line)?;
            Ok(serde_json::from_slice(&line)?)
        };
        let reply = exchange();
        self.scripts = None;
        reply.map_err(|cause| self.silence(cause))
    }

    pub fn read_words(&mut self, count: usize) -> Result<Vec<u64>, Silence> {
        let mut bytes = vec![0; 8 * count];
        self.socket.read_exact(&mut bytes).map_err(|cause| self.silence(cause))?;
        Ok(bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect())
    }

    fn silence(&mut self, cause: std::io::Error) -> Silence {
        if matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) {
            return Silence::TimedOut;
        }
        let said = self.child.stderr.take().and_then(|stderr| std::io::read_to_string(stderr).ok()).unwrap_or_default();
        let last = said.lines().rfind(|line| !line.trim().is_empty()).map(String::from);
        Silence::Ended(self.end(), last)
    }

    fn end(&mut self) -> String {
        self.child.kill().ok();
        self.child.wait().map_or_else(|cause| cause.to_string(), |status| status.to_string())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end();
    }
}
