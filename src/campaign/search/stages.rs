//! Which jobs run which cases, and with how much of the GPU's memory.
//!
//! A GPU runs one process at a time, so small cases and large ones slow each other down. A campaign with jobs to
//! spare runs them in stages.

use std::sync::Arc;

use super::Settings;
use super::sharing::{SMALL_MEMORY, is_crowded, is_shared};
use crate::campaign::schedule::Lane;
use crate::runner::{Backend, FEW_JOBS, Oracle};
use crate::target::Target;

/// The parts of the time after which the stage of small cases is over, and that of large ones side by side.
const SMALL_UNTIL: f64 = 0.21;
const SIDE_BY_SIDE_UNTIL: f64 = 0.8;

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
        let large = backend.huge_cases_at_once();
        if !(is_crowded(targets, settings, backend) && settings.jobs > FEW_JOBS && large > 1) {
            return vec![Self::whole(targets, settings, backend)];
        }
        let share = backend.memory_beside(large) / large as u64;
        vec![
            Self { jobs: vec![small(backend); settings.jobs], until: SMALL_UNTIL },
            Self { jobs: vec![(Lane::Large, share); large], until: SIDE_BY_SIDE_UNTIL },
            Self::with_one_large(backend, large),
        ]
    }

    pub fn equip(&self, oracles: &mut [Oracle]) {
        for (oracle, &(lane, memory)) in oracles.iter_mut().zip(&self.jobs) {
            oracle.max_memory = memory;
            oracle.emulated_memory = if lane == Lane::Small { 0 } else { oracle.backend.emulated_memory };
        }
    }

    /// Frees the memory that a job has held in the stage before this one, and ends the job if this has no use for it.
    pub fn take_over<'a>(&self, job: usize, mut oracle: Oracle<'a>) -> Option<Oracle<'a>> {
        let stays = job < self.jobs.len();
        if stays {
            oracle.runner.vacate()
        } else {
            oracle.runner.refresh()
        }
        stays.then_some(oracle)
    }
}

fn small(backend: &Backend) -> (Lane, u64) {
    (Lane::Small, backend.max_memory.min(SMALL_MEMORY))
}

#[test]
fn there_are_stages_only_with_many_jobs_more_targets_and_room_for_two_huge_cases() {
    let targets = crate::target::built_in(|name| name.contains("torch/conv")).unwrap();
    let targets = Vec::from_iter(targets.iter().map(|it| Arc::new(Target::new(it.spec.clone(), None).unwrap())));
    let gibs = |count: usize, jobs, free: u64| {
        let (mut backend, _) = crate::runner::scripted::gpu(|_, _| crate::runner::scripted::Shows::Nothing);
        (backend.info.free_memory, backend.max_memory) = (free << 30, (free - 3) << 30);
        let stages = Stage::all(&targets[..count], &Settings { jobs, ..Settings::default() }, &backend);
        Vec::from_iter(stages.iter().map(|stage| Vec::from_iter(stage.jobs.iter().map(|(_, memory)| memory >> 30))))
    };
    assert_eq!(gibs(9, 8, 78), [vec![1; 8], vec![23; 3], vec![69, 1, 1]]);
    assert_eq!(gibs(9, 5, 56), [vec![1; 5], vec![25; 2], vec![50, 1]]);
    assert_eq!([gibs(9, 4, 78), gibs(5, 5, 78)].concat(), [vec![66, 1, 1, 1], vec![63, 1, 1, 1, 1]]);
    assert_eq!(gibs(9, 5, 40), [[25, 1, 1, 1, 1]]);
}
