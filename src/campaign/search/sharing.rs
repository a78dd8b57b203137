//! Jobs that share one GPU: which of them has its memory, and how little of it a triage may take.

use std::sync::Arc;
use std::time::Instant;

use super::{Campaign, Settings, lock};
use crate::campaign::schedule::Lane;
use crate::findings::{Pace, RawFailure, is_twin};
use crate::model::verdict::Kind;
use crate::runner::{JOB_MEMORY, Oracle};
use crate::target::Target;

/// What a job in the small lane may allocate.
const SMALL_MEMORY: u64 = 1 << 30;
/// The GPU faults that one triage may cost while other targets wait.
const FEW_FAULTS: u32 = 3;

fn is_shared(targets: &[Arc<Target>], settings: &Settings, oracle: &Oracle) -> bool {
    let is_host_bound = targets.iter().all(|target| target.profile().is_host_bound);
    settings.cases.is_none() && settings.jobs > 1 && is_host_bound && oracle.backend.is_gpu()
}

/// Each job's lane. They cannot all have the GPU's memory, so the first gets most of it.
pub(super) fn share_out(targets: &[Arc<Target>], settings: &Settings, oracles: &mut [Oracle]) -> Vec<Lane> {
    match oracles {
        [first, others @ ..] if is_shared(targets, settings, first) => {
            let free = first.backend.info.free_memory.saturating_sub(JOB_MEMORY * (1 + others.len() as u64));
            first.max_memory = first.max_memory.min(free.max(SMALL_MEMORY));
            others
                .iter_mut()
                .for_each(|other| (other.max_memory, other.emulated_memory) = (other.max_memory.min(SMALL_MEMORY), 0));
            [Lane::Large].into_iter().chain(others.iter().map(|_| Lane::Small)).collect()
        }
        _ => vec![Lane::All; oracles.len()],
    }
}

impl Campaign<'_> {
    /// Whether targets have to wait for one another.
    pub(super) fn is_crowded(&self, oracle: &Oracle) -> bool {
        self.targets.len() > self.settings.jobs && is_shared(self.targets, self.settings, oracle)
    }

    pub(super) fn pace(&self, oracle: &Oracle, index: usize, raw: &RawFailure, deadline: Option<Instant>) -> Pace {
        let Some(time) = self.settings.time.filter(|_| self.is_crowded(oracle)) else {
            return Pace { deadline, ..Pace::default() };
        };
        let state = lock(&self.state);
        let mut others =
            self.targets.iter().zip(&state.summary.targets).filter(|(it, _)| it.name() != self.targets[index].name());
        let has_twin = others.any(|(target, summary)| {
            let mut saved = summary.findings.iter().map(|finding| &finding.saved);
            saved.any(|it| is_twin((target, &it.case, &it.finding), (&self.targets[index], &raw.case, &raw.failure)))
        });
        Pace {
            deadline,
            for_large_probes: time / (4 * self.targets.len() as u32),
            faults: FEW_FAULTS,
            // No sink takes a misaligned access, and one can stall every process on the GPU for seconds.
            as_found: has_twin || raw.failure.kind == Kind::Misaligned,
        }
    }
}
