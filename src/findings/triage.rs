//! From one failure to a saved case: confirm it, shrink it, explain it, measure its flakiness.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Pace, are_apart, shortcut};
use crate::device::{Guards, emu};
use crate::findings::corpus::{Environment, Saved};
use crate::model::case::{Case, Placement};
use crate::model::error::Result;
use crate::model::verdict::{Checked, Effort, Failure, Kind, Verdict};
use crate::runner::{Answer, DID_NOT_FIT, ONLY_EMULATED, Oracle};
use crate::search::shrink::{Explanation, Probe, Shrinker};
use crate::search::space::Space;
use crate::target::Target;

/// From the start of a triage: when shrinking ends, and when explaining does.
const SHRINK_TIME: Duration = Duration::from_secs(18);
const EXPLAIN_TIME: Duration = Duration::from_secs(25);
/// Each probe sends all of a user's dump to the worker, so both end this much later for each listed element.
const TIME_PER_LISTED: Duration = Duration::from_micros(3);
/// Runs on a GPU to confirm a failure, and to see how often the shrunk case fails.
pub const RUNS: u32 = 5;
/// With more elements than this in a buffer, a probe takes far longer on a GPU than a sample of it on the emulator.
const COSTLY_ELEMENTS: u64 = 1 << 24;
/// With no time for costly probes, this many cheap ones may show that a failure needs no large case.
const GLANCE: u32 = 12;

/// A failure to start from.
pub struct RawFailure {
    pub case: Case,
    pub failure: Failure,
    /// What it took to find it.
    pub effort: Effort,
    /// The emulator found it, although the device is a GPU.
    pub emulated: bool,
    /// What else went wrong in that run. Each has a triage of its own.
    pub beside: Vec<Failure>,
}

impl RawFailure {
    /// One for each thing that went wrong in a run.
    pub fn all(case: &Case, verdict: &Verdict, effort: Effort) -> Vec<Self> {
        let failures = verdict.failures();
        let raw = |(at, failure): (usize, &Failure)| Self {
            case: case.clone(),
            failure: failure.clone(),
            effort,
            emulated: failure.notes.iter().any(|note| note == ONLY_EMULATED),
            beside: [&failures[..at], &failures[at + 1..]].concat(),
        };
        failures.iter().enumerate().map(raw).collect()
    }
}

/// A saved case or, for a failure that a busy machine can cause, the news that it did not repeat.
pub type Triaged = std::result::Result<Saved, &'static str>;

/// Where the shrinker's probes run.
#[derive(Clone, Copy, PartialEq)]
enum ProbeOn {
    Device(Guards),
    /// The emulator first, and the GPU for what passes there. That costs no faults, and the
    /// emulator sees the stray reads that a sink misses.
    EmulatorThenGpu,
    Emulator,
}

/// What came of running a failed case again.
enum Repeat {
    /// After this many runs that passed.
    Failed(Guards, Box<Failure>, u32),
    /// In this many runs. One that faulted, or ran out of time or memory, says nothing against the failure.
    Passed(u32),
}

pub fn is_costly(target: &Target, case: &Case) -> bool {
    let spans = case.tensors.values().map(|tensor| tensor.layout.span());
    spans.chain([target.largest_buffer(case)]).any(|elements| elements > COSTLY_ELEMENTS)
}

fn on_the_emulator(mut saved: Saved) -> Saved {
    (saved.environment.device, saved.environment.driver) = (emu::NAME.into(), None);
    saved
}

fn with_its_device(saved: Saved) -> Saved {
    if saved.finding.notes.iter().any(|note| note == DID_NOT_FIT) { on_the_emulator(saved) } else { saved }
}

pub struct Triage<'a, 'b> {
    oracle: &'a mut Oracle<'b>,
    target: &'a Arc<Target>,
    space: &'a Space,
    /// Findings already made. Shrinking must not drift into one, or it would hide this.
    known: Vec<Failure>,
    /// The other failures of the run that it starts from, which it must not drift into either.
    beside: Vec<Failure>,
    /// The user gave the case, and so asks about this very failure.
    is_given: bool,
    start: Instant,
    effort: Effort,
    faults: u32,
    /// The share of the usual times that it may take.
    share: f64,
    /// The costly probes that have passed on the emulator and were kept from the GPU. `None` if none may be.
    spared: Option<Vec<Case>>,
    /// Its time for large probes counts down.
    pace: Pace,
    /// There is no time for its case from the start, so that is not run again unless it has to be.
    is_hurried: bool,
}

impl<'a, 'b> Triage<'a, 'b> {
    pub fn new(oracle: &'a mut Oracle<'b>, target: &'a Arc<Target>, space: &'a Space, known: Vec<Failure>) -> Self {
        let (beside, start) = (Vec::new(), Instant::now());
        Self {
            oracle,
            target,
            space,
            known,
            beside,
            is_given: false,
            start,
            effort: Effort::Quick,
            faults: 0,
            share: 1.0,
            spared: Some(Vec::new()),
            pace: Pace::default(),
            is_hurried: false,
        }
    }

    /// Shortens its times to end by the deadline, though never to less than a tenth.
    pub fn at(self, pace: Pace) -> Self {
        let left = pace.deadline.map_or(EXPLAIN_TIME, |deadline| deadline.saturating_duration_since(self.start));
        Self { pace, share: left.div_duration_f64(EXPLAIN_TIME).clamp(0.1, 1.0), ..self }
    }

    pub fn run(mut self, raw: RawFailure) -> Result<Triaged> {
        let mut triaged = self.shrink_and_confirm(raw)?;
        if let Some(saved) = triaged.as_mut().ok().filter(|_| !self.oracle.backend.is_interrupted()) {
            let Saved { case, finding, explanation, .. } = saved;
            if !(self.is_hurried && is_costly(self.target, case)) {
                explanation.shortcut =
                    shortcut::that_explains(self.oracle, self.target, self.space, case, finding, self.effort);
            }
            saved.source_line = self.target.line_of(&saved.finding);
        }
        if let Ok(saved) = &mut triaged {
            saved.case = self.oracle.prepared(self.target, &saved.case)?;
        }
        Ok(triaged.map(with_its_device))
    }

    fn shrink_and_confirm(&mut self, raw: RawFailure) -> Result<Triaged> {
        let RawFailure { case, failure, effort, emulated, beside } = raw;
        let case = case.unprepared();
        (self.beside, self.is_given) = (beside, effort == Effort::Thorough);
        self.share = self.share.min(if effort == Effort::Quick { self.target.profile().triage_share } else { 1.0 });
        if self.oracle.backend.is_gpu() && !failure.sites.is_empty() {
            let probe_on = if emulated { ProbeOn::Emulator } else { ProbeOn::EmulatorThenGpu };
            match self.settle(probe_on, &case, &failure)? {
                Err(unconfirmed) if emulated => return Ok(Ok(self.only_emulated(*unconfirmed))),
                Err(_) => {}
                Ok(saved) => return Ok(Ok(saved)),
            }
        }
        // A new process loads all its kernels again, so only a target that may need one gets one.
        if self.target.profile().keeps_state {
            self.oracle.runner.refresh();
        }
        self.is_hurried = self.cannot_afford(&case);
        // A busy machine trips no guard or assertion and leaves no poison, and another fault would cost the process.
        let repeat = match failure.kind {
            Kind::OutOfBounds | Kind::Assert | Kind::Unwritten if self.is_hurried => {
                Repeat::Failed(Guards::Sink, failure.clone().into(), 0)
            }
            _ => self.confirm(&case, &failure, effort)?,
        };
        let (guards, symptom, passes) = match repeat {
            Repeat::Failed(guards, symptom, passes) => (guards, *symptom, passes),
            Repeat::Passed(passes) => {
                let (finding, runs) = match failure.kind {
                    _ if self.oracle.backend.is_interrupted() => (failure, 1),
                    Kind::Hang => return Ok(Err("a timeout did not repeat")),
                    // A library that finds the GPU's memory taken by another process also fails to launch.
                    Kind::Launch if self.target.profile().calls_libraries => {
                        return Ok(Err("a rejected launch did not repeat"));
                    }
                    _ if passes == 0 => (failure, 1),
                    _ => (Failure { kind: Kind::Nondeterministic, ..failure }, 1 + passes),
                };
                let explanation = Explanation { unfinished: passes == 0, ..Explanation::default() };
                return Ok(Ok(self.saved(case, finding, explanation, [1, runs])));
            }
        };
        // What fails against the sink must also fail as `replay` runs it.
        for guards in if guards == Guards::Sink { vec![guards, Guards::Unmapped] } else { vec![guards] } {
            if let Ok(saved) = self.settle(ProbeOn::Device(guards), &case, &symptom)? {
                return Ok(Ok(saved));
            }
        }
        // No smaller case was confirmed. This one failed when it was found, and once more.
        Ok(Ok(self.saved(case, failure, Explanation { unfinished: true, ..Explanation::default() }, [2, 2 + passes])))
    }

    /// The failure as it was found.
    pub fn unshrunk(mut self, RawFailure { case, failure, emulated, .. }: RawFailure) -> Saved {
        let saved = self.saved(case, failure, Explanation { unfinished: true, ..Explanation::default() }, [1, 1]);
        with_its_device(if emulated { self.only_emulated(saved) } else { saved })
    }

    /// Shrinks with its probes in one place. The result is an `Err` if the device does not confirm it.
    fn settle(
        &mut self,
        probe_on: ProbeOn,
        case: &Case,
        symptom: &Failure,
    ) -> Result<std::result::Result<Saved, Box<Saved>>> {
        let (mut small, mut last_seen, mut explanation) = self.shrink(probe_on, case.clone(), symptom.clone());
        if self.has_missed_a_failure(&small, &last_seen)? {
            (small, last_seen, explanation) = self.shrink(probe_on, small, last_seen);
        }
        let unconfirmed = self.saved(small, last_seen, explanation, [1, 1]);
        if self.oracle.backend.is_interrupted() || self.is_hurried && unconfirmed.case == *case {
            return Ok(Ok(unconfirmed));
        }
        // The emulator sees a stray access under any placement, and a GPU only under some.
        let own = unconfirmed.case.placement;
        let others =
            Placement::VARIED.into_iter().filter(|&other| other != own && !matches!(probe_on, ProbeOn::Device(_)));
        for placement in std::iter::once(own).chain(others) {
            let case = Case { placement, ..unconfirmed.case.clone() };
            if let Some((finding, reproduced)) = self.measure(&case, &unconfirmed.finding)? {
                return Ok(Ok(Saved { case, finding, reproduced, ..unconfirmed }));
            }
        }
        Ok(Err(Box::new(unconfirmed)))
    }

    /// Runs the spared probe that is nearest in size to the shrunk case, as the explanation rests on that. No later one is spared.
    fn has_missed_a_failure(&mut self, small: &Case, symptom: &Failure) -> Result<bool> {
        let (size, spared) = (|case: &Case| self.target.largest_buffer(case), self.spared.take().unwrap_or_default());
        let own = size(small);
        let Some(nearest) = spared.iter().min_by_key(|case| (size(case) >= own, size(case).abs_diff(own))) else {
            return Ok(false);
        };
        let verdict = self.check(nearest, Guards::Sink)?.verdict;
        Ok(self.pick(&verdict, symptom).is_some())
    }

    fn only_emulated(&mut self, mut saved: Saved) -> Saved {
        let seen = self.oracle.run_checkers(self.target, &saved.case);
        saved.finding = seen.and_then(|answer| self.pick(&answer.verdict, &saved.finding)).unwrap_or(saved.finding);
        on_the_emulator(saved)
    }

    fn saved(&self, case: Case, finding: Failure, explanation: Explanation, reproduced: [u32; 2]) -> Saved {
        let info = &self.oracle.backend.info;
        let environment = Environment {
            warpfuzz: env!("CARGO_PKG_VERSION").into(),
            device: info.name.clone(),
            driver: info.driver.clone(),
            torch: self.oracle.backend.torch_version(self.target).map(String::from),
        };
        Saved {
            format: Saved::FORMAT,
            target: self.target.stored_name(),
            known: None,
            program: None,
            case,
            source_line: self.target.line_of(&finding),
            finding,
            explanation,
            reproduced,
            environment,
        }
    }

    fn check(&mut self, case: &Case, guards: Guards) -> Result<Answer> {
        let answer = self.oracle.check(self.target, case, guards, self.effort)?;
        self.faults += answer.faults;
        Ok(answer)
    }

    /// The failure in a verdict that stands for `symptom`. Under other guards it may show in another way.
    fn pick(&self, verdict: &Verdict, symptom: &Failure) -> Option<Failure> {
        let failures = verdict.failures();
        let same = failures.iter().find(|failure| failure.resembles(symptom));
        let may_be = |failure: &&Failure| !self.is_beside(failure) && !self.is_in_another_pass(failure, symptom);
        same.or(failures.iter().find(may_be)).cloned()
    }

    /// Only a Python target has passes.
    fn is_in_another_pass(&self, failure: &Failure, symptom: &Failure) -> bool {
        let is_placed = failure.buffer.is_some() && symptom.buffer.is_some();
        self.target.profile().is_host_bound && is_placed && failure.is_backward() != symptom.is_backward()
    }

    fn is_beside(&self, failure: &Failure) -> bool {
        self.beside.iter().any(|other| other.resembles(failure))
    }

    /// Makes the failure happen again, against the sink if it can.
    fn confirm(&mut self, case: &Case, failure: &Failure, effort: Effort) -> Result<Repeat> {
        // Where a sink is costly, only stray accesses get one.
        let has_sink = self.oracle.backend.is_gpu()
            && (!self.target.profile().sink_is_costly || failure.kind == Kind::OutOfBounds);
        let mut is_hidden = failure.is_value() && self.beside.iter().any(|other| other.kind == Kind::OutOfBounds);
        let mut passes = 0;
        for run in 0..RUNS {
            let wants_sink = has_sink && run % 2 == 0 || is_hidden && self.oracle.backend.is_gpu();
            let guards = if wants_sink { Guards::Sink } else { Guards::Unmapped };
            self.effort = if run < 2 { Effort::Quick } else { effort };
            let Answer { verdict, faults, .. } = self.check(case, guards)?;
            // Another failure's fault ends the run before anything is compared, unless a sink takes it.
            let is_cut_short = faults > 0 && verdict.failure().is_some();
            match self.pick(&verdict, failure) {
                Some(failure) => return Ok(Repeat::Failed(guards, failure.into(), passes)),
                None if is_cut_short && guards == Guards::Sink => break,
                None if is_cut_short => is_hidden = true,
                None => passes += u32::from(matches!(verdict, Verdict::Pass(_) | Verdict::Fail(_))),
            }
        }
        Ok(Repeat::Passed(passes))
    }

    fn probe(&mut self, probe_on: ProbeOn, case: &Case, symptom: &Failure) -> Option<Verdict> {
        let emulated = (!matches!(probe_on, ProbeOn::Device(_))).then(|| self.oracle.emulate(self.target, case));
        let emulated = emulated.flatten().map(|answer| answer.verdict);
        let (foreseen, guards) = match probe_on {
            ProbeOn::Emulator => return emulated,
            ProbeOn::EmulatorThenGpu => {
                if let (Some(Verdict::Pass(_)), Some(spared)) = (&emulated, &mut self.spared)
                    && self.target.largest_buffer(case) > COSTLY_ELEMENTS
                {
                    spared.push(case.clone());
                    return emulated;
                }
                (emulated.filter(|verdict| self.pick(verdict, symptom).is_some()), Guards::Sink)
            }
            ProbeOn::Device(guards) => (None, guards),
        };
        foreseen.or_else(|| Some(self.check(case, guards).ok()?.verdict))
    }

    fn cannot_afford(&self, case: &Case) -> bool {
        self.pace.for_large_probes.is_zero() && is_costly(self.target, case)
    }

    /// One bug can show in different ways as `original` shrinks to `case`. The emulator samples a
    /// large case, so it places a GPU's failure only at some sizes, and meets a stray index at
    /// whichever line a sampled block uses it first.
    fn is_same_bug(&self, symptom: &Failure, other: &Failure, case: &Case, original: &Case) -> bool {
        let is_stray = |failure: &Failure| matches!(failure.kind, Kind::OutOfBounds | Kind::Mismatch | Kind::Unwritten);
        let (is_gpu, is_large) = (self.oracle.backend.is_gpu(), self.target.largest_buffer(case) > 1 << 16);
        let may_drift = match (symptom.sites.first(), other.sites.first()) {
            (None, Some(_)) => is_gpu || is_large,
            (Some(ours), Some(theirs)) => is_large && !self.is_given && ours.kernel == theirs.kernel,
            (_, None) => is_gpu && is_large,
        };
        // A finding that is known already can account for a large case only by showing in a part of it.
        // That takes source lines to tell the two apart.
        let is_part = is_large
            && self.target.profile().can_emulate
            && case.dims.iter().all(|(name, n)| *n <= original.dims[name]);
        let would_hide = self.is_beside(other) || !is_part && self.known.iter().any(|known| known.resembles(other));
        !self.is_known_overrun(other, symptom, original)
            && (symptom.resembles(other) || (may_drift && is_stray(symptom) && is_stray(other) && !would_hide))
    }

    /// Whether a probe shows a known bug in place of the other one that its line has.
    fn is_known_overrun(&self, other: &Failure, symptom: &Failure, original: &Case) -> bool {
        let is_apart = |failure| are_apart(self.target, (original, symptom), (original, failure));
        is_apart(other) && self.known.iter().any(|known| known.resembles(other) && is_apart(known))
    }

    /// Whether a run that ended went wrong only in ways that are another finding's.
    fn has_only_other_bugs(&self, verdict: &Verdict) -> bool {
        let is_others =
            |failure: &Failure| self.is_beside(failure) || self.known.iter().any(|known| known.resembles(failure));
        verdict.failure().is_some_and(|first| first.compared > 0) && verdict.failures().iter().all(is_others)
    }

    fn shrink(&mut self, probe_on: ProbeOn, case: Case, symptom: Failure) -> (Case, Failure, Explanation) {
        let listed: usize = case.tensors.values().filter_map(|tensor| tensor.fill.as_ref()?.literal_len()).sum();
        let extra = TIME_PER_LISTED * listed as u32;
        let [to_shrink, to_explain] = [SHRINK_TIME, EXPLAIN_TIME].map(|time| time.mul_f64(self.share) + extra);
        let (space, deadline, explaining) = (self.space, Cell::new(to_shrink), Cell::new(false));
        let (mut last_seen, is_cut_short) = (symptom.clone(), Cell::new(false));
        let (mut probes_left, first_probe) = (self.is_hurried.then_some(GLANCE), Instant::now());
        let mut predicate = |candidate: &Case| {
            let max_faults = self.pace.faults + if explaining.get() { self.pace.faults / 5 } else { 0 };
            if self.start.elapsed() > deadline.get()
                || self.faults >= max_faults
                || self.pace.avoids_misaligned && self.oracle.misaligned.is_some()
                || probes_left.is_some_and(|left| left == 0 || first_probe.elapsed() >= self.pace.for_a_glance)
                || self.oracle.backend.is_interrupted()
            {
                return Probe::Stop;
            }
            let (start, is_large) = (Instant::now(), is_costly(self.target, candidate));
            if self.cannot_afford(candidate) {
                is_cut_short.set(true);
                return Probe::Other;
            }
            probes_left = probes_left.map(|left| left - 1);
            let verdict = self.probe(probe_on, candidate, &last_seen);
            self.pace.for_large_probes =
                self.pace.for_large_probes.saturating_sub(start.elapsed() * u32::from(is_large));
            let Some(verdict) = verdict else { return Probe::Other };
            let mut failures = verdict.failures();
            failures.sort_by_key(|other| !other.resembles(&last_seen));
            if let Some(other) =
                failures.into_iter().find(|other| self.is_same_bug(&last_seen, other, candidate, &case))
            {
                // What is known of the symptom only grows, or it could drift by way of a vague one.
                let detail = |failure: &Failure| (failure.buffer.is_some(), failure.sites.len());
                if !explaining.get() && detail(&other) >= detail(&last_seen) {
                    last_seen = other;
                }
                probes_left = None;
                return Probe::Fails;
            }
            match verdict {
                Verdict::Pass(Checked { partial: None, .. }) => Probe::Passes,
                Verdict::Pass(_) => Probe::PassesInPart,
                // What a run itself shows needs no comparison, so an inconclusive run is free of it.
                Verdict::Inconclusive(_) if last_seen.kind == Kind::Launch || !last_seen.sites.is_empty() => {
                    Probe::PassesInPart
                }
                Verdict::Fail(other) if self.is_known_overrun(&other, &last_seen, &case) => Probe::PassesInPart,
                _ if self.has_only_other_bugs(&verdict) => Probe::PassesInPart,
                _ => Probe::Other,
            }
        };
        let mut shrinker = Shrinker::new(space, case.clone(), &mut predicate);
        let small = shrinker.shrink().clone();
        let unfinished = shrinker.stopped() || is_cut_short.get();
        deadline.set(to_explain);
        explaining.set(true);
        let explanation = Explanation {
            unfinished,
            emulated: probe_on == ProbeOn::Emulator,
            ..shrinker.explain(symptom.buffer.as_deref())
        };
        (small, last_seen, explanation)
    }

    /// The failure as `replay` will see it, and how many runs out of how many showed it.
    fn measure(&mut self, case: &Case, symptom: &Failure) -> Result<Option<(Failure, [u32; 2])>> {
        let (mut found, mut failures, mut runs) = (None, 0, 0);
        while runs < if self.oracle.backend.is_gpu() { RUNS } else { 1 } {
            let Answer { verdict, faults, .. } = self.check(case, Guards::Unmapped)?;
            runs += 1;
            if let Some(failure) = self.pick(&verdict, symptom) {
                failures += 1;
                found.get_or_insert(failure);
            }
            let is_late = self.start.elapsed() > EXPLAIN_TIME.mul_f64(self.share) || self.cannot_afford(case);
            if faults > 0 || found.is_some() && is_late {
                break;
            }
        }
        Ok(found.map(|failure| (failure, [failures, runs])))
    }
}
