//! How many jobs and judges a machine has room for.

use std::sync::Arc;

use super::Backend;
use crate::target::Target;

/// What each job holds of a GPU, apart from its large cases.
const JOB_MEMORY: u64 = 3 << 30;
/// Two 16-bit tensors past 2^31 elements, with as much again to work in. More jobs never get any of this.
const HUGE_CASE_MEMORY: u64 = 16 << 30;
/// The most jobs on a GPU that run small and huge cases at one time, and that take them in stages.
pub const FEW_JOBS: usize = 4;
const MANY_JOBS: usize = 8;
/// What that many may come to hold while they run the small cases of all stock ops.
const STAGED_MEMORY: u64 = 48 << 30;

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

impl Backend {
    /// The memory that this many jobs leave of a GPU for their large cases.
    pub fn memory_beside(&self, jobs: usize) -> u64 {
        self.max_memory.min(self.info.free_memory.saturating_sub(JOB_MEMORY * jobs as u64))
    }

    /// Whether many jobs can run these targets' small cases, and some of them dry runs after that.
    pub fn suits_stages(&self, targets: &[Arc<Target>]) -> bool {
        let is_roomy = self.info.free_memory >= STAGED_MEMORY && self.info.guard_width > 0;
        is_roomy && !self.info.is_exclusive && targets.iter().all(|target| target.profile().has_dry_runs)
    }

    /// Slow host code keeps several cores busy beside one GPU. Under `--cases` any job may
    /// need all of the GPU's memory. `is_long` says that there is time for stages.
    pub fn default_jobs(&self, targets: &[Arc<Target>], is_timed: bool, is_long: bool) -> usize {
        match self.is_gpu() {
            true if self.info.is_exclusive => 1,
            true if is_timed && targets.iter().all(|target| target.profile().is_host_bound) => {
                self.host_bound_jobs(targets, cores(), is_long)
            }
            true => 1,
            false => cores(),
        }
    }

    fn host_bound_jobs(&self, targets: &[Arc<Target>], cores: usize, is_long: bool) -> usize {
        let few = ((self.info.free_memory.saturating_sub(HUGE_CASE_MEMORY) / JOB_MEMORY) as usize).clamp(1, FEW_JOBS);
        // A low `--max-memory` is how shards share a GPU, so the rest of it may not be ours to fill.
        let has_stages = is_long && self.suits_stages(targets) && self.max_memory >= STAGED_MEMORY;
        let many = if has_stages { MANY_JOBS.min(cores / 2).min(targets.len() / 2) } else { 0 };
        few.max(many).min(cores)
    }

    /// How many copies of a slow reference each job may run for each target. Those of all targets stay alive.
    pub fn judges(&self, jobs: usize, targets: usize) -> usize {
        // A reference's module may open the GPU as it is imported.
        let spare = if self.info.is_exclusive { 0 } else { (cores() / jobs.max(1)).saturating_sub(1) };
        spare.min((32 / targets.max(1)).clamp(2, 8))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runner::scripted::{Shows, gpu};

    /// The default for this many stock ops. Memory is in GiB.
    fn jobs(count: usize, cores: usize, [free, max_memory]: [u64; 2], is_long: bool) -> usize {
        let (mut backend, _) = gpu(|_, _| Shows::Nothing);
        (backend.info.free_memory, backend.max_memory) = (free << 30, max_memory << 30);
        let target = Arc::new(crate::target::find_one("torch/flip", &Default::default()).unwrap());
        backend.host_bound_jobs(&vec![target; count], cores, is_long)
    }

    #[test]
    fn a_small_gpu_keeps_room_for_a_huge_case() {
        assert_eq!([8, 21, 22, 27, 28, 47].map(|free| jobs(100, 16, [free, free - 3], true)), [1, 1, 2, 3, 4, 4]);
    }

    #[test]
    fn more_than_four_jobs_need_time_cores_and_targets() {
        assert_eq!([true, false].map(|is_long| jobs(100, 16, [78, 75], is_long)), [8, 4]);
        assert_eq!([2, 8, 12, 64].map(|cores| jobs(100, cores, [78, 75], true)), [2, 4, 6, 8]);
        assert_eq!([1, 9, 10].map(|count| jobs(count, 16, [78, 75], true)), [4, 4, 5]);
    }

    #[test]
    fn a_low_limit_on_memory_leaves_room_for_another_shard() {
        assert_eq!([20, 48].map(|most| jobs(100, 16, [78, most], true)), [4, 8]);
    }
}
