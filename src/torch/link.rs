//! The connection to one fork. A message is a line of JSON, then the bytes that it announces.

use std::fmt;
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::wire::{Reply, Request};
use crate::error::Error;
use crate::target::Target;

const START_TIME: Duration = Duration::from_secs(120);
const END_TIME: Duration = Duration::from_secs(10);

/// Why a fork gave no answer.
pub enum Lost {
    Interrupted,
    TimedOut,
    /// The device was too full for it to start.
    NoRoom,
    /// A library failed in it, perhaps because of an earlier case.
    Stale,
    /// A signal's name, or an exit status in words.
    Died(String),
}

impl Lost {
    /// Whether it is none of the target's doing.
    pub fn is_external(&self) -> bool {
        matches!(self, Self::Interrupted) || matches!(self, Self::Died(how) if how == "SIGKILL" || how == "SIGTERM")
    }
}

impl fmt::Display for Lost {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Interrupted => f.write_str("was interrupted"),
            Self::TimedOut => f.write_str("gave no answer in time"),
            Self::NoRoom => f.write_str("found the device full"),
            Self::Stale => f.write_str("had a library fail"),
            Self::Died(how) => write!(f, "died ({how})"),
        }
    }
}

pub fn out_of_turn() -> Error {
    Error::harness("the Python worker answered out of turn")
}

/// Dropping it has the fork killed.
pub struct Link {
    socket: BufReader<UnixStream>,
    interrupt: Arc<AtomicBool>,
    greeted: bool,
    loaded: Vec<Arc<Target>>,
}

impl Link {
    pub fn new(socket: UnixStream, interrupt: Arc<AtomicBool>) -> std::io::Result<Self> {
        socket.set_read_timeout(Some(Duration::from_millis(50)))?;
        Ok(Self { socket: BufReader::with_capacity(1 << 16, socket), interrupt, greeted: false, loaded: Vec::new() })
    }

    /// Waits until the device is set up. Returns why it could not be, if it could not.
    pub fn greet(&mut self) -> Result<Option<String>, Lost> {
        if std::mem::replace(&mut self.greeted, true) {
            return Ok(None);
        }
        Ok(if let Reply::Error(complaint) = self.receive(START_TIME)? { Some(complaint.to_string()) } else { None })
    }

    pub fn has_run(&self) -> bool {
        !self.loaded.is_empty()
    }

    pub fn number_of(&self, target: &Arc<Target>) -> Option<usize> {
        self.loaded.iter().position(|own| Arc::ptr_eq(own, target))
    }

    pub fn add(&mut self, target: &Arc<Target>) -> usize {
        self.loaded.push(target.clone());
        self.loaded.len() - 1
    }

    pub fn ask(&mut self, request: &Request, data: &[u8], patience: Duration) -> Result<Reply, Lost> {
        // Every map in a request has string keys.
        let mut message = serde_json::to_vec(request).unwrap_or_default();
        message.push(b'\n');
        message.extend_from_slice(data);
        // If the fork is dead, what follows says how it died.
        self.socket.get_ref().write_all(&message).ok();
        self.receive(patience)
    }

    pub fn receive(&mut self, patience: Duration) -> Result<Reply, Lost> {
        let mut line = Vec::new();
        self.patiently(patience, |socket| socket.read_until(b'\n', &mut line))?;
        match serde_json::from_slice(&line) {
            Ok(Reply::Died(how)) => Err(Lost::Died(how)),
            Ok(reply) => Ok(reply),
            Err(_) => Err(Lost::Died("SIGKILL".into())),
        }
    }

    pub fn read(&mut self, len: u64) -> Result<Vec<u8>, Lost> {
        let mut bytes = Vec::with_capacity(len as usize);
        self.patiently(END_TIME, |socket| socket.take(len - bytes.len() as u64).read_to_end(&mut bytes))?;
        if bytes.len() as u64 == len { Ok(bytes) } else { Err(Lost::Died("SIGKILL".into())) }
    }

    /// Goes on with a read that keeps what it has got, until it ends or fails.
    fn patiently(
        &mut self,
        patience: Duration,
        mut read: impl FnMut(&mut BufReader<UnixStream>) -> std::io::Result<usize>,
    ) -> Result<(), Lost> {
        let start = Instant::now();
        while read(&mut self.socket)
            .is_err_and(|cause| matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut))
        {
            if self.interrupt.load(Ordering::Relaxed) {
                return Err(Lost::Interrupted);
            } else if start.elapsed() > patience {
                return Err(Lost::TimedOut);
            }
        }
        Ok(())
    }

    /// Has the fork killed, and waits until its device memory is free for the next.
    pub fn close(mut self) {
        self.socket.get_ref().shutdown(Shutdown::Write).ok();
        self.patiently(END_TIME, |socket| socket.read_to_end(&mut Vec::new())).ok();
    }
}
