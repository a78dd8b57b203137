//! Cheap cases go to the worker many at a time. Their answers count in order, as if they had run
//! one by one, so a campaign's result does not depend on the size of its batches.

use std::time::Instant;

use super::{Campaign, lock};
use crate::campaign::schedule::{Batching, Ticket};
use crate::device::Guards;
use crate::model::error::{Error, Result};
use crate::runner::execute::{Batch, CaseResult};
use crate::runner::{Answer, Oracle, Reply};

impl Campaign<'_> {
    /// The tickets differ only in their index.
    pub(super) fn try_batches(&self, oracle: &mut Oracle, mut tickets: &[Ticket]) -> Result<()> {
        while !tickets.is_empty() {
            tickets = self.try_batch(oracle, tickets)?;
        }
        Ok(())
    }

    /// Where a sink is costly, most faults are those of huge cases, so small ones keep their guards until one faults.
    fn is_cushioned(&self, index: usize) -> bool {
        let mut state = lock(&self.state);
        *state.schedule.batching(index) == Batching::Cushioned
            || state.faults[index].count > 0 && !self.targets[index].profile().sink_is_costly
    }

    /// Returns the tickets that are left after a compilation, which may change what their cases are drawn from.
    fn try_batch<'t>(&self, oracle: &mut Oracle, tickets: &'t [Ticket]) -> Result<&'t [Ticket]> {
        let (space, index) = (self.space_for(oracle, tickets[0])?, tickets[0].target);
        let (start, target, series) = (Instant::now(), &self.targets[index], self.series(oracle, tickets[0]));
        let indices = tickets.iter().map(|ticket| ticket.index).collect();
        let batch = Batch { series: series.clone(), indices, judges: self.judges, space: Some(space.clone()) };
        let can_avoid_faults = oracle.backend.guards(Guards::Sink) == Some(Guards::Sink);
        let guards = if can_avoid_faults && self.is_cushioned(index) { Guards::Sink } else { Guards::Unmapped };
        let Some(Reply { outcome, spent, cold, compile_time, .. }) = oracle.check_batch(target, batch, guards)? else {
            return Ok(&[]);
        };
        let result = outcome?;
        let last = tickets.iter().position(|ticket| Some(ticket.index) == result.compiled);
        let (tickets, left) = tickets.split_at(last.filter(|_| !spent).map_or(tickets.len(), |last| last + 1));
        let elapsed = start.elapsed().saturating_sub(result.loading);
        let compiled = result.compiled.map(|at| series.case(&space, at)).transpose()?;
        lock(&self.compilations[index]).add(target, compiled.as_ref(), elapsed, compile_time);
        let turn = elapsed.saturating_sub(compile_time);
        if spent || result.lacks_judges {
            let goes_on = result.fault.is_some() && can_avoid_faults && guards == Guards::Unmapped;
            *lock(&self.state).schedule.batching(index) = if goes_on { Batching::Cushioned } else { Batching::Never };
        }

        let skipped = || lock(&self.state).summary.targets[index].cases.skipped;
        let (mut settled, mut has_invalid) = (result.cases.into_iter(), false);
        for &ticket in tickets {
            let (settled, mut state) = (settled.next().flatten(), lock(&self.state));
            if oracle.backend.is_interrupted() || state.schedule.is_closed(index) {
                return Ok(&[]);
            }
            state.schedule.charge_time(ticket, turn, tickets.len() as u32, cold);
            // The case that cost the worker is looked for, however late it is.
            let is_due = !state.schedule.is_overdue() || spent && state.faults[index].count == 0;
            drop(state);
            let case = || series.case(&space, ticket.index);
            match settled {
                Some(CaseResult { tags, verdict, reached, kernels }) => {
                    let start = Instant::now();
                    let verdict =
                        if verdict.failure().is_some() { oracle.located(target, &case()?, verdict) } else { verdict };
                    let answer = Answer { reached, kernels, ..Answer::from(verdict) };
                    self.record(oracle, (ticket, start), guards, tags, answer, case)?;
                }
                None if is_due => {
                    let before = skipped();
                    self.try_case(oracle, ticket, &series, &space)?;
                    has_invalid |= target.profile().screens_cases && skipped() > before;
                }
                None => {}
            }
        }
        // A group may give the target a case that is kept from it when it runs alone.
        let is_unexplained =
            !(has_invalid || oracle.backend.is_interrupted()) && lock(&self.state).faults[index].count == 0;
        if let Some(fault) = result.fault.filter(|_| is_unexplained) {
            let why = format!("a batch of cases ended in {}, and none of them did when it ran alone", fault.message);
            *lock(&self.state).schedule.batching(index) = Batching::Never;
            self.report(index, Error::harness(why));
        }
        Ok(if lock(&self.state).schedule.is_overdue() { &[] } else { left })
    }
}
