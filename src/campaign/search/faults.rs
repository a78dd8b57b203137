//! What keeps a target from faulting again and again. The GPU may be shared, and each fault stalls it.

use std::sync::Arc;

use super::{Campaign, State, lock};
use crate::campaign::schedule::Batching;
use crate::device::Guards;
use crate::findings::RawFailure;
use crate::model::case::Case;
use crate::model::error::{Error, Result};
use crate::model::tensor::Tensor;
use crate::model::verdict::{Checked, Effort, Kind, Verdict};
use crate::runner::{Answer, Oracle};

/// Faults despite the sink after which the emulator screens a target's cases, and after which its search ends.
const SCREEN_AFTER: u32 = 3;
const MAX_FAULTS: u32 = 40;
/// Among many targets, one with this many gets no more large cases, so that their timeouts do not end its small ones.
const KEPT_SMALL_AFTER: u32 = 28;
/// The faults before a case gets a sink that is costly. They also name their kernel, which a sink cannot.
const BEFORE_COSTLY_SINK: u32 = 3;

/// What one target's search has cost the GPU.
#[derive(Clone, Copy, Default)]
pub(super) struct Faults {
    /// A timeout counts as several.
    pub count: u32,
    /// Those that were no slow kernel's timeout, against which a sink does not help.
    strays: u32,
    has_misaligned: bool,
}

impl Faults {
    fn add(&mut self, answer: &Answer) {
        if answer.faults > 0 {
            self.count += answer.faults;
            self.strays += u32::from(!matches!(answer.verdict, Verdict::Inconclusive(_)));
            self.has_misaligned |= answer.verdict.failure().is_some_and(|failure| failure.kind == Kind::Misaligned);
        }
    }

    pub fn guards(self, sink_is_costly: bool) -> Guards {
        if self.strays < if sink_is_costly { BEFORE_COSTLY_SINK } else { 1 } { Guards::Unmapped } else { Guards::Sink }
    }

    /// Whether the case is likely to end in a misaligned access, as an earlier one did.
    pub fn warn_of(self, case: &Case) -> bool {
        self.has_misaligned && !case.tensors.values().all(Tensor::is_aligned)
    }

    pub fn check_limit(self) -> Result<()> {
        let why = || format!("its search ended early, after {MAX_FAULTS} faults, of which a timeout counts as four");
        if self.count < MAX_FAULTS { Ok(()) } else { Err(Error::harness(why())) }
    }
}

impl Campaign<'_> {
    pub(super) fn count_faults(&self, state: &mut State, oracle: &Oracle, index: usize, answer: &Answer) {
        state.faults[index].add(answer);
        if state.faults[index].count >= KEPT_SMALL_AFTER && self.is_crowded(oracle) {
            state.schedule.keep_small(index);
        }
        // A batch makes its own cases, which nothing can screen.
        if state.faults[index].has_misaligned && !oracle.backend.can_emulate(&self.targets[index]) {
            *state.schedule.batching(index) = Batching::Never;
        }
    }

    /// A misaligned access that a probe has met by chance is saved, so that the search need not cause another.
    pub(super) fn follow_up_misaligned(&self, oracle: &mut Oracle, index: usize) -> Result<()> {
        let met = oracle.misaligned.take();
        let is_wanted = |_: &_| self.is_crowded(oracle) && !lock(&self.state).faults[index].has_misaligned;
        let Some((case, verdict)) = met.filter(is_wanted) else { return Ok(()) };
        let all = RawFailure::all(&case, &verdict, Effort::Quick);
        self.count_faults(&mut lock(&self.state), oracle, index, &Answer { faults: 1, ..verdict.into() });
        all.into_iter().try_for_each(|raw| self.triage(oracle, index, raw))
    }

    /// An empty tensor has no address, so no sink can take an access to it. After a fault on one, its dim stays
    /// above 0, which lets the target go on in batches.
    pub(super) fn avoid_empty_dim(&self, oracle: &Oracle, index: usize, faulted: &Case) {
        let mut empty = faulted.dims.values().enumerate().filter(|(_, n)| **n == 0);
        let (Some((dim, _)), None) = (empty.next(), empty.next()) else { return };
        let mut state = lock(&self.state);
        let space = &state.narrowed[index];
        if !(self.is_crowded(oracle) && space.holds_sizes_of(faulted)) {
            return;
        }
        if let Ok(narrowed) = space.narrowed(&self.targets[index], |manifest| manifest.op.schema.vars[dim].min = 1) {
            (state.narrowed[index], *state.schedule.batching(index)) = (Arc::new(narrowed), Batching::Guarded);
        }
    }

    /// A reason to keep the case off the GPU: it is likely to end in a fault that would tell us nothing.
    pub(super) fn screen(&self, oracle: &mut Oracle, index: usize, faults: Faults, case: &Case) -> Option<Verdict> {
        let target = &self.targets[index];
        if !oracle.backend.can_emulate(target) {
            return faults
                .warn_of(case)
                .then(|| Verdict::Skip("a tensor is not aligned, and the target has faulted on that".into()));
        } else if faults.count <= SCREEN_AFTER {
            return None;
        }
        let repeats = match oracle.emulate(target, case)?.verdict {
            failed @ Verdict::Fail(_) => {
                let deduplicator = lock(&self.deduplicators[index]);
                let failures = failed.failures();
                !failures[0].sites.is_empty() && failures.iter().all(|failure| deduplicator.has_seen(failure))
            }
            Verdict::Pass(Checked { rejected, .. }) => rejected.is_some() && target.manifest.error_flag.is_none(),
            _ => false,
        };
        repeats.then(|| Verdict::Skip("the emulator foresaw another fault of a kind already seen".into()))
    }
}
