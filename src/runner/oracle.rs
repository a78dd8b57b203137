//! `check(case, target) -> verdict`: a runner's reply, with what the emulator and a second run add to it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::execute::{Batch, BatchResult, Options, Outcome, TOO_LARGE, can_group, needs_judges};
use super::pool::Lease;
use super::{Backend, Reply};
use crate::device::{Guards, Reached, cuda, torch};
use crate::model::case::Case;
use crate::model::error::Result;
use crate::model::op::Shortcut;
use crate::model::verdict::{Checked, Comparison, Effort, Failure, Kind, Verdict};
use crate::reference::{Finished, Reference};
use crate::search::shrink::halved;
use crate::search::space::Space;
use crate::target::Target;

/// Even one GPU thread does this much work within the timeout.
const SERIAL_WORK: u64 = torch::SMALL_WORK;

pub const ONLY_EMULATED: &str = "the emulator's checkers saw this; it did not show on the GPU";

pub const DID_NOT_FIT: &str = "the GPU had too little memory, so the emulator ran it";

pub struct Answer {
    pub verdict: Verdict,
    /// What it cost in GPU faults. A timeout counts as several, for it also holds the GPU.
    pub faults: u32,
    /// What the emulator ran of the kernels.
    pub reached: Option<Reached>,
    /// Its time includes loading the target, and perhaps starting a worker.
    pub cold: bool,
    /// How much of its time went on a JIT compiler.
    pub compile_time: Duration,
    /// The kernels that a Python target has launched on a GPU.
    pub kernels: Vec<String>,
}

impl From<Verdict> for Answer {
    fn from(verdict: Verdict) -> Self {
        Self { verdict, faults: 0, reached: None, cold: false, compile_time: Duration::ZERO, kernels: Vec::new() }
    }
}

/// The emulator's verdict on a case that was meant for a GPU.
fn off_the_gpu(verdict: Verdict) -> Verdict {
    match verdict {
        Verdict::Pass(checked) => Verdict::Pass(Checked { partial: Some(DID_NOT_FIT.into()), ..checked }),
        Verdict::Fail(mut first) => {
            first.also.iter_mut().for_each(|other| other.notes.push(DID_NOT_FIT.into()));
            first.note(DID_NOT_FIT).into()
        }
        other => other,
    }
}

pub struct Oracle<'a> {
    pub backend: &'a Backend,
    pub runner: Lease,
    /// The most that one of its cases may take on the device, and on the emulator in a GPU's place.
    pub max_memory: u64,
    pub emulated_memory: u64,
    /// What the emulator has spent on a JIT compiler since this was cleared.
    pub compiled_beside: Duration,
    /// The last case since this was cleared that cost the GPU a misaligned access.
    pub misaligned: Option<(Case, Verdict)>,
}

impl<'a> Oracle<'a> {
    pub fn new(backend: &'a Backend) -> Self {
        let Backend { max_memory, emulated_memory, .. } = *backend;
        Self {
            backend,
            runner: backend.runners.lease(),
            max_memory,
            emulated_memory,
            compiled_beside: Duration::ZERO,
            misaligned: None,
        }
    }

    fn has_emulator_for(&self, target: &Target) -> bool {
        self.backend.has_checkers_beside() && target.profile().can_emulate
    }

    /// The most memory that a case of this target may take, wherever it runs.
    pub fn memory_for(&self, target: &Target) -> u64 {
        self.max_memory.max(if self.has_emulator_for(target) { self.emulated_memory } else { 0 })
    }

    /// The emulator's reply, if the GPU's says that the case does not fit and the emulator can run it.
    fn in_place_of(&mut self, gpu: &Reply, target: &Arc<Target>, case: &Case, options: Options) -> Option<Reply> {
        let Ok(Outcome::Verdict(Verdict::Skip(why))) = &gpu.outcome else { return None };
        if ![TOO_LARGE, cuda::OUT_OF_MEMORY].contains(&why.as_str()) || !self.has_emulator_for(target) {
            return None;
        }
        let options = Options { max_memory: self.memory_for(target), ..options };
        let reply = self.runner.emulate(target, case, options);
        reply.ok().filter(|reply| matches!(reply.outcome, Ok(Outcome::Verdict(_) | Outcome::Outputs(..))))
    }

    /// The device's own verdict.
    pub fn check(&mut self, target: &Arc<Target>, case: &Case, guards: Guards, effort: Effort) -> Result<Answer> {
        self.check_with(target, case, Options { guards, effort, ..Options::quick(self.max_memory) })
    }

    /// The same, as if the manifest declared a shortcut.
    pub fn check_assuming(
        &mut self,
        target: &Arc<Target>,
        case: &Case,
        shortcut: Shortcut,
        effort: Effort,
    ) -> Result<Answer> {
        self.check_with(target, case, Options { effort, assume: Some(shortcut), ..Options::quick(self.max_memory) })
    }

    fn check_with(&mut self, target: &Arc<Target>, case: &Case, options: Options) -> Result<Answer> {
        let Backend { only_guards, library_reference, .. } = self.backend;
        let options = Options {
            guards: only_guards.unwrap_or(options.guards),
            outputs: library_reference.is_some(),
            timeout: self.backend.timeout,
            ..options
        };
        self.backend.can_run(target)?;
        let reply = self.runner.run(target, case, options)?;
        let emulated = self.in_place_of(&reply, target, case, options);
        let (is_emulated, Reply { outcome, reached, spent, cold, compile_time, kernels }) =
            (emulated.is_some(), emulated.unwrap_or(reply));
        let (verdict, faults) = match outcome? {
            Outcome::Verdict(verdict) => (verdict, u32::from(spent)),
            Outcome::Outputs(mut so_far, mut outputs) => {
                let case = &self.prepared(target, case)?;
                let plan = &target.admit_and_plan(case)?;
                let run = Finished::new(&target.manifest, case, plan, options.effort);
                let run = Finished { precision: run.precision.with(options.assume), ..run };
                if let Some(mut reference) = library_reference.clone() {
                    let Comparison { checked, failures } = reference.compare(&run, &mut outputs)?;
                    so_far.checked = Checked { partial: so_far.checked.partial.or(checked.partial), ..checked };
                    so_far.failures.extend(failures);
                }
                (so_far.into(), 0)
            }
            Outcome::TimedOut(after) => {
                (self.explain_timeout(target, case, options, after)?, if self.backend.is_gpu() { 4 } else { 0 })
            }
        };
        let verdict = if is_emulated { off_the_gpu(verdict) } else { self.located(target, case, verdict) };
        if faults > 0 && verdict.failure().is_some_and(|failure| failure.kind == Kind::Misaligned) {
            self.misaligned = Some((case.clone(), verdict.clone()));
        }
        Ok(Answer { verdict, faults, reached, cold, compile_time, kernels })
    }

    /// The case with the op's own inputs, as it is run and saved.
    pub fn prepared(&mut self, target: &Arc<Target>, case: &Case) -> Result<Case> {
        Ok(self.runner.prepare(target, case)?.unwrap_or_else(|_| case.clone()))
    }

    /// Whether the target's cases can run by the batch.
    pub fn can_batch(&self, target: &Target, judges: usize) -> bool {
        let suits_device = match self.backend.guards(Guards::Unmapped) {
            // The emulator runs a batch's cases one after another.
            None if target.profile().can_emulate => true,
            _ if needs_judges(target) && judges == 0 => false,
            guards => guards.is_none_or(|guards| guards == Guards::Unmapped) && can_group(target),
        };
        suits_device && target.manifest.prepare.is_none() && self.backend.library_reference.is_none()
    }

    /// The device's own verdicts, which have yet to be [`Self::located`]. `None` if the user interrupts.
    pub fn check_batch(
        &mut self,
        target: &Arc<Target>,
        batch: Batch,
        guards: Guards,
    ) -> Result<Option<Reply<BatchResult>>> {
        self.runner.run_batch(target, batch, Options { guards, ..Options::quick(self.max_memory) })
    }

    /// The device's verdict, with the place of a GPU's failure if the emulator can supply it.
    pub fn located(&mut self, target: &Arc<Target>, case: &Case, verdict: Verdict) -> Verdict {
        match verdict {
            Verdict::Fail(failure) if self.backend.is_gpu() => self.locate(target, case, *failure),
            other => other,
        }
    }

    /// The verdict on a case that the user asked about: the device's, and then the checkers'.
    pub fn examine(&mut self, target: &Arc<Target>, case: &Case) -> Result<Answer> {
        let answer = self.check(target, case, Guards::Unmapped, Effort::Thorough)?;
        let goes_on = matches!(answer.verdict, Verdict::Pass(_)) && self.backend.has_checkers_beside();
        let beside = goes_on.then(|| self.run_checkers(target, case)).flatten();
        Ok(beside.filter(|beside| beside.verdict.failure().is_some()).unwrap_or(answer))
    }

    /// Beside a GPU: a failure only if one of the emulator's checkers saw it happen. Values are
    /// the GPU's to judge.
    pub fn run_checkers(&mut self, target: &Arc<Target>, case: &Case) -> Option<Answer> {
        let mut answer = self.emulate(target, case)?;
        if let Some(first) = answer.verdict.failure() {
            let placed = answer.verdict.failures().into_iter().filter(|failure| !failure.sites.is_empty());
            let placed = Failure::join(placed.map(|failure| failure.note(ONLY_EMULATED)));
            answer.verdict = placed.map_or_else(|| Verdict::Inconclusive(first.message.clone()), Verdict::from);
        }
        Some(answer)
    }

    /// The emulator's verdict, unless it cannot run this kernel.
    pub fn emulate(&mut self, target: &Arc<Target>, case: &Case) -> Option<Answer> {
        if !self.backend.can_emulate(target) {
            return None;
        }
        let max_memory = self.backend.max_memory.max(self.backend.emulated_memory);
        match self.runner.emulate(target, case, Options::quick(max_memory)).ok()? {
            Reply { outcome: Ok(Outcome::Verdict(verdict)), reached, cold, compile_time, .. } => {
                self.compiled_beside += compile_time;
                Some(Answer { reached, cold, ..verdict.into() })
            }
            _ => None,
        }
    }

    /// A GPU says that something went wrong, and the emulator can often say what and where.
    fn locate(&mut self, target: &Arc<Target>, case: &Case, seen: Failure) -> Verdict {
        let emulated = self.emulate(target, case).map_or(Vec::new(), |answer| answer.verdict.failures());
        let (mut placed, values): (Vec<_>, Vec<_>) = emulated.into_iter().partition(|found| !found.sites.is_empty());
        let (compared, mut all) = (seen.compared, Vec::<Failure>::new());
        for seen in seen.split() {
            let same_kind = placed.iter().position(|found| found.kind == seen.kind);
            let stands_alone = match seen.kind {
                Kind::Launch => true,
                // The emulator compares no value that a checker's finding has touched.
                _ if seen.is_value() => values.iter().any(|value| value.is_value() && value.buffer == seen.buffer),
                // A bad read can end in almost anything: an assertion, or a loop that outlasts the timeout.
                _ => same_kind.is_none() && placed.iter().all(|found| found.kind == Kind::Race),
            };
            let note = format!("the emulator supplied the place; the GPU showed: {}", seen.message);
            match same_kind.or((!placed.is_empty()).then_some(0)).filter(|_| !stands_alone) {
                Some(at) => all.push(Failure { elements: seen.elements, ..placed.remove(at) }.note(note)),
                // It follows from a cause that is in the list already.
                None if !stands_alone && seen.is_value() && all.iter().any(|cause| !cause.sites.is_empty()) => {}
                None => all.push(seen),
            }
        }
        let beside = placed.into_iter().filter(|_| self.backend.has_checkers_beside());
        let all = all.into_iter().chain(beside.map(|failure| failure.note(ONLY_EMULATED)));
        Comparison { checked: Checked { elements: compared, ..Checked::default() }, failures: all.collect() }.into()
    }

    /// A slow kernel is no bug. A timeout is a hang only if the case is small, or if one of half
    /// its size takes a sliver of the time.
    fn explain_timeout(
        &mut self,
        target: &Arc<Target>,
        case: &Case,
        options: Options,
        after: Duration,
    ) -> Result<Verdict> {
        let hang = Failure::new(Kind::Hang, format!("the kernel was still running after {:.1} s", after.as_secs_f64()));
        let sizes = target.manifest.admit(case).ok();
        if sizes.and_then(|sizes| target.schema().work(&sizes).ok()) <= Some(SERIAL_WORK) {
            return Ok(hang.into());
        }
        // A short timeout says too little to be worth a second one.
        let is_telling = !target.profile().is_slow_when_huge || options.effort == Effort::Thorough;
        if let Some(half) = halved(&Space::of(target)?, case).filter(|_| is_telling) {
            // The first run pays for the worker's start and its mappings, so the second is timed.
            let options = Options { effort: Effort::Quick, outputs: false, ..options };
            let mut passes = || {
                let outcome = self.runner.run(target, &half, options)?.outcome?;
                Ok(matches!(outcome, Outcome::Verdict(Verdict::Pass(_))))
            };
            if passes()? {
                let start = Instant::now();
                if passes()? && start.elapsed() < after / 16 {
                    return Ok(hang
                        .note(format!("a case of half the size takes {} ms", start.elapsed().as_millis()))
                        .into());
                }
            }
        }
        Ok(Verdict::Inconclusive("the kernel is too slow for a case of this size".into()))
    }
}
