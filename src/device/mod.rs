//! What runs a case: a GPU, the emulator, or PyTorch in a Python process. All are a [`Device`].

pub mod cuda;
pub mod emu;
pub mod torch;

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::error::Result;
use crate::model::verdict::{Effort, Failure, Kind};
use crate::reference::Readback;
use crate::target::{Plan, Target};

/// A device, or why this machine has none like it. One that is there and fails is an error.
pub type Opened<T> = Result<std::result::Result<T, String>>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeviceInfo {
    pub name: String,
    /// The CUDA version that the driver supports.
    pub driver: Option<String>,
    /// The compute capability, as in 90.
    pub capability: Option<u32>,
    pub free_memory: u64,
    /// The bytes of the narrowest guard, which are fewer with little address space. With 0 there is only slack.
    pub guard_width: u64,
    /// Only one process can use it at a time.
    pub is_exclusive: bool,
    /// It drives a display, so a kernel is stopped after a few seconds.
    pub has_watchdog: bool,
}

impl DeviceInfo {
    /// A device that has no driver and no limits.
    pub fn new(name: &str, free_memory: u64) -> Self {
        let (driver, capability, is_exclusive, has_watchdog) = Default::default();
        Self {
            name: name.into(),
            driver,
            capability,
            free_memory,
            guard_width: cuda::FULL_GUARD,
            is_exclusive,
            has_watchdog,
        }
    }
}

/// What surrounds each buffer on a GPU. The emulator checks every access and needs none of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Guards {
    /// Nothing: a stray access faults, which costs the process its CUDA state.
    Unmapped,
    /// Poisoned memory: a stray write dirties it and a stray read yields poison.
    Sink,
    /// The same for a short way, and then other memory. It needs no virtual memory calls.
    Slack,
}

#[derive(Debug)]
pub enum Run {
    /// Every block ran to its end.
    Complete,
    /// Some did not, so part of the result is unknown.
    Incomplete(Shortfall),
    /// A checker fired, and the run went on. What is known of the outputs can be read.
    Flagged(Failure, Option<Shortfall>),
    /// Something ended it.
    Failed(Failure),
    /// A kernel was still running after this long.
    TimedOut(Duration),
    /// The case could not start, for the reason given.
    Skipped(String),
    /// The target's own code turned it down, with this message.
    Refused(String),
}

/// How small cases that ran together ended.
#[derive(Default)]
pub struct Group {
    /// From the first case on, as far as is known.
    pub ended: Vec<Ended>,
    /// One of the other cases caused this.
    pub fault: Option<Failure>,
    /// The position of a case that made the target compile. No later one ran.
    pub compiled: Option<usize>,
}

pub struct Ended {
    pub run: Run,
    /// For each writable buffer, its memory from the first element to the last.
    pub written: Vec<Vec<u8>>,
    /// The kernels that a Python target launched, where those were watched.
    pub kernels: Vec<String>,
}

/// An element that is NaN, or as large as poison is.
#[derive(Clone, Copy, Deserialize)]
pub struct Suspect {
    pub output: usize,
    /// Its position in row-major order.
    pub flat: u64,
    pub bits: u64,
}

/// What a run left out, the mildest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shortfall {
    /// The guards of some buffers, since there were too many.
    Unguarded,
    /// The emulator ran a sample of the blocks.
    Sampled,
    /// A branch or an address depended on a block that was left out.
    Unknown,
    /// A block was stopped in mid-run.
    Budget,
}

/// What a run reached of a target's kernels: a digit for each instruction, in an order that
/// `emu::coverage` knows. Then the warp instructions that it took.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reached(pub String, pub u64);

pub trait Device: Readback {
    /// Prepares the buffers, runs the launches and checks memory. The outputs can then be read.
    fn run(&mut self, target: &Arc<Target>, plan: &Plan, guards: Guards, effort: Effort) -> Result<Run>;

    /// How many buffers a group of small cases should have in all, if groups save it any time.
    fn group_buffers(&self) -> Option<usize> {
        None
    }

    /// Runs small cases as `run` does, but waits for them together. Whatever `guards` says, a stray access may fault.
    fn run_group(&mut self, _target: &Arc<Target>, _plans: &[&Plan], _guards: Guards) -> Result<Group> {
        Ok(Group::default())
    }

    /// What the runs since the last call reached, if the device can tell.
    fn take_reached(&mut self, _target: &Arc<Target>) -> Option<Reached> {
        None
    }

    /// The first element of the last run's outputs that looks like poison, if the device can search them.
    fn find_poison(&mut self) -> Result<Option<Suspect>> {
        Ok(None)
    }

    /// Whether two runs of one case must give one result.
    fn is_deterministic(&self) -> bool {
        false
    }

    /// Whether the last run left the device unusable in this process.
    fn is_spent(&self) -> bool {
        false
    }
}

/// Something made once for each target.
pub struct PerTarget<T>(Vec<(Arc<Target>, T)>);

impl<T> Default for PerTarget<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> PerTarget<T> {
    pub fn get(&mut self, target: &Arc<Target>) -> Option<&mut T> {
        self.0.iter_mut().find(|(own, _)| Arc::ptr_eq(own, target)).map(|(_, made)| made)
    }

    pub fn get_or_make(&mut self, target: &Arc<Target>, make: impl FnOnce() -> Result<T>) -> Result<&mut T> {
        let known = self.0.iter().position(|(own, _)| Arc::ptr_eq(own, target));
        if known.is_none() {
            self.0.push((target.clone(), make()?));
        }
        let index = known.unwrap_or(self.0.len() - 1);
        Ok(&mut self.0[index].1)
    }
}

/// The finding that a `CUresult` stands for, if it is one that a kernel causes.
pub fn fault(status: i32) -> Option<Failure> {
    let (kind, message) = match status {
        700 | 717 => (Kind::OutOfBounds, "an illegal memory access"),
        716 => (Kind::Misaligned, "a misaligned memory access"),
        710 => (Kind::Assert, "a device-side assertion failed"),
        // A stack error, an illegal instruction, an invalid program counter, a failed launch.
        714 | 715 | 718 | 719 => (Kind::Crash, "the kernel crashed"),
        _ => return None,
    };
    Some(Failure::new(kind, message))
}
