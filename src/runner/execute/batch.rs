//! Many cases for one request. The worker makes them itself, and sends back only their verdicts.
//!
//! A batch is only a short cut: whatever it cannot settle, it leaves to be run alone.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::judge::{Judge, needs_judges};
use super::recording::{self, Recording};
use super::{Executor, Options, Outcome, Planned, host_of, poison};
use crate::device::emu::Covered;
use crate::device::torch::Torch;
use crate::device::{Device, Ended, Group, Reached};
use crate::model::case::Case;
use crate::model::error::Result;
use crate::model::process::Process;
use crate::model::verdict::{Failure, Verdict};
use crate::reference::BuiltIn;
use crate::runner::Tags;
use crate::runner::supervisor::Supervisor;
use crate::search::generate::Series;
use crate::search::space::Space;
use crate::target::{Plan, Target};

/// How many groups are made ahead of the one that the device runs.
const AHEAD: usize = 16;
/// The cases that one thread makes or compares at a time.
const TASK: usize = 8;
/// How many plans a launcher makes at once for a device that has no groups.
const RECORDED_AHEAD: usize = 64;
/// The most bytes and operations in a case that runs in a group.
const SMALL: (u64, u64) = (1 << 20, 1 << 25);
/// A batch is meant to take a fifth of this. One that is full of slow cases ends early.
const MAX_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Serialize, Deserialize)]
pub struct Batch {
    pub series: Series,
    pub indices: Vec<u64>,
    /// How many copies to run of a reference that is not in Rust.
    pub judges: usize,
    /// What a Python target's cases are drawn from, if not its own space.
    #[serde(skip)]
    pub space: Option<Arc<Space>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CaseResult {
    pub tags: Tags,
    pub verdict: Verdict,
    /// It leaves its instructions out unless one of them is new in the batch.
    pub reached: Option<Reached>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kernels: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct BatchResult {
    /// In the batch's order. A case that has `None`, or lies past the end, must run alone.
    pub cases: Vec<Option<CaseResult>>,
    /// One of those caused this.
    pub fault: Option<Failure>,
    /// The index of a case that made the target compile. The batch ended there.
    pub compiled: Option<u64>,
    /// What it took to get the judges ready.
    pub loading: Duration,
    /// None of them could load the target, and so no case ran.
    pub lacks_judges: bool,
}

/// Whether one run settles each case.
pub fn can_group(target: &Target) -> bool {
    target.manifest.op.reference.is_some() && !target.schema().tensors.iter().any(|decl| decl.any_shape)
}

impl Executor {
    /// `on_cpu` has a process for each judge of a Python target.
    pub fn run_batch(
        &mut self,
        device: &mut dyn Device,
        batch: &Batch,
        options: Options,
        on_cpu: &mut [Torch],
    ) -> Result<BatchResult> {
        let Some(buffers) = device.group_buffers() else { return Ok(self.in_turn(device, batch, options)) };
        let (target, asked, mut cases) = (&self.target, Instant::now(), vec![None; batch.indices.len()]);
        let judges = needs_judges(target).then(|| self.judges.ready(target, batch.judges, on_cpu)).transpose()?;
        let (space, hosts) = (batch.space.as_deref().unwrap_or(&self.space), &self.batch_hosts);
        let job = Job { target, space, batch, options, hosts, start: Instant::now() };
        let groups = (buffers / target.schema().tensors.len().max(1), &mut cases[..]);
        let result = match judges {
            Some(judges) if judges.is_empty() => return Ok(BatchResult { lacks_judges: true, ..Default::default() }),
            Some(judges) => before_judges(device, job, groups, judges),
            None => in_groups(device, job, groups, |ready, ended| {
                ready.conclude(job, ended, &mut Judge { op: &mut BuiltIn, on_cpu: None })
            }),
        };
        Ok(BatchResult { cases, loading: job.start - asked, ..result? })
    }

    /// An error ends the batch, and comes up again when its case runs alone.
    fn in_turn(&mut self, device: &mut dyn Device, batch: &Batch, options: Options) -> BatchResult {
        let (start, mut covered, mut cases) = (Instant::now(), Covered::default(), Vec::new());
        let mut is_recorded_ahead = self.target.host.is_some();
        for indices in batch.indices.chunks(RECORDED_AHEAD) {
            let (target, space, hosts) = (&self.target, &self.space, &self.batch_hosts);
            let (job, mut unused) = (Job { target, space, batch, options, hosts, start }, vec![None; indices.len()]);
            let mut ahead = VecDeque::from(if is_recorded_ahead { job.make(indices, &mut unused) } else { Vec::new() });
            is_recorded_ahead = !ahead.is_empty();
            for &index in indices {
                let ready = ahead.front().is_some_and(|ready| ready.index == index).then(|| ahead.pop_front());
                let settle = || self.settle(device, (&batch.series, index), ready.flatten(), options);
                let Some((tags, verdict)) = (start.elapsed() < MAX_TIME).then(settle).flatten() else {
                    return BatchResult { cases, ..Default::default() };
                };
                let mut reached = device.take_reached(&self.target);
                reached.iter_mut().filter(|reached| !covered.add(reached)).for_each(|reached| reached.0.clear());
                cases.push(Some(CaseResult { tags, verdict, reached, kernels: Vec::new() }));
            }
        }
        BatchResult { cases, ..Default::default() }
    }

    /// A launcher may have kept something from an earlier case, so only a pass counts of one that is `ready`.
    fn settle(
        &mut self,
        device: &mut dyn Device,
        (series, index): (&Series, u64),
        ready: Option<Ready>,
        options: Options,
    ) -> Option<(Tags, Verdict)> {
        if let Some(Ready { case, planned, .. }) = ready
            && let Ok(Outcome::Verdict(passed @ Verdict::Pass(_))) = self.run_planned(device, &case, &planned, options)
        {
            return Some((Tags::of(&self.target, &case), passed));
        }
        let case = series.case(&self.space, index).ok()?;
        let Ok(Outcome::Verdict(verdict)) = self.run(device, &case, options) else { return None };
        Some((Tags::of(&self.target, &case), verdict))
    }
}

/// What all the threads that work on a batch need.
#[derive(Clone, Copy)]
struct Job<'a> {
    target: &'a Arc<Target>,
    space: &'a Space,
    batch: &'a Batch,
    options: Options,
    /// The launcher's programs that no thread is using.
    hosts: &'a Mutex<Vec<Supervisor>>,
    start: Instant,
}

impl Job<'_> {
    /// Has the launcher add its calls to each plan. Returns the cases in which it simply runs to its end.
    fn record<'a>(self, mut waiting: VecDeque<Ready<'a>>) -> Option<Vec<Ready<'a>>> {
        let (Job { target, options, .. }, idle) = (self, self.hosts.lock().ok()?.pop());
        let (mut host, mut recorded) = (idle.or_else(|| host_of(target, true))?, Vec::new());
        // Host code that does not end takes seconds for each case.
        while !waiting.is_empty() && self.start.elapsed() < MAX_TIME {
            // The program gets all of them at once, so that neither side waits for the other.
            waiting.iter().try_for_each(|it| recording::ask(&mut host, target, &it.case, &it.planned.plan)).ok()?;
            while let Some(mut ready) = waiting.pop_front() {
                let (plan, (known, downloads)) = (&mut ready.planned.plan, Default::default());
                let early =
                    Recording { target, plan, device: None, process: &mut host, options, known, downloads }.follow();
                if !matches!(early, Ok(None)) {
                    host.stop();
                    break;
                }
                recorded.extend(ready.is_small().then_some(ready));
            }
        }
        self.hosts.lock().ok()?.push(host);
        Some(recorded)
    }

    /// Those of these cases that can run in a group.
    fn make<'a>(self, indices: &[u64], places: &'a mut [Option<CaseResult>]) -> Vec<Ready<'a>> {
        let all = indices.iter().zip(places).filter_map(|(&index, place)| Ready::new(self, index, place));
        let small = all.filter(Ready::is_small);
        if self.target.host.is_some() { self.record(small.collect()).unwrap_or_default() } else { small.collect() }
    }
}

/// This thread keeps the device busy, while the others make later groups and `conclude` earlier ones.
/// Their tasks never wait, for a thread that waits takes up other work and ends its own late.
fn in_groups<'a>(
    device: &mut dyn Device,
    job: Job,
    (size, cases): (usize, &'a mut [Option<CaseResult>]),
    conclude: impl Fn(Ready<'a>, Ended) + Sync,
) -> Result<BatchResult> {
    let (Job { target, batch, .. }, conclude) = (job, &conclude);
    rayon::in_place_scope_fifo(|scope| {
        let mut groups = batch.indices.chunks(size).zip(cases.chunks_mut(size)).map(|(indices, places)| {
            let (sender, receiver) = mpsc::channel();
            scope.spawn_fifo(move |scope| {
                for (indices, places) in indices.chunks(TASK).zip(places.chunks_mut(TASK)) {
                    let sender = sender.clone();
                    scope.spawn_fifo(move |_| drop(sender.send(job.make(indices, places))));
                }
            });
            receiver
        });
        let mut ahead: VecDeque<_> = groups.by_ref().take(AHEAD).collect();
        while let Some(receiver) = ahead.pop_front() {
            ahead.extend(groups.next());
            let mut tasks: Vec<Vec<Ready>> = receiver.into_iter().collect();
            tasks.sort_by_key(|task| task.first().map(|ready| ready.index));
            let plans: Vec<&Plan> = tasks.iter().flatten().map(|ready| &ready.planned.plan).collect();
            let Group { ended, fault, compiled } = device.run_group(target, &plans, job.options.guards)?;
            let compiled = compiled.and_then(|at| Some(tasks.iter().flatten().nth(at)?.index));
            scope.spawn_fifo(move |scope| {
                let mut ended = ended.into_iter();
                for task in tasks {
                    let ran: Vec<_> = task.into_iter().zip(&mut ended).collect();
                    scope.spawn_fifo(move |_| ran.into_iter().for_each(|(ready, ended)| conclude(ready, ended)));
                }
            });
            if device.is_spent() || compiled.is_some() {
                return Ok(BatchResult { fault, compiled, ..BatchResult::default() });
            }
        }
        Ok(BatchResult::default())
    })
}

/// The same, with a thread for each judge.
fn before_judges(
    device: &mut dyn Device,
    job: Job,
    groups: (usize, &mut [Option<CaseResult>]),
    judges: Vec<Judge>,
) -> Result<BatchResult> {
    let (sender, receiver) = mpsc::channel::<(Ready, Ended)>();
    let receiver = &Mutex::new(receiver);
    let next = || receiver.lock().ok()?.recv().ok().filter(|_| job.start.elapsed() < MAX_TIME);
    std::thread::scope(|scope| {
        for mut judge in judges {
            scope.spawn(move || {
                std::iter::from_fn(next).for_each(|(ready, ended)| ready.conclude(job, ended, &mut judge))
            });
        }
        in_groups(device, job, groups, move |ready, ended| drop(sender.send((ready, ended))))
    })
}

/// A small case with its plan, and the place for its verdict.
struct Ready<'a> {
    index: u64,
    case: Case,
    planned: Planned,
    place: &'a mut Option<CaseResult>,
}

impl<'a> Ready<'a> {
    fn new(job: Job, index: u64, place: &'a mut Option<CaseResult>) -> Option<Self> {
        let case = job.batch.series.case(job.space, index).ok()?;
        Some(Self { planned: Planned::new(job.target, &case, job.options).ok()?.ok()?, index, case, place })
    }

    fn is_small(&self) -> bool {
        self.planned.plan.bytes() <= SMALL.0 && self.planned.plan.work <= SMALL.1
    }

    fn conclude(self, Job { target, options, .. }: Job, mut ended: Ended, judge: &mut Judge) {
        let (finished, kernels) =
            (self.planned.finished(target, &self.case, options), std::mem::take(&mut ended.kernels));
        let verdict = judge.verdict(&self.planned, &finished, ended).filter(|verdict| holds_alone(target, verdict));
        *self.place =
            verdict.map(|verdict| CaseResult { tags: Tags::of(target, &self.case), verdict, reached: None, kernels });
    }
}

/// Whether a verdict from a group is the one that the case would get alone.
fn holds_alone(target: &Target, verdict: &Verdict) -> bool {
    match verdict {
        // A group can make a sound case of such a target look wrong, and has no search for poison.
        Verdict::Pass(checked) if target.profile().may_reuse_outputs => checked.has_every_element(),
        other if target.profile().may_reuse_outputs => matches!(other, Verdict::Refused(_) | Verdict::Skip(_)),
        // A launcher may have kept something from an earlier case.
        Verdict::Fail(_) if target.host.is_some() => false,
        other => !other.failures().iter().any(|failure| poison::may_be_chance(target, failure)),
    }
}

#[cfg(test)]
mod tests;
