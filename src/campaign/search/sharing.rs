//! Jobs that share one GPU: how much of its time a target and a triage may take.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Campaign, Settings, lock};
use crate::campaign::Summary;
use crate::findings::{Pace, RawFailure, is_costly, is_twin};
use crate::model::verdict::Kind;
use crate::runner::{Backend, Oracle};
use crate::target::Target;

/// What a job in the small lane may allocate.
pub(super) const SMALL_MEMORY: u64 = 1 << 30;
/// The GPU faults that one triage may cost while other targets wait.
const FEW_FAULTS: u32 = 3;
/// The part of `--time` that the large lane may spend on shrinking while other targets wait.
const LARGE_TRIAGE: f64 = 0.02;
/// After that, what each finding gets to show that it needs no large case.
const GLANCE_TIME: Duration = Duration::from_millis(250);

pub(super) fn is_shared(targets: &[Arc<Target>], settings: &Settings, backend: &Backend) -> bool {
    let is_host_bound = targets.iter().all(|target| target.profile().is_host_bound);
    settings.cases.is_none() && settings.jobs > 1 && is_host_bound && backend.is_gpu()
}

/// Whether targets have to wait for one another.
pub(super) fn is_crowded(targets: &[Arc<Target>], settings: &Settings, backend: &Backend) -> bool {
    targets.len() > settings.jobs && is_shared(targets, settings, backend)
}

/// How many targets have launched each kernel.
pub(super) fn sharers(summary: &Summary) -> HashMap<String, f64> {
    let mut sharers = HashMap::new();
    for kernel in summary.targets.iter().flat_map(|target| target.kernels.keys()) {
        *sharers.entry(kernel.clone()).or_default() += 1.0;
    }
    sharers
}

/// Each target's claim to time. It grows with its dims, since each has its own boundaries, and with its kernels,
/// of which one that several targets launch is split among them.
pub(super) fn weights(targets: &[Arc<Target>], summary: &Summary) -> Vec<f64> {
    let sharers = sharers(summary);
    let weight = |(index, target): (usize, &Arc<Target>)| {
        let kernels: f64 = summary.targets[index].kernels.keys().map(|kernel| 1.0 / sharers[kernel]).sum();
        let dims = target.schema().vars.iter().filter(|var| var.is_dim).count();
        (1 + dims) as f64 * kernels.sqrt().clamp(0.5, 5.0)
    };
    targets.iter().enumerate().map(weight).collect()
}

impl Campaign<'_> {
    pub(super) fn is_crowded(&self, oracle: &Oracle) -> bool {
        is_crowded(self.targets, self.settings, oracle.backend)
    }

    fn has_crowded_large_lane(&self, oracle: &Oracle) -> bool {
        self.is_crowded(oracle) && oracle.max_memory > SMALL_MEMORY
    }

    /// `None` unless this job has the large lane, and targets wait for it.
    pub(super) fn left_for_large_triage(&self, oracle: &Oracle) -> Option<Duration> {
        let time = self.settings.time.filter(|_| self.has_crowded_large_lane(oracle))?;
        Some(time.mul_f64(LARGE_TRIAGE).saturating_sub(lock(&self.state).large_triage))
    }

    pub(super) fn charge_large_triage(&self, oracle: &Oracle, time: Duration) {
        if self.has_crowded_large_lane(oracle) {
            lock(&self.state).large_triage += time;
        }
    }

    pub(super) fn pace(&self, oracle: &Oracle, index: usize, raw: &RawFailure, deadline: Option<Instant>) -> Pace {
        let Some(time) = self.settings.time.filter(|_| self.is_crowded(oracle)) else {
            return Pace { deadline, ..Pace::default() };
        };
        let left = self.left_for_large_triage(oracle);
        // It has shown both in a dry run and here, so it needs no third run.
        let is_foreseen = is_costly(&self.targets[index], &raw.case)
            && lock(&self.scoutings[index]).has_foreseen(&raw.case, &raw.failure);
        let state = lock(&self.state);
        let mut others =
            self.targets.iter().zip(&state.summary.targets).filter(|(it, _)| it.name() != self.targets[index].name());
        let has_twin = others.any(|(target, summary)| {
            let mut saved = summary.findings.iter().map(|finding| &finding.saved);
            saved.any(|it| is_twin((target, &it.case, &it.finding), (&self.targets[index], &raw.case, &raw.failure)))
        });
        Pace {
            deadline: deadline.into_iter().chain(left.and_then(|left| Instant::now().checked_add(left))).min(),
            for_large_probes: left.unwrap_or(time / (4 * self.targets.len() as u32)),
            for_a_glance: GLANCE_TIME,
            faults: FEW_FAULTS,
            // No sink takes a misaligned access, and one can stall every process on the GPU for seconds.
            avoids_misaligned: true,
            as_found: has_twin || is_foreseen || raw.failure.kind == Kind::Misaligned,
        }
    }
}

#[test]
fn a_kernel_that_targets_share_counts_for_less_than_one_of_their_own() {
    let targets =
        ["relu", "silu", "gelu"].map(|name| Arc::new(crate::target::find_one(name, &Default::default()).unwrap()));
    let mut summary = Summary::new(&targets);
    for (target, kernel) in summary.targets.iter_mut().zip(["shared", "shared", "own"]) {
        target.kernels.insert(kernel.into(), false);
    }
    assert_eq!(weights(&targets, &summary), [0.5, 0.5, 1.0].map(|share: f64| 3.0 * share.sqrt()));
}
