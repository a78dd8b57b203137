//! A GPU for tests, which plays a script and keeps a log. It lets the policy that is built on a
//! [`Runner`] be tested with no GPU.

use std::sync::{Arc, Mutex};

use super::execute::{Batch, BatchResult, Options, Outcome};
use super::pool::Pool;
use super::worker::DeviceId;
use super::{Backend, Budget, DryRun, Forecast, Reply, Runner};
use crate::device::{DeviceInfo, Guards};
use crate::model::case::Case;
use crate::model::error::Result;
use crate::model::verdict::{Checked, Failure, Kind, Site, Verdict};
use crate::target::{Target, Tools};

/// Where a case was run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum On {
    Gpu(Guards),
    /// In a batch, which settles nothing here.
    Batch(Guards),
    Emulator,
    /// In a dry run.
    Host,
}

/// What a script makes of a case.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shows {
    Nothing,
    /// A stray write that left the context alive. The emulator also gives its line.
    Overrun,
    /// An illegal access, which costs the worker.
    Fault,
    /// So does this.
    Misaligned,
    /// And so does a fault in a backward pass.
    BackwardFault,
    /// A wrong value in `y`.
    WrongOutput,
    /// A launch of a kernel that is named.
    Rejected,
    /// It passes, in a kernel that other cases do not launch.
    RareKernel,
}

pub type Log = Arc<Mutex<Vec<(On, Shows)>>>;

#[derive(Clone)]
struct Scripted {
    script: fn(On, &Case) -> Shows,
    log: Log,
}

/// The emulator's checkers do not run beside it.
pub fn gpu(script: fn(On, &Case) -> Shows) -> (Backend, Log) {
    let (choice, info) = (super::DeviceChoice::Only(DeviceId::Cuda(0)), DeviceInfo::new("scripted GPU", 1 << 30));
    let mut backend = Backend::new(choice, info, Budget::default(), &Tools::default(), Arc::default(), None);
    let runner = Scripted { script, log: Log::default() };
    let log = runner.log.clone();
    (backend.runners, backend.gpu_only) = (Pool::new(move || Box::new(runner.clone())), true);
    (backend, log)
}

impl Scripted {
    fn play(&self, on: On, case: &Case) -> Reply {
        let shows = (self.script)(on, case);
        self.log.lock().unwrap().push((on, shows));
        let site = Site {
            file: "kernel.cu".into(),
            line: 7,
            kernel: "kernel".into(),
            block: [0; 3],
            thread: [0; 3],
            called_from: None,
        };
        let sites = (on == On::Emulator).then_some(site).into_iter().collect();
        let verdict = match shows {
            Shows::Nothing | Shows::RareKernel => {
                Verdict::Pass(Checked { elements: 1, total: 1, ..Checked::default() })
            }
            Shows::Misaligned => Failure::new(Kind::Misaligned, "a misaligned access").into(),
            Shows::BackwardFault => Failure::new(Kind::OutOfBounds, "a stray access").of("grad_x").into(),
            Shows::WrongOutput => Failure { compared: 1, ..Failure::new(Kind::Mismatch, "wrong").of("y") }.into(),
            Shows::Rejected => {
                Failure { kernel: Some("shared".into()), ..Failure::new(Kind::Launch, "rejected") }.into()
            }
            _ => Failure { sites, ..Failure::new(Kind::OutOfBounds, "a stray access") }.into(),
        };
        let kernels = vec![if shows == Shows::RareKernel { "rare".into() } else { format!("for_{}", case.dtype) }];
        let spent = matches!(shows, Shows::Fault | Shows::Misaligned | Shows::BackwardFault);
        Reply { spent, kernels, ..Outcome::Verdict(verdict).into() }
    }
}

impl Runner for Scripted {
    fn run(&mut self, _: &Arc<Target>, case: &Case, options: Options) -> Result<Reply> {
        Ok(self.play(On::Gpu(options.guards), case))
    }

    /// It leaves each case to run alone.
    fn run_batch(&mut self, _: &Arc<Target>, _: Batch, options: Options) -> Result<Option<Reply<BatchResult>>> {
        self.log.lock().unwrap().push((On::Batch(options.guards), Shows::Nothing));
        Ok(Some(BatchResult::default().into()))
    }

    fn emulate(&mut self, _: &Arc<Target>, case: &Case, _: Options) -> Result<Reply> {
        Ok(self.play(On::Emulator, case))
    }

    fn survey(&mut self, _: &Arc<Target>, _: &Case, _: u64) -> Result<Option<super::Survey>> {
        Ok(None)
    }

    fn dry_run(&mut self, _: &Arc<Target>, case: &Case, _: u64) -> DryRun {
        let Reply { outcome, kernels, spent, .. } = self.play(On::Host, case);
        let forecast = match outcome {
            Ok(Outcome::Verdict(Verdict::Fail(failure))) => Forecast::Fails(failure),
            _ => Forecast::Launches,
        };
        DryRun { forecast, kernels, spent }
    }

    fn refresh(&mut self) {}
}
