//! The host's side of `sweep.cu`.

use std::ops::Range;

use super::driver::{Context, Cuda, Kernel, Module, argument};
use super::region::{self, Region};
use crate::reference::{Fold, MAX_WINDOW};

/// The size of the device memory in which outputs are put together for their download.
pub const STAGING_BYTES: u64 = 8 * MAX_WINDOW;

pub struct Sweeper {
    sweep: Kernel,
    gather: Kernel,
    fold: Kernel,
    collect: Kernel,
    /// Device memory for the regions' description: its address and its size in words.
    words: (u64, usize),
    staging: u64,
}

fn word(value: u64) -> Vec<u8> {
    argument(&[value])
}

impl Sweeper {
    pub fn new(context: &Context, module: Module) -> Cuda<Self> {
        Ok(Self {
            sweep: module.kernel("sweep")?,
            gather: module.kernel("gather")?,
            fold: module.kernel("fold")?,
            collect: module.kernel("collect")?,
            words: (context.allocate(8 << 13)?, 1 << 13),
            staging: context.allocate(STAGING_BYTES)?,
        })
    }

    /// Queues the kernel that fills and poisons the regions.
    pub fn fill(&mut self, context: &Context, regions: &[Region]) -> Cuda {
        let words = region::encode(regions);
        if words.len() > self.words.1 {
            let larger = (context.allocate(16 * words.len() as u64)?, 2 * words.len());
            context.free(std::mem::replace(&mut self.words, larger).0)?;
        }
        context.upload(self.words.0, &words)?;
        self.sweep(regions, 0)
    }

    /// Queues the kernel that looks for damage to the regions that were last filled. Returns where
    /// its report will be.
    pub fn check(&self, regions: &[Region]) -> Cuda<u64> {
        let report = self.words.0 + 8 * region::damage_offset(regions) as u64;
        self.sweep(regions, report).map(|()| report)
    }

    fn sweep(&self, regions: &[Region], report: u64) -> Cuda {
        let chunks = regions.iter().map(|region| region.bytes / 16).max().unwrap_or(0);
        let blocks = (chunks / 1024).clamp(1, 8192) as u32;
        self.sweep.launch([blocks, regions.len() as u32, 1], [256, 1, 1], 0, &[word(self.words.0), word(report)])
    }

    /// Queues what it takes to have a window of a tensor in row-major order. Returns where it will be.
    pub fn gather(&self, region: &Region, window: &Range<u64>) -> Cuda<u64> {
        let (layout, size) = (&region.buffer.tensor.layout, region.buffer.tensor.dtype.size());
        if layout.is_row_major() {
            return Ok(region.start + window.start * size);
        }
        let count = window.end - window.start;
        let axes = region::axes(layout.shape.iter().copied().zip(layout.strides.iter().copied()));
        let mut args = [self.staging, region.start, size, window.start, count].map(word).to_vec();
        args.push(argument(&axes));
        self.gather.launch([count.div_ceil(256) as u32, 1, 1], [256, 1, 1], 0, &args).map(|()| self.staging)
    }

    /// Queues the kernel that finds a tensor's extremes. Returns where they will be, and the bytes in each side.
    pub fn fold(&self, region: &Region, fold: Fold) -> Cuda<(u64, usize)> {
        let (shape, strides, size) = (fold.tile_shape(), &fold.tensor.layout.strides, fold.tensor.dtype.size());
        let (count, inner) = (shape.iter().product::<u64>(), shape[fold.axis + 1..].iter().product());
        let fields = [size, fold.infinity(), count, inner, strides[fold.axis], fold.slices, fold.length];
        let tile = region::axes(shape.into_iter().zip(strides.iter().copied()));
        let args = [word(self.staging), word(region.start), [argument(&fields), argument(&tile)].concat()];
        self.fold.launch([count.div_ceil(128).max(1) as u32, 1, 1], [128, 1, 1], 0, &args)?;
        Ok((self.staging, (count * size) as usize))
    }

    /// Queues the kernel that copies the report on the regions, and then the [`Region::chunks`] of
    /// each writable one. Returns where all that will be.
    pub fn collect(&self, regions: &[Region], report: u64) -> Cuda<u64> {
        let args = [self.words.0, report, self.staging].map(word);
        self.collect.launch([8, regions.len() as u32, 1], [256, 1, 1], 0, &args).map(|()| self.staging)
    }
}
