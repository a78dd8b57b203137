//! One case on one device, in this process: plan it, run it, compare it.

mod batch;
mod judge;
mod planned;
mod poison;
mod recording;
mod survey;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::channel::{Channel, Stop};
use super::python;
use super::supervisor::Supervisor;
use crate::device::torch::NO_MEMORY;
use crate::device::{Device, Guards, Run};
use crate::model::case::Case;
use crate::model::error::{Error, Result};
use crate::model::op::{ReferenceKind, Shortcut};
use crate::model::verdict::{Comparison, Effort, Verdict};
use crate::reference::{
    BuiltIn, CppReference, Downloaded, Finished, Itself, NumpyReference, Reference, TorchReference, compare_by_tiles,
};
use crate::search::space::Space;
use crate::target::{Target, Tools};
use judge::Judges;
use planned::{Concluded, Planned};
use recording::{Recording, blame_launcher, downloads_hold};

pub use batch::{Batch, BatchResult, CaseResult, can_group};
pub use judge::needs_judges;

pub const TOO_LARGE: &str = "it needs more memory than --max-memory allows";

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Options {
    pub guards: Guards,
    pub effort: Effort,
    pub max_memory: u64,
    /// The caller has a reference of its own, and wants the outputs.
    pub outputs: bool,
    /// The comparison allows this, as if the manifest declared it.
    pub assume: Option<Shortcut>,
    /// For each pass of a Python target, in place of its usual limits.
    pub timeout: Option<Duration>,
}

impl Options {
    pub const fn quick(max_memory: u64) -> Self {
        Self {
            guards: Guards::Unmapped,
            effort: Effort::Quick,
            max_memory,
            outputs: false,
            assume: None,
            timeout: None,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Outcome {
    Verdict(Verdict),
    /// What has shown so far. The caller's reference has yet to see the outputs.
    Outputs(Comparison, Downloaded),
    /// Whether that is a hang depends on how long the case should take, which the oracle finds out.
    TimedOut(Duration),
}

/// Runs the cases of one target.
pub struct Executor {
    pub target: Arc<Target>,
    space: Space,
    reference: Box<dyn Reference + Send>,
    /// A launcher's program.
    host: Option<Supervisor>,
    /// More of them, for the threads that make a batch's plans.
    batch_hosts: Mutex<Vec<Supervisor>>,
    judges: Judges,
}

fn host_of(target: &Target, in_batches: bool) -> Option<Supervisor> {
    let program = target.host.as_ref()?.program.clone();
    Some(Supervisor::new(false, move || {
        let mut command = std::process::Command::new(&program);
        command.envs(in_batches.then_some(("WARPFUZZ_IN_BATCHES", "1")));
        let channel = Channel::spawn(command, Stop::Kill, Arc::default());
        channel.map_err(|cause| Error::harness(format!("cannot start {}: {cause}", program.display())))
    }))
}

/// The op's own reference. Its process, if it has one, starts when it is needed.
fn reference_of(target: &Arc<Target>, tools: &Tools) -> Result<Box<dyn Reference + Send>> {
    let op = &target.manifest.op;
    let cpp = host_of(target, false).filter(|_| matches!(op.reference, Some(ReferenceKind::Cpp)));
    Ok(match (&op.numpy_reference, cpp) {
        (Some(function), _) => {
            Box::new(NumpyReference::new(target, function, Box::new(python::numpy(&function.name, tools.clone())))?)
        }
        (None, Some(process)) => Box::new(CppReference::new(target.clone(), Box::new(process))?),
        (None, None) => Box::new(BuiltIn),
    })
}

impl Executor {
    pub fn new(target: Arc<Target>, tools: &Tools) -> Result<Self> {
        Ok(Self {
            space: Space::of(&target)?,
            host: host_of(&target, false),
            batch_hosts: Mutex::default(),
            judges: Judges { tools: tools.clone(), references: Vec::new() },
            reference: reference_of(&target, tools)?,
            target,
        })
    }

    /// The inner error is how the case ends before it has a whole plan.
    fn plan(
        &mut self,
        device: &mut dyn Device,
        case: &Case,
        options: Options,
    ) -> Result<std::result::Result<Planned, Outcome>> {
        let target = &self.target;
        let mut planned = match Planned::new(target, case, options)? {
            Ok(planned) => planned,
            Err(why) => return Ok(Err(Outcome::Verdict(Verdict::Skip(why)))),
        };
        if let Some(process) = &mut self.host {
            let (known, downloads) = Default::default();
            let mut recording =
                Recording { target, plan: &mut planned.plan, device: Some(device), process, options, known, downloads };
            match (recording.run(case)?, recording.downloads) {
                (Some(Outcome::Verdict(verdict)), _) => return Ok(Err(Outcome::Verdict(planned.ended_early(verdict)))),
                (Some(outcome), _) => return Ok(Err(outcome)),
                (None, downloads) => planned.downloads = downloads,
            }
        }
        Ok(Ok(planned))
    }

    pub fn run(&mut self, device: &mut dyn Device, case: &Case, options: Options) -> Result<Outcome> {
        let outcome = match self.plan(device, case, options)? {
            Ok(planned) => match self.run_planned(device, case, &planned, options) {
                Err(error) if error.message() == NO_MEMORY => Outcome::Verdict(Verdict::Skip(NO_MEMORY.into())),
                other => other?,
            },
            Err(outcome) => outcome,
        };
        Ok(match outcome {
            Outcome::Verdict(verdict) if self.host.is_some() => Outcome::Verdict(blame_launcher(verdict)),
            other => other,
        })
    }

    fn run_planned(
        &mut self,
        device: &mut dyn Device,
        case: &Case,
        planned: &Planned,
        options: Options,
    ) -> Result<Outcome> {
        let target = &self.target.clone();
        let run = &planned.finished(target, case, options);
        let mut comparison = match self.run_once(device, planned, run, options)? {
            Concluded::Compared(comparison) => comparison,
            Concluded::Over(outcome) => return Ok(outcome),
        };
        if options.outputs && !comparison.has_wrong_value() {
            if let Some(outputs) = Downloaded::outputs_of(run, device)? {
                return Ok(Outcome::Outputs(comparison, outputs));
            }
            comparison.checked.partial.get_or_insert("the case is too large for the reference".into());
            if run.manifest.op.reference.is_none() {
                comparison.checked.elements = 0;
            }
        }
        comparison.add(compare_by_tiles(&mut TorchReference, run, device)?);
        // What follows runs other cases, so the device then has this one's outputs no more.
        if comparison.has_wrong_value() {
            return self.confirm_unwritten(device, case, comparison, options).map(Outcome::Verdict);
        } else if comparison.checked.elements < comparison.checked.total {
            self.search_for_poison(device, run, options, &mut comparison)?;
        } else if run.manifest.op.reference.is_none() && comparison.checked.partial.is_none() {
            comparison.add(self.against_itself(device, run, options)?);
        }
        Ok(Outcome::Verdict(comparison.into()))
    }

    /// Runs the case, and holds it against the op's own reference.
    fn run_once(
        &mut self,
        device: &mut dyn Device,
        planned: &Planned,
        run: &Finished,
        options: Options,
    ) -> Result<Concluded> {
        let ended = device.run(&self.target, &planned.plan, options.guards, options.effort)?;
        // The order of atomics can change a result, and the launcher has then decided on another.
        if matches!(ended, Run::Complete) && !downloads_hold(&planned.downloads, &planned.plan, device)? {
            return Ok(Verdict::Inconclusive("what the launcher reads back changes from run to run".into()).into());
        }
        planned.conclude(run, ended, device, self.reference.as_mut())
    }

    /// The same for a variation of a case. `None` unless it runs to its end.
    fn run_variation(
        &mut self,
        device: &mut dyn Device,
        case: &Case,
        options: Options,
    ) -> Result<Option<(Comparison, Planned)>> {
        let (target, is_spent) = (&self.target.clone(), device.is_spent());
        let Some(Ok(planned)) = (!is_spent).then(|| self.plan(device, case, options)).transpose()? else {
            return Ok(None);
        };
        let concluded = self.run_once(device, &planned, &planned.finished(target, case, options), options)?;
        Ok(if let Concluded::Compared(comparison) = concluded { Some((comparison, planned)) } else { None })
    }

    fn against_itself(&mut self, device: &mut dyn Device, run: &Finished, options: Options) -> Result<Comparison> {
        let is_deterministic = device.is_deterministic();
        let has_twins = !Itself::twins(run, is_deterministic).is_empty();
        let Some(mut outputs) = has_twins.then(|| Downloaded::outputs_of(run, device)).transpose()?.flatten() else {
            return Ok(Comparison::default());
        };
        let rerun = &mut |case: &Case| match self.run_variation(device, case, options)? {
            Some((comparison, planned)) if comparison.checked.partial.is_none() && !comparison.has_wrong_value() => {
                Downloaded::outputs_of(&planned.finished(&self.target, case, options), device)
            }
            _ => Ok(None),
        };
        Itself { is_deterministic, rerun }.compare(run, &mut outputs)
    }
}
