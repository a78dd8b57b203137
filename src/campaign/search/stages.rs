//! Which jobs run which cases, and with how much of the GPU's memory.
//!
//! A GPU runs one process at a time, so small cases and large ones slow each other down. A campaign with jobs to
//! spare runs them in stages. Only one job ever has large cases: several at once have stalled a GPU for seconds.

use std::sync::Arc;

use super::Settings;
use super::sharing::{SMALL_MEMORY, is_crowded, is_shared};
use crate::campaign::schedule::Lane;
use crate::runner::{Backend, FEW_JOBS, Oracle};
use crate::target::Target;

/// The part of the time after which the stage of small cases is over.
const SMALL_UNTIL: f64 = 0.21;

pub(super) struct Stage {
    /// The lane of each job that is still at work, and the most memory for one of its cases.
    pub jobs: Vec<(Lane, u64)>,
    /// The part of the time after which it is over.
    pub until: f64,
}

impl Stage {
    /// For a campaign without stages. Jobs cannot all have a GPU's memory, so the first gets most of it.
    pub fn whole(targets: &[Arc<Target>], settings: &Settings, backend: &Backend) -> Self {
        match is_shared(targets, settings, backend) {
            true => Self::with_one_large(backend, settings.jobs),
            false => Self { jobs: vec![(Lane::All, backend.max_memory); settings.jobs], until: 1.0 },
        }
    }

    fn with_one_large(backend: &Backend, jobs: usize) -> Self {
        let large = (Lane::Large, backend.memory_beside(jobs).max(small(backend).1));
        Self { jobs: [vec![large], vec![small(backend); jobs - 1]].concat(), until: 1.0 }
    }

    pub fn all(targets: &[Arc<Target>], settings: &Settings, backend: &Backend) -> Vec<Self> {
        if !(is_crowded(targets, settings, backend) && settings.jobs > FEW_JOBS && backend.suits_stages(targets)) {
            return vec![Self::whole(targets, settings, backend)];
        }
        let mut last = Self::with_one_large(backend, FEW_JOBS);
        let (_, memory) = last.jobs[0];
        last.jobs[1..].fill((Lane::Dry, memory));
        vec![Self { jobs: vec![small(backend); settings.jobs], until: SMALL_UNTIL }, last]
    }

    pub fn equip(&self, oracles: &mut [Oracle]) {
        for (oracle, &(lane, memory)) in oracles.iter_mut().zip(&self.jobs) {
            oracle.max_memory = memory;
            oracle.emulated_memory = if lane == Lane::Small { 0 } else { oracle.backend.emulated_memory };
        }
    }

    /// Frees the memory that a job has held in the stage before this one, and ends the job if this has no use for it.
    pub fn take_over<'a>(&self, job: usize, mut oracle: Oracle<'a>) -> Option<Oracle<'a>> {
        oracle.runner.refresh();
        (job < self.jobs.len()).then_some(oracle)
    }
}

fn small(backend: &Backend) -> (Lane, u64) {
    (Lane::Small, backend.max_memory.min(SMALL_MEMORY))
}

#[test]
fn there_are_stages_only_with_many_jobs_more_targets_and_a_large_gpu_and_never_two_large_jobs() {
    let targets = crate::target::built_in(|name| name.contains("torch/conv")).unwrap();
    let targets = Vec::from_iter(targets.iter().map(|it| Arc::new(Target::new(it.spec.clone(), None).unwrap())));
    let gibs = |count: usize, jobs, free: u64| {
        let (mut backend, _) = crate::runner::scripted::gpu(|_, _| crate::runner::scripted::Shows::Nothing);
        (backend.info.free_memory, backend.max_memory) = (free << 30, (free - 3) << 30);
        let stages = Stage::all(&targets[..count], &Settings { jobs, ..Settings::default() }, &backend);
        let held = |&(lane, memory): &(Lane, u64)| if lane == Lane::Dry { 0 } else { memory >> 30 };
        Vec::from_iter(stages.iter().map(|stage| Vec::from_iter(stage.jobs.iter().map(held))))
    };
    assert_eq!(gibs(9, 8, 78), [vec![1; 8], vec![66, 0, 0, 0]]);
    assert_eq!([gibs(9, 4, 78), gibs(5, 5, 78)].concat(), [vec![66, 1, 1, 1], vec![63, 1, 1, 1, 1]]);
    assert_eq!(gibs(9, 5, 40), [[25, 1, 1, 1, 1]]);
}
