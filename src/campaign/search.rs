//! A campaign: jobs that generate and check cases, and triage the failures that look new.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::schedule::{Schedule, Ticket};
use super::triage::Triage;
use super::{Event, Listener, Summary, TargetSummary, keep};
use crate::case::Case;
use crate::corpus::Saved;
use crate::device::{Effort, Guards};
use crate::error::{Error, Result};
use crate::generate::{self, Limits};
use crate::oracle::{Answer, Backend, Oracle};
use crate::target::Target;
use crate::verdict::{Checked, Failure, Verdict};

/// Faults despite the sink after which the emulator screens a target's cases, and after which
/// its search ends. The GPU may be shared, and each fault stalls it.
const SCREEN_AFTER: u32 = 3;
const MAX_FAULTS: u32 = 40;

pub struct Settings {
    pub time: Option<Duration>,
    pub cases: Option<u64>,
    pub seed: u64,
    pub jobs: usize,
    pub corpus: PathBuf,
    /// End each target's search at its first finding.
    pub fail_fast: bool,
}

struct State {
    schedule: Schedule,
    summary: Summary,
    /// For each target, the GPU workers that it has cost.
    faults: Vec<u32>,
}

/// What triage has learnt about one target.
#[derive(Default)]
struct Symptoms {
    known: Vec<Saved>,
    /// Failures whose triage found nothing new: how many more to pass over, and how many next time.
    fruitless: Vec<(Failure, u64, u64)>,
}

struct Campaign<'a> {
    targets: &'a [Arc<Target>],
    settings: &'a Settings,
    listener: Listener<'a>,
    state: Mutex<State>,
    /// Held throughout a triage, so that two jobs do not shrink one bug.
    symptoms: Vec<Mutex<Symptoms>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn fuzz(targets: &[Arc<Target>], backend: &Backend, settings: &Settings, listener: Listener) -> Summary {
    let schedule = Schedule::new(
        targets.len(),
        settings.cases,
        settings.time.map(|time| time.saturating_mul(settings.jobs as u32)),
    );
    let summary = Summary { targets: targets.iter().cloned().map(TargetSummary::new).collect(), errors: Vec::new() };
    let state = Mutex::new(State { schedule, summary, faults: vec![0; targets.len()] });
    let campaign =
        Campaign { targets, settings, listener, state, symptoms: targets.iter().map(|_| Mutex::default()).collect() };
    std::thread::scope(|scope| {
        for _ in 0..settings.jobs {
            scope.spawn(|| campaign.work(&mut Oracle::new(backend)));
        }
    });
    campaign.state.into_inner().unwrap_or_else(PoisonError::into_inner).summary
}

impl Campaign<'_> {
    fn work(&self, oracle: &mut Oracle) {
        while !oracle.backend.is_interrupted() {
            let Some(ticket) = lock(&self.state).schedule.next() else { break };
            if let Err(error) = self.try_case(oracle, ticket) {
                lock(&self.state).schedule.close(ticket.target);
                self.report(ticket.target, error);
            }
        }
    }

    fn report(&self, target: usize, error: Error) {
        let name = self.targets[target].name();
        let error =
            if let Error::Harness(why) = error { Error::harness(format!("{name}: {why}")) } else { error.about(name) };
        let errors = &mut lock(&self.state).summary.errors;
        if !errors.contains(&error) {
            (self.listener)(Event::Problem(&error));
            errors.push(error);
        }
    }

    fn try_case(&self, oracle: &mut Oracle, ticket: Ticket) -> Result<()> {
        let (start, target, backend) = (Instant::now(), &self.targets[ticket.target], oracle.backend);
        let limits = Limits { max_memory: backend.max_memory, scale: ticket.scale };
        let case = generate::nth(&target.space, limits, self.settings.seed, ticket.index)?;
        let faults = lock(&self.state).faults[ticket.target];
        let guards = if faults == 0 { Guards::Unmapped } else { Guards::Sink };
        let answer = match (faults > SCREEN_AFTER).then(|| self.screen(oracle, ticket.target, &case)).flatten() {
            Some(verdict) => Answer { verdict, faulted: false },
            None => oracle.check(target, &case, guards, Effort::Quick)?,
        };
        if backend.is_interrupted() && answer.verdict.failure().is_none() {
            return Ok(());
        }

        let mut state = lock(&self.state);
        state.schedule.charge(ticket, start.elapsed());
        state.summary.targets[ticket.target].count(&case, &answer.verdict, backend.guards(guards));
        state.faults[ticket.target] += u32::from(answer.faulted);
        let (done, cases, found_after) =
            (state.schedule.progress(), state.schedule.issued(), state.schedule.spent / self.settings.jobs as u32);
        drop(state);
        (self.listener)(Event::Progress { done, cases });

        if let Verdict::Fail(failure) = answer.verdict {
            self.triage(oracle, ticket.target, case, *failure, found_after)?;
        }
        if faults >= MAX_FAULTS {
            return Err(Error::harness(format!(
                "its search ended early, after {MAX_FAULTS} cases that each cost a GPU worker"
            )));
        }
        Ok(())
    }

    /// A reason to keep the case off the GPU: the emulator foresees a fault that would tell us nothing.
    fn screen(&self, oracle: &mut Oracle, index: usize, case: &Case) -> Option<Verdict> {
        let target = &self.targets[index];
        let repeats = match oracle.emulate(target, case)? {
            Verdict::Fail(failure) => {
                !failure.sites.is_empty()
                    && lock(&self.symptoms[index]).known.iter().any(|saved| saved.finding.resembles(&failure))
            }
            Verdict::Pass(Checked { rejected, .. }) => rejected.is_some() && target.manifest().error_flag.is_none(),
            _ => false,
        };
        repeats.then(|| Verdict::Skip("the emulator foresaw another fault of a kind already seen".into()))
    }

    fn triage(
        &self,
        oracle: &mut Oracle,
        index: usize,
        case: Case,
        failure: Failure,
        found_after: Duration,
    ) -> Result<()> {
        let (target, mut symptoms) = (&self.targets[index], lock(&self.symptoms[index]));
        if (self.settings.fail_fast && !symptoms.known.is_empty()) || !symptoms.is_worth_triage(target, &case, &failure)
        {
            return Ok(());
        }
        (self.listener)(Event::Shrinking { target, failure: &failure });
        let (start, known) = (Instant::now(), symptoms.known.iter().map(|saved| saved.finding.clone()).collect());
        let Some(saved) = Triage::new(oracle, target, known).run(case, failure.clone(), Effort::Quick)? else {
            let summary = &mut lock(&self.state).summary.targets[index];
            (summary.failed, summary.skipped) = (summary.failed - 1, summary.skipped + 1);
            *summary.skip_reasons.entry("a timeout did not repeat".into()).or_default() += 1;
            return Ok(());
        };
        let is_new = symptoms.known.iter().all(|known| known.fingerprint() != saved.fingerprint());
        symptoms.known.push(saved.clone());
        if !(is_new && saved.finding.resembles(&failure)) {
            symptoms.back_off(failure);
        }
        if is_new {
            let (mut finding, unsaved) = keep(oracle, target, saved, &self.settings.corpus, start);
            finding.found_after = Some(found_after);
            (self.listener)(Event::Found { target, finding: &finding });
            unsaved.into_iter().for_each(|error| self.report(index, error));
            let mut state = lock(&self.state);
            state.summary.targets[index].findings.push(finding);
            if self.settings.fail_fast {
                state.schedule.close(index);
            }
        }
        Ok(())
    }
}

impl Symptoms {
    fn is_worth_triage(&mut self, target: &Target, case: &Case, failure: &Failure) -> bool {
        let explains = |saved: &Saved| {
            let same_line = !(saved.finding.sites.is_empty() || failure.sites.is_empty());
            saved.finding.resembles(failure) && (same_line || saved.explanation.covers(&target.space, case))
        };
        if self.known.iter().any(explains) {
            return false;
        }
        let waiting = self.fruitless.iter_mut().find(|(other, left, _)| *left > 0 && other.resembles(failure));
        waiting.map(|(_, left, _)| *left -= 1).is_none()
    }

    fn back_off(&mut self, failure: Failure) {
        match self.fruitless.iter_mut().find(|(other, ..)| other.resembles(&failure)) {
            Some((_, left, next)) => (*left, *next) = (*next, next.saturating_mul(4)),
            None => self.fruitless.push((failure, 0, 4)),
        }
    }
}
