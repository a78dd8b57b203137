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
use crate::device::{Ended, Group, Guards, Run};
use crate::model::error::Result;
use crate::target::{CudaCode, Plan, Target};

/// Each takes a granule of device memory for good.
const MAX_BUFFERS: usize = 128;
/// The buffers of as many groups as it takes for their work to overlap.
pub const BUFFERS_AT_ONCE: usize = 4 * MAX_BUFFERS;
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

/// A group that the GPU has been given.
struct Queued<'a> {
    regions: Vec<Region<'a>>,
    /// For each plan, how many of the regions are its own, and the launch that the driver has rejected.
    plans: Vec<(usize, Option<Run>)>,
}

fn download_bytes(region: &Region) -> usize {
    (region.chunks().end - region.chunks().start) as usize
}

impl Queued<'_> {
    fn unpack(self, download: &[u8], ended: &mut Vec<Ended>) {
        let (mut report, mut chunks) = download.split_at(DAMAGE_BYTES * self.regions.len());
        let mut written = |region: &Region| {
            let own = chunks.split_off(..download_bytes(region)).filter(|own| !own.is_empty());
            own.map_or(Vec::new(), |own| {
                own[region.start as usize % 16..][..region.buffer.tensor.bytes() as usize].into()
            })
        };
        let mut rest = &self.regions[..];
        ended.extend(self.plans.into_iter().map(|(count, rejection)| {
            let regions = rest.split_off(..count).unwrap_or_default();
            let report = report.split_off(..DAMAGE_BYTES * count).unwrap_or_default();
            Ended {
                run: rejection.unwrap_or_else(|| region::outcome(regions, report)),
                written: regions.iter().map(&mut written).collect(),
                kernels: Vec::new(),
            }
        }));
    }
}

impl Gpu {
    pub(super) fn run_in_groups(&mut self, target: &Arc<Target>, plans: &[&Plan], guards: Guards) -> Result<Group> {
        // A sink would not tell whose a stray write is. Slack on both sides does, and keeps it from faulting.
        let margin = if guards == Guards::Unmapped { 0 } else { self.allocator.granule / 4 };
        let (kernels, mut group) = (self.kernels(target)?, Group::default());
        self.spent = true;
        match self.overlap(target.cuda_code()?, &kernels, plans, margin, &mut group.ended) {
            Ok(in_time) => self.spent = !in_time,
            Err(Status::CUDA_ERROR_OUT_OF_MEMORY | Status::CUDA_ERROR_LAUNCH_TIMEOUT) => {}
            Err(status) => group.fault = Some(fault(status).ok_or_else(|| failed("run the kernel")(status))?),
        }
        Ok(group)
    }

    /// Each group is unpacked while the next one runs. Returns whether all ended in time.
    fn overlap(
        &mut self,
        cuda: &CudaCode,
        kernels: &Kernels,
        mut plans: &[&Plan],
        margin: u64,
        ended: &mut Vec<Ended>,
    ) -> Cuda<bool> {
        let mut downloaded: Option<Queued> = None;
        loop {
            let together = plans.split_off(..fitting(plans, self.allocator.granule - 2 * margin)).unwrap_or_default();
            let queued = (!together.is_empty()).then(|| self.queue(cuda, kernels, together, margin));
            if let Some(earlier) = downloaded.take() {
                earlier.unpack(self.pinned[1].finish()?, ended);
            }
            let Some(queued) = queued.transpose()? else { return Ok(true) };
            if !self.context.wait(timeout_of_all(together.iter().copied()))? {
                return Ok(false);
            }
            self.pinned[0].finish()?;
            self.pinned.swap(0, 1);
            downloaded = Some(queued);
        }
    }

    /// Queues all from the fills to the download, and waits for none of it.
    fn queue<'a>(&mut self, cuda: &CudaCode, kernels: &Kernels, plans: &[&'a Plan], margin: u64) -> Cuda<Queued<'a>> {
        let buffers = plans.iter().flat_map(|plan| plan.buffers.iter().map(move |buffer| (plan, buffer)));
        for _ in self.granules.len()..buffers.clone().count() {
            self.granules.push(self.allocator.take_granule()?);
        }
        let regions = buffers
            .zip(&self.granules)
            .map(|((plan, buffer), &to)| Region::new(plan, Cow::Borrowed(buffer), Mapping { margin, ..to }));
        let regions: Vec<Region> = regions.collect();
        let bytes = regions.iter().map(|region| DAMAGE_BYTES + download_bytes(region)).sum();
        // Growing it later would wait for kernels that may never end.
        self.pinned[0].reserve(bytes)?;

        self.sweeper.fill(&self.context, &regions)?;
        let mut rest = &regions[..];
        let launches = plans.iter().map(|plan| {
            let own = rest.split_off(..plan.buffers.len()).unwrap_or_default();
            Ok((own.len(), launch(cuda, kernels, plan, own)?))
        });
        let plans = launches.collect::<Cuda<_>>()?;
        self.pinned[0].fetch(self.sweeper.collect(&regions, self.sweeper.check(&regions)?)?, bytes)?;
        Ok(Queued { regions, plans })
    }
}
