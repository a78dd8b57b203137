//! From one failure to a saved case: confirm it, shrink it, explain it, measure its flakiness.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::case::Case;
use crate::corpus::{Environment, Saved};
use crate::device::{Effort, Guards};
use crate::error::Result;
use crate::oracle::{Answer, Oracle};
use crate::shrink::{Explanation, Probe, Shrinker};
use crate::target::Target;
use crate::verdict::{Failure, Kind, Verdict};

/// From the start of a triage: when shrinking ends, and when explaining does.
const SHRINK_TIME: Duration = Duration::from_secs(18);
const EXPLAIN_TIME: Duration = Duration::from_secs(25);
/// The GPU workers that one triage may cost.
const MAX_FAULTS: u32 = 10;
/// Runs on a GPU to confirm a failure, and to see how often the shrunk case fails.
const RUNS: u32 = 5;

/// Where the shrinker's probes run.
#[derive(Clone, Copy, PartialEq)]
enum Bench {
    Device(Guards),
    /// For a GPU failure that faults even with the sink, or that the sink misses.
    Emulator,
}

pub struct Triage<'a, 'b> {
    oracle: &'a mut Oracle<'b>,
    target: &'a Arc<Target>,
    /// Findings already made. Shrinking must not drift into one, or it would hide this.
    known: Vec<Failure>,
    start: Instant,
    effort: Effort,
    faults: u32,
}

impl<'a, 'b> Triage<'a, 'b> {
    pub fn new(oracle: &'a mut Oracle<'b>, target: &'a Arc<Target>, known: Vec<Failure>) -> Self {
        Self { oracle, target, known, start: Instant::now(), effort: Effort::Quick, faults: 0 }
    }

    /// `effort` is what found the failure. Returns `None` for a timeout that does not repeat,
    /// since a busy machine can cause one.
    pub fn run(mut self, case: Case, failure: Failure, effort: Effort) -> Result<Option<Saved>> {
        self.oracle.refresh();
        let Some((bench, symptom)) = self.confirm(&case, effort)? else {
            let (finding, runs) = match failure.kind {
                _ if self.oracle.backend.is_interrupted() => (failure, 1),
                Kind::Hang => return Ok(None),
                _ => (Failure { kind: Kind::Nondeterministic, ..failure }, 1 + RUNS),
            };
            return Ok(Some(self.saved(case, finding, Explanation::default(), [1, runs])));
        };
        // What fails on the emulator or against the sink must also fail as `replay` runs it.
        let unmapped = Bench::Device(Guards::Unmapped);
        for bench in if bench == unmapped { vec![bench] } else { vec![bench, unmapped] } {
            let (small, last_seen, explanation) = self.shrink(bench, case.clone(), symptom.clone());
            if self.oracle.backend.is_interrupted() {
                return Ok(Some(self.saved(small, last_seen, explanation, [1, 1])));
            }
            if let Some((finding, reproduced)) = self.measure(&small)? {
                return Ok(Some(self.saved(small, finding, explanation, reproduced)));
            }
        }
        Ok(Some(self.saved(case, failure, Explanation::default(), [2, 2 + RUNS])))
    }

    fn saved(&self, case: Case, finding: Failure, explanation: Explanation, reproduced: [u32; 2]) -> Saved {
        let info = &self.oracle.backend.info;
        let environment = Environment {
            warpfuzz: env!("CARGO_PKG_VERSION").into(),
            device: info.name.clone(),
            driver: info.driver.clone(),
        };
        Saved {
            format: Saved::FORMAT,
            target: self.target.stored_name(),
            case,
            finding,
            explanation,
            reproduced,
            environment,
        }
    }

    fn check(&mut self, case: &Case, guards: Guards) -> Result<Answer> {
        let answer = self.oracle.check(self.target, case, guards, self.effort)?;
        // A hang also holds the GPU for the whole timeout.
        let hung = answer.verdict.failure().is_some_and(|failure| failure.kind == Kind::Hang);
        self.faults += u32::from(answer.faulted) * if hung { 3 } else { 1 };
        Ok(answer)
    }

    /// Makes the failure happen again, and finds the cheapest place to shrink it.
    fn confirm(&mut self, case: &Case, effort: Effort) -> Result<Option<(Bench, Failure)>> {
        let is_gpu = self.oracle.backend.is_gpu();
        for run in 0..RUNS {
            let guards = if is_gpu && run % 2 == 0 { Guards::Sink } else { Guards::Unmapped };
            self.effort = if run < 2 { Effort::Quick } else { effort };
            let Answer { verdict: Verdict::Fail(failure), faulted } = self.check(case, guards)? else { continue };
            let is_emulated = faulted
                && self
                    .oracle
                    .emulate(self.target, case)
                    .is_some_and(|verdict| verdict.failure().is_some_and(|other| other.resembles(&failure)));
            return Ok(Some((if is_emulated { Bench::Emulator } else { Bench::Device(guards) }, *failure)));
        }
        Ok(None)
    }

    fn probe(&mut self, bench: Bench, case: &Case) -> Option<Verdict> {
        match bench {
            Bench::Emulator => self.oracle.emulate(self.target, case),
            Bench::Device(guards) => {
                // Once the sink has let faults through, what fails on the emulator stays off the GPU.
                let foreseen = (guards == Guards::Sink && self.faults > 1)
                    .then(|| self.oracle.emulate(self.target, case))
                    .flatten();
                foreseen
                    .filter(|verdict| verdict.failure().is_some())
                    .or_else(|| Some(self.check(case, guards).ok()?.verdict))
            }
        }
    }

    /// On a GPU one overflow can show as a fault at one size and as a wrong value at the next.
    fn is_same_bug(&self, symptom: &Failure, other: &Failure, case: &Case) -> bool {
        let is_stray = |failure: &Failure| matches!(failure.kind, Kind::OutOfBounds | Kind::Mismatch | Kind::Unwritten);
        let may_drift = self.oracle.backend.is_gpu()
            && self.target.largest_buffer(case) > 1 << 24
            && (symptom.sites.is_empty() || other.sites.is_empty());
        symptom.resembles(other)
            || (may_drift
                && is_stray(symptom)
                && is_stray(other)
                && !self.known.iter().any(|known| known.resembles(other)))
    }

    fn shrink(&mut self, bench: Bench, case: Case, symptom: Failure) -> (Case, Failure, Explanation) {
        let (target, deadline, explaining) = (self.target, Cell::new(SHRINK_TIME), Cell::new(false));
        let mut last_seen = symptom.clone();
        let mut predicate = |candidate: &Case| {
            let max_faults = MAX_FAULTS + if explaining.get() { 2 } else { 0 };
            if self.start.elapsed() > deadline.get()
                || self.faults >= max_faults
                || self.oracle.backend.is_interrupted()
            {
                return Probe::Stop;
            }
            match self.probe(bench, candidate) {
                Some(Verdict::Fail(other)) if self.is_same_bug(&last_seen, &other, candidate) => {
                    // What is known of the symptom only grows, or it could drift by way of a vague one.
                    if !explaining.get()
                        && (other.buffer.is_some(), other.sites.len())
                            >= (last_seen.buffer.is_some(), last_seen.sites.len())
                    {
                        last_seen = *other;
                    }
                    Probe::Fails
                }
                Some(Verdict::Pass(_)) => Probe::Passes,
                _ => Probe::Other,
            }
        };
        let mut shrinker = Shrinker::new(&target.space, case, &mut predicate);
        let small = shrinker.shrink().clone();
        let unfinished = shrinker.stopped();
        deadline.set(EXPLAIN_TIME);
        explaining.set(true);
        let explanation = Explanation {
            unfinished,
            emulated: bench == Bench::Emulator,
            ..shrinker.explain(symptom.buffer.as_deref())
        };
        (small, last_seen, explanation)
    }

    /// The failure as `replay` will see it, and how many runs out of how many showed it.
    fn measure(&mut self, case: &Case) -> Result<Option<(Failure, [u32; 2])>> {
        let (mut found, mut failures, mut runs) = (None, 0, 0);
        while runs < if self.oracle.backend.is_gpu() { RUNS } else { 1 } {
            let Answer { verdict, faulted } = self.check(case, Guards::Unmapped)?;
            runs += 1;
            if let Verdict::Fail(failure) = verdict {
                failures += 1;
                found.get_or_insert(*failure);
            }
            if faulted || (found.is_some() && self.start.elapsed() > EXPLAIN_TIME) {
                break;
            }
        }
        Ok(found.map(|failure| (failure, [failures, runs])))
    }
}
