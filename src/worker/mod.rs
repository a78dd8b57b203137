//! Devices live in worker processes, so a fault, a hang or a kill costs one worker and is charged
//! to the right case. This is the parent's side.
//!
//! The two talk in lines of JSON over a socket that is the worker's standard input. Its other
//! streams lead nowhere, so nothing that a kernel prints can get in the way.

mod serve;

use std::borrow::Cow;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::case::Case;
use crate::device::{DeviceInfo, Opened, Reached};
use crate::error::{Error, Result};
use crate::judge::{Batch, Options, Outcome};
use crate::target::{Bundle, Target};

/// The hidden command that starts a worker.
const COMMAND: &str = "__warpfuzz-worker";

/// Returns only if this process was not started as a worker.
pub fn serve_if_asked() {
    if std::env::args_os().nth(1).is_some_and(|command| command == COMMAND) {
        serve::serve();
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum DeviceId {
    Emulator,
    Cuda(i32),
}

/// The answer to a [`DeviceId`].
type Greeting = Opened<DeviceInfo>;

#[derive(Clone, Serialize, Deserialize)]
pub enum Work {
    /// The reply holds an [`Outcome`].
    Case(Box<Case>),
    /// The reply holds [`crate::judge::Judgements`].
    Batch(Batch),
}

#[derive(Serialize, Deserialize)]
struct Request<'a> {
    /// A target that the worker has not seen. It gets the next number.
    load: Option<Bundle>,
    target: usize,
    work: Cow<'a, Work>,
    options: Options,
}

#[derive(Serialize, Deserialize)]
pub struct Reply<T = Outcome> {
    pub outcome: Result<T>,
    pub reached: Option<Reached>,
    /// The worker ends after this reply.
    pub spent: bool,
    /// The worker had to load the target first.
    pub cold: bool,
}

/// Why a worker gave no answer.
pub enum Lost {
    Interrupted,
    Gone(String),
}

pub struct Worker {
    child: Child,
    socket: BufReader<UnixStream>,
    greeting: Option<Greeting>,
    loaded: Vec<Arc<Target>>,
    interrupt: Arc<AtomicBool>,
}

fn send(mut socket: &UnixStream, message: &impl Serialize) -> std::io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    socket.write_all(&line)
}

impl Worker {
    /// Returns at once. The worker sets its device up meanwhile.
    pub fn spawn(device: DeviceId, interrupt: Arc<AtomicBool>) -> Result<Self> {
        let start = || {
            let (ours, theirs) = UnixStream::pair()?;
            ours.set_read_timeout(Some(Duration::from_millis(100)))?;
            send(&ours, &device)?;
            let mut command = Command::new(std::env::current_exe()?);
            command.arg(COMMAND).stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
            // A fuzz target has AddressSanitizer, which by default keeps CUDA from the addresses it needs.
            let sanitizer = std::env::var("ASAN_OPTIONS").unwrap_or_default();
            command.env("ASAN_OPTIONS", format!("{sanitizer}:protect_shadow_gap=0"));
            // In a group of its own it gets no Ctrl-C, which would look like a crash.
            let child = command.process_group(0).spawn()?;
            std::io::Result::Ok(Self {
                child,
                socket: BufReader::with_capacity(1 << 18, ours),
                greeting: None,
                loaded: Vec::new(),
                interrupt,
            })
        };
        start().map_err(|cause| Error::harness(format!("cannot start a worker: {cause}")))
    }

    /// Waits until the device is set up.
    pub fn greeting(&mut self) -> std::result::Result<Greeting, Lost> {
        let greeting = self.greeting.take().map_or_else(|| self.receive(Duration::from_secs(120)), Ok)?;
        Ok(self.greeting.insert(greeting).clone())
    }

    /// `patience` is a last resort against a stuck worker. It times its kernels itself.
    pub fn check<T: DeserializeOwned>(
        &mut self,
        target: &Arc<Target>,
        work: &Work,
        options: Options,
        patience: Duration,
    ) -> std::result::Result<Reply<T>, Lost> {
        if let Err(error) = self.greeting()?.and_then(|device| device.map_err(Error::harness)) {
            return Ok(Reply { outcome: Err(error), reached: None, spent: true, cold: true });
        }
        let known = self.loaded.iter().position(|own| Arc::ptr_eq(own, target));
        let request = Request {
            load: known.is_none().then(|| target.bundle.clone()),
            target: known.unwrap_or(self.loaded.len()),
            work: Cow::Borrowed(work),
            options,
        };
        self.loaded.extend(known.is_none().then(|| target.clone()));
        send(self.socket.get_ref(), &request).map_err(|_| self.death())?;
        self.receive(patience)
    }

    fn receive<T: DeserializeOwned>(&mut self, patience: Duration) -> std::result::Result<T, Lost> {
        let (start, mut line) = (Instant::now(), Vec::new());
        loop {
            match self.socket.read_until(b'\n', &mut line) {
                Err(cause) if matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {}
                _ => return serde_json::from_slice(&line).map_err(|_| self.death()),
            }
            if self.interrupt.load(Ordering::Relaxed) {
                return Err(Lost::Interrupted);
            } else if start.elapsed() > patience {
                return Err(Lost::Gone(format!("gave no answer in {} s", patience.as_secs())));
            }
        }
    }

    /// Ending a CUDA process takes a while, so several can be told to before any is waited for.
    pub fn kill(&mut self) {
        self.child.kill().ok();
    }

    fn death(&mut self) -> Lost {
        self.kill();
        Lost::Gone(self.child.wait().map_or("died".into(), |status| format!("died ({status})")))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.death();
    }
}
