//! From a case and a target to a verdict, whatever becomes of the child processes on the way.
//!
//! An [`Oracle`] is what the rest of warpfuzz asks. It gets each run from a [`Runner`], and the real one
//! has a `Supervisor` for each child process, which talks to it over a `Channel`.

mod backend;
mod channel;
mod children;
pub mod execute;
mod jobs;
mod oracle;
mod pool;
pub mod program;
mod python;
#[cfg(test)]
pub mod scripted;
mod supervisor;
mod tags;
mod turns;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::device::Reached;
use crate::model::case::Case;
use crate::model::error::{Error, Result};
use crate::reference::Prepared;
use crate::target::Target;
use crate::target::learnt::{self, Question};
use execute::{Batch, BatchResult, Options, Outcome};

pub use crate::device::torch::Forecast;
pub use backend::{Backend, Budget, DeviceChoice};
pub use jobs::FEW_JOBS;
pub use oracle::{Answer, DID_NOT_FIT, ONLY_EMULATED, Oracle};
pub use tags::{EDGE_CLASSES, Edge, Tags, promised_edges};
pub use worker::serve_if_asked;

/// Runs cases for one job. It reports what happened, and leaves all policy to its callers.
pub trait Runner: Send {
    /// On the device that the user chose.
    fn run(&mut self, target: &Arc<Target>, case: &Case, options: Options) -> Result<Reply>;

    /// `None` if the user interrupts.
    fn run_batch(&mut self, target: &Arc<Target>, batch: Batch, options: Options)
    -> Result<Option<Reply<BatchResult>>>;

    /// On the emulator, whatever the device is.
    fn emulate(&mut self, target: &Arc<Target>, case: &Case, options: Options) -> Result<Reply>;

    /// `None` unless the target runs the case cleanly.
    fn survey(&mut self, target: &Arc<Target>, case: &Case, max_memory: u64) -> Result<Option<Survey>>;

    /// Runs a target's host code, with buffers that have no memory and launches that are only checked.
    fn dry_run(&mut self, _target: &Arc<Target>, _case: &Case, _max_memory: u64) -> DryRun {
        DryRun { forecast: Forecast::Unknown, kernels: Vec::new(), spent: true }
    }

    /// The case with the inputs that the target's `prepare` makes of it. `run` and `emulate` do this themselves.
    fn prepare(&mut self, _target: &Arc<Target>, case: &Case) -> Result<Prepared> {
        Ok(Ok(case.clone()))
    }

    fn learn(&mut self, _question: &Question) -> Result<learnt::Answer> {
        Err(Error::harness("this runner has no Python"))
    }

    /// Whether it has a Python process, which may have taken seconds to import the user's code.
    fn is_worth_keeping(&self) -> bool {
        false
    }

    /// Lets other processes have the GPU, or as much of it as a warm process can do without.
    fn vacate(&mut self) {
        self.refresh();
    }

    /// The next case gets a process that has run nothing.
    fn refresh(&mut self);
}

/// What a target's host code does for one case.
#[derive(Default)]
pub struct Survey {
    /// In bytes.
    pub allocations: Vec<u64>,
    /// Each launch's kernel and grid, where those can be seen.
    pub grids: Vec<(String, [u32; 3])>,
}

pub struct DryRun {
    pub forecast: Forecast,
    pub kernels: Vec<String>,
    /// It cost its process, or could not be made.
    pub spent: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Reply<T = Outcome> {
    pub outcome: Result<T>,
    pub reached: Option<Reached>,
    /// It cost the process that ran it.
    pub spent: bool,
    /// That process had to load the target first.
    pub cold: bool,
    /// How much of its time went on a JIT compiler.
    pub compile_time: Duration,
    /// The kernels that a Python target has launched on a GPU.
    pub kernels: Vec<String>,
}

impl<T> From<T> for Reply<T> {
    fn from(outcome: T) -> Self {
        Self {
            outcome: Ok(outcome),
            reached: None,
            spent: false,
            cold: false,
            compile_time: Duration::ZERO,
            kernels: Vec::new(),
        }
    }
}
