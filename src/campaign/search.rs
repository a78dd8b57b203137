//! A campaign: jobs that generate and check cases, and triage the failures that look new.

mod batches;
mod choice;
mod compiling;
mod example;
mod faults;
mod scouting;
mod seeds;
mod sharing;
mod stages;

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::schedule::{Lane, Schedule, Ticket};
use super::{Event, Listener, Shard, Summary, side_by_side, survey};
use crate::device::Guards;
use crate::findings::{Conclusion, Deduplicator, RawFailure, smallest_refused};
use crate::model::case::Case;
use crate::model::error::{Error, Result};
use crate::model::tensor::mix;
use crate::model::verdict::{Effort, Verdict};
use crate::runner::{Answer, Backend, Oracle, Tags};
use crate::search::generate::{Limits, Scale, Series};
use crate::search::novelty::Novelty;
use crate::search::space::Space;
use crate::target::Target;
use compiling::Compilations;
use faults::Faults;
use scouting::{Lead, Scouting};
use seeds::KernelSeeds;
use stages::Stage;

/// Under `--cases`, how many of each target's go through the checkers beside a GPU.
const CHECKED_BESIDE: u64 = 200;
/// A shorter campaign would have too little time to shrink even one finding, so there that is extra.
/// It has no time for stages either, unless the user asks for more jobs.
pub const PUNCTUAL_FROM: Duration = Duration::from_secs(120);
/// More copies of a reference take time to start, which pays only for a target that has passed this many cases.
const JUDGES_AFTER: u64 = 100;

#[derive(Default)]
pub struct Settings {
    pub time: Option<Duration>,
    pub cases: Option<u64>,
    pub seed: u64,
    pub shard: Shard,
    pub jobs: usize,
    pub corpus: PathBuf,
    /// End each target's search at its first finding.
    pub fail_fast: bool,
    pub no_shrink: bool,
}

struct State {
    schedule: Schedule,
    summary: Summary,
    /// For each target.
    faults: Vec<Faults>,
    /// For each target and scale, the cases that were first to reach some code.
    coverage_seeds: Vec<[Arc<Vec<Case>>; Scale::ALL.len()]>,
    /// For each target.
    kernel_seeds: Vec<KernelSeeds>,
    /// For each target, its space without any empty dims that it has faulted on.
    narrowed: Vec<Arc<Space>>,
    /// How long the job with the large lane has spent on shrinking.
    large_triage: Duration,
    leads: VecDeque<Lead>,
    /// How many targets had launched each kernel when the stage began. One that a lead is to try counts once.
    sharers: HashMap<String, f64>,
}

struct Campaign<'a> {
    targets: &'a [Arc<Target>],
    spaces: Vec<Arc<Space>>,
    settings: &'a Settings,
    listener: Listener<'a>,
    start: Instant,
    /// How many copies of a slow reference a batch may run.
    judges: usize,
    state: Mutex<State>,
    /// Held throughout a triage, so that two jobs do not shrink one bug.
    deduplicators: Vec<Mutex<Deduplicator>>,
    compilations: Vec<Mutex<Compilations>>,
    novelties: Vec<Mutex<Novelty>>,
    /// Each is locked before its target's novelty, and never with the state.
    scoutings: Vec<Mutex<Scouting>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn fuzz(targets: &[Arc<Target>], backend: &Backend, settings: &Settings, listener: Listener) -> Result<Summary> {
    let (start, mut oracles): (_, Vec<_>) =
        (Instant::now(), (0..settings.jobs).map(|_| Oracle::new(backend)).collect());
    Stage::whole(targets, settings, backend).equip(&mut oracles);
    let stages = Stage::all(targets, settings, backend);
    let learnt = survey::learn_all(targets, &mut oracles);
    let targets: &Vec<_> =
        &learnt.iter().zip(targets).map(|(known, plain)| known.as_ref().unwrap_or(plain).clone()).collect();
    let spaces: Vec<_> = targets.iter().map(|target| Space::of(target).map(Arc::new)).collect::<Result<_>>()?;
    let mut schedule = Schedule::new(
        targets.len(),
        settings.shard,
        settings.cases,
        settings.time.map(|time| time.saturating_mul(settings.jobs as u32)),
    );
    if targets.iter().all(|target| target.learnt().is_some()) {
        schedule.run_small_cases_first();
    }
    if backend.is_gpu() && settings.cases.is_none() {
        schedule.insist_on_huge_cases();
    }
    if sharing::is_crowded(targets, settings, backend) {
        schedule.batch_early();
    }
    let summary = Summary { is_search: true, ..Summary::new(targets) };
    schedule.set_weights(sharing::weights(targets, &summary));
    let count = targets.len();
    let state = Mutex::new(State {
        schedule,
        summary,
        faults: vec![Faults::default(); count],
        coverage_seeds: vec![Default::default(); count],
        kernel_seeds: vec![Default::default(); count],
        narrowed: spaces.clone(),
        large_triage: Duration::ZERO,
        leads: VecDeque::new(),
        sharers: HashMap::new(),
    });
    let deduplicator = |(target, space): (&Arc<Target>, &Arc<Space>)| {
        Mutex::new(Deduplicator::new(target.clone(), space.clone(), settings.no_shrink))
    };
    let deduplicators = targets.iter().zip(&spaces).map(deduplicator).collect();
    let (compilations, novelties, scoutings) = targets.iter().map(|_| <(_, _, _)>::default()).collect();
    // A job waits for its judges, so in a short stage with many jobs they need not have a core each.
    let judges = backend.judges(stages[stages.len() - 1].jobs.len(), count);
    let campaign = &Campaign {
        targets,
        spaces,
        settings,
        listener,
        start,
        judges,
        state,
        deduplicators,
        compilations,
        novelties,
        scoutings,
    };
    for (index, error) in learnt.into_iter().enumerate().filter_map(|(index, known)| Some((index, known.err()?))) {
        lock(&campaign.state).schedule.close(index);
        if backend.can_run(&targets[index]).is_err() { campaign.note(error) } else { campaign.report(index, error) }
    }
    for index in (0..count).take_while(|_| !backend.is_interrupted()) {
        if let Err(error) = campaign.try_example(&mut oracles[0], index) {
            lock(&campaign.state).schedule.close(index);
            campaign.report(index, error);
        }
    }
    let over = &AtomicBool::new(false);
    std::thread::scope(|scope| {
        if backend.has_checkers_beside() {
            scope.spawn(|| campaign.check_beside(&mut Oracle::new(backend), over));
        }
        let end = scope.spawn(|| campaign.work_through(&stages, oracles)).join();
        over.store(settings.time.is_some(), Ordering::Relaxed);
        end.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    });
    let mut summary = std::mem::take(&mut lock(&campaign.state).summary);
    summary.blame_references(listener);
    Ok(summary)
}

impl Campaign<'_> {
    fn work_through(&self, stages: &[Stage], mut oracles: Vec<Oracle>) {
        let (now, taken) = (Instant::now(), self.start.elapsed());
        let left = match self.settings.time {
            Some(time) if time >= PUNCTUAL_FROM => {
                lock(&self.state).schedule.charge_overhead(taken * self.settings.jobs as u32);
                Some(time.saturating_sub(taken).max(time / 2))
            }
            time => time.filter(|_| stages.len() > 1),
        };
        for (number, stage) in stages.iter().enumerate() {
            left.inspect(|&left| lock(&self.state).schedule.keep_time(now, left, stage.until));
            let mut state = lock(&self.state);
            state.sharers = sharing::sharers(&state.summary);
            drop(state);
            stage.equip(&mut oracles);
            let work = |(job, (mut oracle, &(lane, _)))| {
                self.work(&mut oracle, lane);
                stages.get(number + 1)?.take_over(job, oracle)
            };
            oracles =
                side_by_side(oracles.into_iter().zip(&stage.jobs).enumerate(), work).into_iter().flatten().collect();
        }
    }

    fn work(&self, oracle: &mut Oracle, lane: Lane) {
        while !oracle.backend.is_interrupted() {
            let mut state = lock(&self.state);
            let (ticket, lead) = (lane == Lane::Large).then(|| state.next_lead()).flatten().unzip();
            let Some(ticket) = ticket.or_else(|| state.schedule.next(lane)) else { break };
            // A job's judges serve all of its targets.
            let is_worth_judges =
                self.is_crowded(oracle) || state.summary.targets[ticket.target].cases.passed >= JUDGES_AFTER;
            let can_batch = oracle.can_batch(&self.targets[ticket.target], self.judges * usize::from(is_worth_judges));
            let batch =
                (can_batch && !self.is_scarce(ticket)).then(|| state.schedule.batch(ticket, self.settings.jobs));
            drop(state);
            // What the last ticket left there may be another target's.
            oracle.misaligned = None;
            let tried = match (lead, batch.filter(|batch| batch.len() > 1)) {
                (Some(lead), _) => self.follow(oracle, ticket, lead),
                _ if lane == Lane::Dry => self.scout(oracle, ticket),
                (_, Some(batch)) => self.try_batches(oracle, &batch),
                _ => (self.space_for(oracle, ticket))
                    .and_then(|space| self.try_case(oracle, ticket, &self.series(oracle, ticket), &space)),
            };
            if let Err(error) = tried.and_then(|()| self.follow_up_misaligned(oracle, ticket.target)) {
                lock(&self.state).schedule.close(ticket.target);
                self.report(ticket.target, error);
            }
            let mut state = lock(&self.state);
            state.schedule.finish(ticket);
            let (done, cases) = (state.schedule.progress(), state.schedule.issued());
            drop(state);
            (self.listener)(Event::Progress { done, cases });
        }
    }

    /// While a GPU runs the campaign, one core gives it the emulator's checkers and coverage.
    fn check_beside(&self, oracle: &mut Oracle, over: &AtomicBool) {
        let cases = self.settings.cases.map(|cases| cases.min(CHECKED_BESIDE));
        let mut schedule = Schedule::new(self.targets.len(), self.settings.shard, cases, self.settings.time);
        while !(oracle.backend.is_interrupted() || over.load(Ordering::Relaxed)) {
            let Some(ticket) = schedule.next(Lane::All) else { break };
            let (start, index) = (Instant::now(), ticket.target);
            let case = self.series(oracle, ticket).case(&self.spaces[index], ticket.index);
            let case = case.ok().filter(|_| !lock(&self.state).schedule.is_closed(index));
            let Some((answer, case)) =
                case.and_then(|case| Some((oracle.run_checkers(&self.targets[index], &case)?, case)))
            else {
                schedule.close(index);
                continue;
            };
            schedule.charge(ticket, start.elapsed(), &answer);
            let mut state = lock(&self.state);
            state.summary.targets[index].emulated += 1;
            if state.add_coverage(ticket, &answer) {
                state.add_coverage_seed(ticket, case.clone());
            }
            drop(state);
            for raw in RawFailure::all(&case, &answer.verdict, Effort::Quick) {
                self.triage(oracle, index, raw).unwrap_or_else(|error| self.report(index, error));
            }
        }
    }

    /// Under `--time`, a third of the cases stay near one that reached new code.
    fn series(&self, oracle: &Oracle, ticket: Ticket) -> Series {
        let target = &self.targets[ticket.target];
        let (most, spare_quarters) = (oracle.memory_for(target), 4 - target.profile().memory_quarters);
        let max_memory = most - most.div_ceil(4) * spare_quarters;
        let state = lock(&self.state);
        let parents = match (ticket.scale == Some(Scale::Huge)).then(|| state.kernel_seeds[ticket.target].cases()) {
            Some(seeds) if !seeds.is_empty() => Arc::new(seeds),
            // An heir keeps its parent's strides, which are short if that ran with little memory.
            None if ticket.scale == Some(Scale::Far) && self.is_scarce(ticket) => Arc::default(),
            _ => state.coverage_seeds[ticket.target][ticket.class()].clone(),
        };
        // Sibling ops would otherwise all run one case, and at the same moment.
        let own = self.is_crowded(oracle).then(|| mix(self.settings.seed, ticket.target as u64));
        Series { seed: own.unwrap_or(self.settings.seed), limits: Limits { max_memory, scale: ticket.scale }, parents }
    }

    fn report(&self, target: usize, error: Error) {
        let name = self.targets[target].name();
        let error =
            if let Error::Harness(why) = error { Error::harness(format!("{name}: {why}")) } else { error.about(name) };
        self.note(error);
    }

    fn note(&self, error: Error) {
        let errors = &mut lock(&self.state).summary.errors;
        if !errors.contains(&error) {
            (self.listener)(Event::Problem(&error));
            errors.push(error);
        }
    }

    fn try_case(&self, oracle: &mut Oracle, ticket: Ticket, series: &Series, space: &Space) -> Result<()> {
        let start = Instant::now();
        let Some(case) = self.choose(ticket, series, space)? else { return Ok(()) };
        self.run_case(oracle, (ticket, start), space, case, |_, _| {})
    }

    /// `on_verdict` comes before any triage.
    fn run_case(
        &self,
        oracle: &mut Oracle,
        (ticket, start): (Ticket, Instant),
        space: &Space,
        case: Case,
        on_verdict: impl FnOnce(&Case, &Verdict),
    ) -> Result<()> {
        let (target, backend) = (&self.targets[ticket.target], oracle.backend);
        let (tags, faults) = (Tags::of(target, &case), lock(&self.state).faults[ticket.target]);
        oracle.compiled_beside = Duration::ZERO;
        let guards = faults.guards(self.is_scarce(ticket) && target.profile().sink_is_costly);
        let screened = self.screen(oracle, ticket.target, faults, &case);
        let is_news = screened.is_none() && self.is_scarce(ticket);
        let answer = match screened {
            Some(verdict) => verdict.into(),
            None => oracle.check(target, &case, guards, Effort::Quick)?,
        };
        if backend.is_interrupted() && answer.verdict.failure().is_none() {
            return Ok(());
        }
        lock(&self.compilations[ticket.target]).add(target, Some(&case), start.elapsed(), answer.compile_time);
        on_verdict(&case, &answer.verdict);
        if is_news {
            lock(&self.novelties[ticket.target]).add(space, ticket.scale, &case, &answer.verdict, &answer.kernels);
        }
        // Compiling is not searching.
        let start = start + answer.compile_time + oracle.compiled_beside;
        self.record(oracle, (ticket, start), guards, tags, answer, || Ok(case))?;
        faults.check_limit()
    }

    /// Counts a case that has had its turn since `start`, and follows up what is new in it. Only
    /// that needs the case itself.
    fn record(
        &self,
        oracle: &mut Oracle,
        (ticket, start): (Ticket, Instant),
        guards: Guards,
        tags: Tags,
        answer: Answer,
        case: impl FnOnce() -> Result<Case>,
    ) -> Result<()> {
        let mut state = lock(&self.state);
        state.schedule.charge(ticket, start.elapsed(), &answer);
        state.summary.targets[ticket.target].count_tags(tags, &answer.verdict, oracle.backend.guards(guards));
        self.count_faults(&mut state, oracle, ticket.target, &answer);
        if tags.is_huge() {
            state.schedule.count_huge_case(ticket.target, &answer.verdict);
        }
        let known = state.summary.targets[ticket.target].kernels.len();
        let new_kernels = state.add_kernels(ticket, &answer, tags.is_huge());
        if state.summary.targets[ticket.target].kernels.len() > known {
            let weights = sharing::weights(self.targets, &state.summary);
            state.schedule.set_weights(weights);
        }
        if state.add_coverage(ticket, &answer) || !new_kernels.is_empty() {
            let case = case()?;
            state.kernel_seeds[ticket.target].add(new_kernels, &case);
            state.add_coverage_seed(ticket, case);
        } else if answer.verdict.failure().is_some() {
            drop(state);
            let case = case()?;
            if answer.faults > 0 {
                self.avoid_empty_dim(oracle, ticket.target, &case);
            }
            let all = RawFailure::all(&case, &answer.verdict, Effort::Quick);
            all.into_iter().try_for_each(|raw| self.triage(oracle, ticket.target, raw))?;
        } else if let Verdict::Refused(why) = answer.verdict
            && state.summary.targets[ticket.target].is_first_refusal(&why)
        {
            drop(state);
            let (start, time) = (Instant::now(), self.left_for_large_triage(oracle).unwrap_or(Duration::MAX));
            let (target, space) = (&self.targets[ticket.target], &self.spaces[ticket.target]);
            let smallest = smallest_refused(oracle, target, space, case()?, &why, time);
            self.charge_large_triage(oracle, start.elapsed());
            lock(&self.state).summary.targets[ticket.target].smallest_refused.insert(why, smallest);
        }
        Ok(())
    }

    /// In a long campaign the time for shrinking is part of `--time`.
    fn triage(&self, oracle: &mut Oracle, index: usize, raw: RawFailure) -> Result<()> {
        let (start, time) = (Instant::now(), self.settings.time.filter(|time| *time >= PUNCTUAL_FROM));
        let is_on_a_job = !raw.emulated;
        let result = self.investigate(oracle, index, raw, time.map(|time| self.start + time.mul_f64(1.03)));
        self.charge_large_triage(oracle, start.elapsed());
        if time.is_some() && is_on_a_job {
            lock(&self.state).schedule.charge_overhead(start.elapsed());
        }
        result
    }

    fn investigate(&self, oracle: &mut Oracle, index: usize, raw: RawFailure, deadline: Option<Instant>) -> Result<()> {
        let (found_after, is_only_failure) = (self.start.elapsed(), !raw.emulated && raw.beside.is_empty());
        let (target, mut deduplicator) = (&self.targets[index], lock(&self.deduplicators[index]));
        if self.settings.fail_fast && lock(&self.state).schedule.is_closed(index) {
            return Ok(());
        }
        // Of a campaign's cases, only an example is checked thoroughly.
        let at_own_shape = lock(&self.state).summary.targets[index].own_shape.map(|_| raw.effort == Effort::Thorough);
        let announce = |failure: &_| (self.listener)(Event::Shrinking { target, failure });
        deduplicator.pace = self.pace(oracle, index, &raw, deadline);
        match deduplicator.investigate(oracle, raw, &self.settings.corpus, &announce)? {
            Conclusion::Found(mut finding, unsaved) => {
                (finding.found_after, finding.at_own_shape) = (Some(found_after), at_own_shape);
                (self.listener)(Event::Found { target, finding: &finding });
                unsaved.into_iter().for_each(|error| self.report(index, error));
                let mut state = lock(&self.state);
                if self.settings.fail_fast && finding.saved.known.is_none() {
                    state.schedule.close(index);
                }
                state.summary.targets[index].findings.push(*finding);
            }
            Conclusion::Fluke(why) if is_only_failure => {
                let summary = &mut lock(&self.state).summary.targets[index];
                (summary.cases.failed, summary.cases.skipped) = (summary.cases.failed - 1, summary.cases.skipped + 1);
                *summary.skip_reasons.entry(why.into()).or_default() += 1;
            }
            _ => {}
        }
        Ok(())
    }
}

impl State {
    /// Adds the answer's coverage. Returns whether its case is one to stay near.
    fn add_coverage(&mut self, ticket: Ticket, answer: &Answer) -> bool {
        let is_new =
            answer.reached.as_ref().is_some_and(|reached| self.summary.targets[ticket.target].covered.add(reached));
        is_new && ticket.scale.is_some() && answer.verdict.failure().is_none()
    }

    /// Adds the kernels that the answer names. Returns the new ones, if its case is one to stay near and to grow.
    fn add_kernels(&mut self, ticket: Ticket, answer: &Answer, is_huge: bool) -> Vec<String> {
        let (known, seeds) = (&mut self.summary.targets[ticket.target].kernels, &mut self.kernel_seeds[ticket.target]);
        let is_seed = ticket.scale.is_some() && !is_huge && matches!(answer.verdict, Verdict::Pass(_));
        let new = answer.kernels.iter().filter(|kernel| is_seed && !known.contains_key(*kernel)).cloned().collect();
        for kernel in &answer.kernels {
            *known.entry(kernel.clone()).or_default() |= is_huge;
            if is_huge {
                seeds.remove(kernel);
            }
        }
        new
    }

    fn add_coverage_seed(&mut self, ticket: Ticket, case: Case) {
        Arc::make_mut(&mut self.coverage_seeds[ticket.target][ticket.class()]).push(case);
    }
}
