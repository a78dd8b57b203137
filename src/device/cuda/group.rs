//! Many small cases for one synchronisation.
//!
//! Each buffer has its own guards and poison, as when its case runs alone. The cases run one after
//! another, since kernels may share `__device__` variables.

use std::borrow::Cow;
use std::sync::Arc;

use super::allocator::Mapping;
use super::driver::{Cuda, Status};
use super::region::{self, DAMAGE_BYTES, Region};
use super::sweeper::STAGING_BYTES;
use super::{Gpu, Kernels, failed, fault, launch, timeout_of_all};
use crate::device::{Ended, Group, Guards};
use crate::model::error::Result;
use crate::target::{CudaCode, Plan, Target};

/// Each takes a granule of device memory for good.
pub const MAX_BUFFERS: usize = 128;
/// The driver blocks once its queue is full, and a hang would then never time out.
const MAX_LAUNCHES: usize = 512;

/// How many of the plans, from the first, make one group.
fn fitting(plans: &[&Plan], most_room: u64) -> usize {
    let (mut buffers, mut launches, mut bytes) = (0, 0, 0);
    let fits = |plan: &&&Plan| {
        let rooms = plan.buffers.iter().map(|buffer| Region::room(plan, buffer));
        (buffers, launches) = (buffers + plan.buffers.len(), launches + plan.calls.len());
        bytes += rooms.clone().map(|room| room + 3 * DAMAGE_BYTES as u64).sum::<u64>();
        let is_small = rooms.max().is_some_and(|room| room <= most_room);
        is_small && buffers <= MAX_BUFFERS && launches <= MAX_LAUNCHES && bytes <= STAGING_BYTES
    };
    plans.iter().take_while(fits).count()
}

impl Gpu {
    pub(super) fn run_in_groups(&mut self, target: &Arc<Target>, plans: &[&Plan], guards: Guards) -> Result<Group> {
        // A sink would not tell whose a stray write is. Slack on both sides does, and keeps it from faulting.
        let margin = if guards == Guards::Unmapped { 0 } else { self.allocator.granule / 4 };
        let (kernels, mut group) = (self.kernels(target)?, Group::default());
        while let rest @ [_, ..] = &plans[group.ended.len()..] {
            let together = &rest[..fitting(rest, self.allocator.granule - 2 * margin)];
            if together.is_empty() {
                break;
            }
            self.spent = true;
            match self.run_together(target.cuda_code()?, &kernels, together, margin) {
                Ok(Some(ended)) => group.ended.extend(ended),
                Ok(None) | Err(Status::CUDA_ERROR_OUT_OF_MEMORY | Status::CUDA_ERROR_LAUNCH_TIMEOUT) => break,
                Err(status) => {
                    group.fault = Some(fault(status).ok_or_else(|| failed("run the kernel")(status))?);
                    break;
                }
            }
            self.spent = false;
        }
        Ok(group)
    }

    /// `None` after a timeout.
    fn run_together(
        &mut self,
        cuda: &CudaCode,
        kernels: &Kernels,
        plans: &[&Plan],
        margin: u64,
    ) -> Cuda<Option<Vec<Ended>>> {
        let buffers = plans.iter().flat_map(|plan| plan.buffers.iter().map(move |buffer| (plan, buffer)));
        for _ in self.granules.len()..buffers.clone().count() {
            self.granules.push(self.allocator.take_granule()?);
        }
        let regions = buffers
            .zip(&self.granules)
            .map(|((plan, buffer), &to)| Region::new(plan, Cow::Borrowed(buffer), Mapping { margin, ..to }));
        let regions: Vec<Region> = regions.collect();
        let mut rest = &regions[..];
        let of_plans: Vec<_> = plans.iter().filter_map(|plan| rest.split_off(..plan.buffers.len())).collect();

        self.sweeper.fill(&self.context, &regions)?;
        let launches = plans.iter().zip(&of_plans).map(|(plan, regions)| launch(cuda, kernels, plan, regions));
        let rejections = launches.collect::<Cuda<Vec<_>>>()?;
        let packed = self.sweeper.collect(&regions, self.sweeper.check(&regions)?)?;
        if !self.context.wait(timeout_of_all(plans.iter().copied()))? {
            return Ok(None);
        }

        let len = |region: &Region| (region.chunks().end - region.chunks().start) as usize;
        self.pinned[0].fetch(packed, regions.iter().map(|region| DAMAGE_BYTES + len(region)).sum())?;
        let (mut report, mut chunks) = self.pinned[0].finish()?.split_at(DAMAGE_BYTES * regions.len());
        let mut written = |region: &Region| {
            let own = chunks.split_off(..len(region)).filter(|own| !own.is_empty());
            own.map_or(Vec::new(), |own| {
                own[region.start as usize % 16..][..region.buffer.tensor.bytes() as usize].into()
            })
        };
        let ended = of_plans.into_iter().zip(rejections).map(|(regions, rejection)| {
            let report = report.split_off(..DAMAGE_BYTES * regions.len()).unwrap_or_default();
            Ended {
                run: rejection.unwrap_or_else(|| region::outcome(regions, report)),
                written: regions.iter().map(&mut written).collect(),
                kernels: Vec::new(),
            }
        });
        Ok(Some(ended.collect()))
    }
}
