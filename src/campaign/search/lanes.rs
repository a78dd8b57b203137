//! Jobs that share one GPU cannot all have its memory, so one or two of them run the cases that need much.

use std::sync::Arc;
use std::time::Duration;

use super::{Campaign, Settings, lock};
use crate::campaign::schedule::Lane;
use crate::runner::{JOB_MEMORY, LARGE_JOB_MEMORY, Oracle};
use crate::target::Target;

/// What a job in the small lane may allocate.
const SMALL_MEMORY: u64 = 1 << 30;
/// How far a campaign has come when the first job gets the second one's memory, for the largest cases.
const HAND_OVER: f64 = 0.7;

fn is_shared(targets: &[Arc<Target>], settings: &Settings, oracle: &Oracle) -> bool {
    let is_host_bound = targets.iter().all(|target| target.profile().is_host_bound);
    settings.cases.is_none() && settings.jobs > 1 && is_host_bound && oracle.backend.is_gpu()
}

/// Each job's lane. A huge case leaves the GPU idle for much of its time, so many targets get two large jobs.
pub(super) fn share_out(targets: &[Arc<Target>], settings: &Settings, oracles: &mut [Oracle]) -> Vec<Lane> {
    let Some(first) = oracles.first().filter(|first| is_shared(targets, settings, first)) else {
        return vec![Lane::All; oracles.len()];
    };
    let free = first.backend.info.free_memory.saturating_sub(JOB_MEMORY * oracles.len() as u64);
    let large = 1 + u64::from(targets.len() > settings.jobs && settings.jobs > 2 && free >= 2 * LARGE_JOB_MEMORY);
    let assign = |(job, oracle): (u64, &mut Oracle)| {
        let (lane, memory) = if job < large { (Lane::Large, free / large) } else { (Lane::Small, 0) };
        oracle.max_memory = oracle.max_memory.min(memory.max(SMALL_MEMORY));
        oracle.emulated_memory *= u64::from(job == 0);
        lane
    };
    (0..).zip(oracles).map(assign).collect()
}

impl Campaign<'_> {
    /// The lane that a large job goes on in.
    pub(super) fn hand_over(&self, job: usize, oracle: &mut Oracle) -> Lane {
        let (mut state, most) = (lock(&self.state), oracle.backend.max_memory);
        if job == 0 {
            oracle.max_memory = most.min(oracle.max_memory + std::mem::take(&mut state.handed_over));
        } else if state.schedule.progress() >= HAND_OVER && oracle.max_memory < most {
            drop(state);
            oracle.runner.vacate();
            lock(&self.state).handed_over = std::mem::replace(&mut oracle.max_memory, SMALL_MEMORY);
            return Lane::Small;
        }
        Lane::Large
    }

    /// What one triage may spend on large probes, where other targets are waiting for the GPU's memory.
    pub(super) fn time_for_large_probes(&self, oracle: &Oracle) -> Option<Duration> {
        let is_crowded = self.targets.len() > self.settings.jobs && is_shared(self.targets, self.settings, oracle);
        self.settings.time.filter(|_| is_crowded).map(|time| time / (4 * self.targets.len() as u32))
    }
}
