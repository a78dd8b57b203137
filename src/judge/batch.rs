//! Many cases for one request. The worker makes them itself, and sends back only their verdicts.
//!
//! A batch is only a short cut: whatever it cannot settle, it leaves to be run alone.

use std::collections::VecDeque;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{Options, Outcome, Traits, Trial, judge, rests_on_poison};
use crate::case::Case;
use crate::compare::Copied;
use crate::device::{Device, Ended, Group, Reached};
use crate::emu::Covered;
use crate::error::Result;
use crate::generate::Series;
use crate::target::{Plan, Target};
use crate::verdict::{Failure, Verdict};

/// How many groups are made ahead of the one that the device runs.
const AHEAD: usize = 16;
/// The cases that one thread makes or compares at a time.
const TASK: usize = 8;
/// The most bytes and operations in a case that runs in a group.
const SMALL: (u64, u64) = (1 << 20, 1 << 25);
/// A batch is meant to take a fifth of this. One that is full of slow cases ends early.
const MAX_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Serialize, Deserialize)]
pub struct Batch {
    pub series: Series,
    pub indices: Vec<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Judged {
    pub traits: Traits,
    pub verdict: Verdict,
    /// It leaves its instructions out unless one of them is new in the batch.
    pub reached: Option<Reached>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Judgements {
    /// In the batch's order. A case that has `None`, or lies past the end, must run alone.
    pub cases: Vec<Option<Judged>>,
    /// One of those caused this.
    pub fault: Option<Failure>,
}

/// Whether one run settles each case, with a reference that all cores can compute at once.
pub fn can_group(target: &Target) -> bool {
    let manifest = target.manifest();
    let needs_python = target.python.is_some() || manifest.callable.as_ref().is_some_and(|it| !it.on_cpu.is_empty());
    manifest.op.reference.is_some() && !needs_python
}

pub fn judge_batch(
    device: &mut dyn Device,
    target: &Arc<Target>,
    batch: &Batch,
    options: Options,
) -> Result<Judgements> {
    match device.group_buffers() {
        Some(buffers) => {
            in_groups(device, target, batch, buffers / target.space.schema().tensors.len().max(1), options)
        }
        None => Ok(in_turn(device, target, batch, options)),
    }
}

/// An error ends the batch, and comes up again when its case runs alone.
fn in_turn(device: &mut dyn Device, target: &Arc<Target>, batch: &Batch, options: Options) -> Judgements {
    let (start, mut covered) = (Instant::now(), Covered::default());
    let judged = |&index: &u64| {
        let case = batch.series.case(&target.space, index).ok().filter(|_| start.elapsed() < MAX_TIME)?;
        let Ok(Outcome::Verdict(verdict)) = judge(device, target, &case, options) else { return None };
        let mut reached = device.take_reached(target);
        reached.iter_mut().filter(|reached| !covered.add(reached)).for_each(|reached| reached.0.clear());
        Some(Judged { traits: Traits::of(target, &case), verdict, reached })
    };
    Judgements { cases: batch.indices.iter().map_while(judged).map(Some).collect(), fault: None }
}

/// This thread keeps the device busy, while the others make later groups and compare earlier ones.
/// Their tasks never wait, for a thread that waits takes up other work and ends its own late.
fn in_groups(
    device: &mut dyn Device,
    target: &Arc<Target>,
    batch: &Batch,
    size: usize,
    options: Options,
) -> Result<Judgements> {
    let mut cases = vec![None; batch.indices.len()];
    let fault = rayon::in_place_scope_fifo(|scope| {
        let mut groups = batch.indices.chunks(size).zip(cases.chunks_mut(size)).map(|(indices, places)| {
            let (sender, receiver) = mpsc::channel();
            scope.spawn_fifo(move |scope| {
                for (indices, places) in indices.chunks(TASK).zip(places.chunks_mut(TASK)) {
                    let sender = sender.clone();
                    scope.spawn_fifo(move |_| {
                        let ready = |(&index, place)| Ready::new(target, &batch.series, index, options, place);
                        sender.send(Vec::from_iter(indices.iter().zip(places).filter_map(ready))).ok();
                    });
                }
            });
            receiver
        });
        let mut ahead: VecDeque<_> = groups.by_ref().take(AHEAD).collect();
        while let Some(receiver) = ahead.pop_front() {
            ahead.extend(groups.next());
            let tasks: Vec<Vec<Ready>> = receiver.into_iter().collect();
            let plans: Vec<&Plan> = tasks.iter().flatten().map(|ready| &ready.trial.plan).collect();
            let Group { ended, fault } = device.run_group(target, &plans)?;
            scope.spawn_fifo(move |scope| {
                let mut ended = ended.into_iter();
                for task in tasks {
                    let ran: Vec<_> = task.into_iter().zip(&mut ended).collect();
                    scope.spawn_fifo(move |_| {
                        ran.into_iter().for_each(|(ready, ended)| ready.conclude(target, ended, options));
                    });
                }
            });
            if device.is_spent() {
                return Ok(fault);
            }
        }
        Ok(None)
    })?;
    Ok(Judgements { cases, fault })
}

/// A small case with its plan, and the place for its verdict.
struct Ready<'a> {
    case: Case,
    trial: Trial,
    place: &'a mut Option<Judged>,
}

impl<'a> Ready<'a> {
    fn new(
        target: &Target,
        series: &Series,
        index: u64,
        options: Options,
        place: &'a mut Option<Judged>,
    ) -> Option<Self> {
        let case = series.case(&target.space, index).ok()?;
        let trial = Trial::new(target, &case, options).ok()?.ok()?;
        (trial.plan.bytes() <= SMALL.0 && trial.plan.work <= SMALL.1).then_some(Self { case, trial, place })
    }

    fn conclude(self, target: &Target, Ended { run, written }: Ended, options: Options) {
        let outputs = &mut Copied { plan: &self.trial.plan, written: &written };
        if let Ok(Outcome::Verdict(verdict)) = self.trial.conclude(target, &self.case, run, outputs, options.effort)
            && !verdict.failure().is_some_and(|failure| rests_on_poison(target, failure))
        {
            *self.place = Some(Judged { traits: Traits::of(target, &self.case), verdict, reached: None });
        }
    }
}

#[cfg(test)]
mod tests;
