//! Dry runs, which take milliseconds of a core and nothing of the GPU. They find what goes wrong on the host and
//! kernels that have yet to run, and keep the job with the real huge cases from those that would check nothing.

use std::time::{Duration, Instant};

use super::{Campaign, State, lock};
use crate::campaign::schedule::Ticket;
use crate::model::case::Case;
use crate::model::error::Result;
use crate::model::verdict::{Failure, Kind, Verdict};
use crate::runner::{DryRun, Forecast, Oracle};
use crate::search::generate::Scale;
use crate::search::novelty::Candidate;
use crate::search::shrink::{Probe, Shrinker};

/// The most dry runs in one turn, and the most time.
const TURN: u64 = 16;
const TURN_TIME: Duration = Duration::from_millis(100);
/// Every other huge case is chosen from this many.
const AMONG: u64 = 24;
/// A full pool keeps its better half.
const POOL: usize = 256;
/// With fewer cases to choose from, the pool is passed over.
const LEAST_CHOICE: usize = 24;
/// The real runs that one symptom gets to show itself.
const TRIES: usize = 2;
const SHRINK_TIME: Duration = Duration::from_secs(2);
/// A new process holds up every other on the GPU, so a target's dry runs end when they have cost this many.
const MAX_LOST: u32 = 3;

/// What tells one foreseen failure from another.
#[derive(Clone, PartialEq)]
struct Symptom {
    kind: Kind,
    kernel: Option<String>,
    error: Option<String>,
    is_backward: bool,
    has_empty_dim: bool,
}

impl Symptom {
    fn of(case: &Case, failure: &Failure) -> Self {
        Self {
            kind: failure.kind,
            // A real run also names the kernel of a wrong output.
            kernel: failure.kernel.clone().filter(|_| failure.kind == Kind::Launch),
            error: failure.signature.clone(),
            is_backward: failure.is_backward(),
            has_empty_dim: case.has_empty_dim(),
        }
    }
}

/// A case that a dry run has singled out. Only a real run makes a finding of it.
pub(super) struct Lead {
    target: usize,
    case: Case,
    /// `None` if it is the first to launch some kernel.
    symptom: Option<Symptom>,
}

/// What the dry runs have shown of one target.
#[derive(Default)]
pub(super) struct Scouting {
    /// Huge cases that are worth a real run.
    pool: Vec<Candidate>,
    /// Those that a real run has shown, or is about to try.
    followed: Vec<Symptom>,
    /// One for each real run that did not show it.
    refuted: Vec<Symptom>,
    lost: u32,
}

impl Scouting {
    /// A dry run sees a wrong shape, and never a wrong value.
    pub fn has_foreseen(&self, case: &Case, failure: &Failure) -> bool {
        failure.elements.is_empty() && self.followed.contains(&Symptom::of(case, failure))
    }

    fn is_refuted(&self, symptom: &Symptom) -> bool {
        self.refuted.iter().filter(|own| *own == symptom).count() >= TRIES
    }
}

impl State {
    fn lead_to_new_kernels(&mut self, target: usize, case: Case, mut kernels: Vec<String>) {
        kernels.retain(|kernel| !self.sharers.contains_key(kernel));
        if !kernels.is_empty() {
            self.sharers.extend(kernels.into_iter().map(|kernel| (kernel, 1.0)));
            self.leads.push_back(Lead { target, case, symptom: None });
        }
    }

    /// Leads go before all other huge cases.
    pub(super) fn next_lead(&mut self) -> Option<(Ticket, Lead)> {
        let Self { leads, schedule, .. } = self;
        std::iter::from_fn(|| leads.pop_front()).find_map(|lead| Some((schedule.out_of_turn(lead.target)?, lead)))
    }
}

impl Campaign<'_> {
    pub(super) fn scout(&self, oracle: &mut Oracle, ticket: Ticket) -> Result<()> {
        let (start, index) = (Instant::now(), ticket.target);
        // Only dry runs can try many huge cases, so those get the processes that a target may still cost.
        let ticket = Ticket {
            scale: if lock(&self.scoutings[index]).lost > 0 { Some(Scale::Huge) } else { ticket.scale },
            ..ticket
        };
        let (series, space) = (self.series(oracle, ticket), &self.space_for(oracle, ticket)?);
        let faults = lock(&self.state).faults[index];
        for nth in 0..TURN {
            // No real case has an index this high.
            let number = !(ticket.index * TURN + nth);
            let among = if nth % 2 == 0 && ticket.scale == Some(Scale::Huge) { AMONG } else { 1 };
            let drawn = (0..among).map(|nth| series.alternative(space, number, nth)).collect::<Result<Vec<_>>>()?;
            let drawn = drawn.into_iter().filter(|case| !faults.warn_of(case)).map(Candidate::from).collect();
            let Some(case) = lock(&self.novelties[index]).choose(space, ticket.scale, drawn) else { continue };
            let Some(run) = self.dry_run(oracle, index, &case) else { break };
            self.file(oracle, ticket, case, run);
            if start.elapsed() > TURN_TIME {
                break;
            }
        }
        lock(&self.state).schedule.charge_time(ticket, start.elapsed(), 1, false);
        Ok(())
    }

    /// `None` if the target gets no more of them.
    fn dry_run(&self, oracle: &mut Oracle, index: usize, case: &Case) -> Option<DryRun> {
        if lock(&self.scoutings[index]).lost >= MAX_LOST || oracle.backend.is_interrupted() {
            lock(&self.state).schedule.end_dry_runs(index);
            return None;
        }
        let run = oracle.runner.dry_run(&self.targets[index], case, oracle.max_memory);
        lock(&self.state).summary.targets[index].dry_runs += 1;
        lock(&self.scoutings[index]).lost += u32::from(run.spent);
        Some(run)
    }

    /// Makes a lead of the case, or a candidate for a real run, or both.
    fn file(&self, oracle: &mut Oracle, ticket: Ticket, case: Case, DryRun { forecast, kernels, .. }: DryRun) {
        let (index, is_huge) = (ticket.target, ticket.scale == Some(Scale::Huge));
        match forecast {
            Forecast::Launches if is_huge => {
                let state = lock(&self.state);
                let sharers = kernels.iter().map(|it| (it, state.sharers.get(it).copied().unwrap_or(1.0)));
                let candidate = Candidate::launching(case, sharers);
                drop(state);
                self.add_to_pool(ticket, candidate);
            }
            Forecast::Launches => lock(&self.state).lead_to_new_kernels(index, case, kernels),
            Forecast::Unknown if is_huge => self.add_to_pool(ticket, case.into()),
            Forecast::Unknown | Forecast::Futile => {}
            Forecast::Fails(failure) => {
                let symptom = Symptom::of(&case, &failure);
                let mut scouting = lock(&self.scoutings[index]);
                let is_refuted = scouting.is_refuted(&symptom);
                let is_new = !(is_refuted || scouting.followed.contains(&symptom));
                scouting.followed.extend(is_new.then(|| symptom.clone()));
                drop(scouting);
                if is_new {
                    let case = self.shrunk(oracle, index, case.clone(), &symptom);
                    lock(&self.state).leads.push_back(Lead { target: index, case, symptom: Some(symptom) });
                }
                // The forward pass still has kernels to check.
                if is_huge && (is_refuted || failure.is_backward() && failure.kind != Kind::Crash) {
                    self.add_to_pool(ticket, case.into());
                }
            }
        }
    }

    fn add_to_pool(&self, ticket: Ticket, candidate: Candidate) {
        let index = ticket.target;
        let pool = &mut lock(&self.scoutings[index]).pool;
        pool.push(candidate);
        if pool.len() >= POOL {
            lock(&self.novelties[index]).rank(&self.spaces[index], ticket.scale, pool);
            pool.truncate(POOL / 2);
        }
    }

    /// The smallest case whose dry run shows the symptom, as far as there is time.
    fn shrunk(&self, oracle: &mut Oracle, index: usize, case: Case, symptom: &Symptom) -> Case {
        let start = Instant::now();
        let has_time = || start.elapsed() < SHRINK_TIME && symptom.kind != Kind::Crash && !self.settings.no_shrink;
        let probe = &mut |case: &Case| match has_time().then(|| self.dry_run(oracle, index, case)).flatten() {
            Some(DryRun { forecast: Forecast::Fails(it), .. }) if Symptom::of(case, &it) == *symptom => Probe::Fails,
            Some(DryRun { forecast: Forecast::Launches, .. }) => Probe::PassesInPart,
            Some(_) => Probe::Other,
            None => Probe::Stop,
        };
        Shrinker::new(&self.spaces[index], case, probe).shrink().clone()
    }

    pub(super) fn follow(&self, oracle: &mut Oracle, ticket: Ticket, Lead { case, symptom, .. }: Lead) -> Result<()> {
        let judge = |case: &Case, verdict: &Verdict| {
            let is_missing = |own: &Symptom| !verdict.failures().iter().any(|it| Symptom::of(case, it) == *own);
            if let Some(symptom) = symptom.filter(is_missing) {
                let mut scouting = lock(&self.scoutings[ticket.target]);
                scouting.followed.retain(|own| *own != symptom);
                // The next lead would shrink to much the same case, and be as slow.
                let tries = if matches!(verdict, Verdict::Inconclusive(_)) { TRIES } else { 1 };
                scouting.refuted.extend(vec![symptom; tries]);
            }
        };
        self.run_case(oracle, (ticket, Instant::now()), &self.spaces[ticket.target], case, judge)
    }

    /// Takes the best of the cases that have had a dry run, if enough of them are wanted.
    pub(super) fn scouted(&self, ticket: Ticket, is_wanted: impl Fn(&Case) -> bool) -> Option<Case> {
        let pool = &mut lock(&self.scoutings[ticket.target]).pool;
        if pool.iter().filter(|candidate| is_wanted(&candidate.case)).count() < LEAST_CHOICE {
            return None;
        }
        lock(&self.novelties[ticket.target]).rank(&self.spaces[ticket.target], ticket.scale, pool);
        pool.extract_if(.., |candidate| is_wanted(&candidate.case)).next().map(|candidate| candidate.case)
    }
}
