//! Dry runs. A stream that is being captured checks each launch and runs none, so a buffer needs an address and
//! no memory of its own.

use std::collections::BTreeMap;

use crate::allocator::Allocator;
use crate::driver::{Context, Cuda, Status};
use crate::heap::ALIGN;

pub struct DryRuns {
    context: Context,
    /// While it is being captured, CUDA rejects any use of the null stream too.
    pub stream: usize,
    /// Addresses for all of the GPU's memory and a tile more, which all lead to one tile.
    start: u64,
    capacity: u64,
    tile: u64,
    /// The size of the buffer at each address. Buffers overlap.
    live: BTreeMap<u64, u64>,
    pub is_capturing: bool,
}

impl DryRuns {
    pub fn new(context: Context, &Allocator { capacity, tile, .. }: &Allocator) -> Cuda<Self> {
        let (stream, start) = (context.stream()?, context.reserve(capacity + tile)?);
        // CUDA checks the addresses of a copy even if it only captures it.
        context.map(start, tile, &vec![context.create(tile)?; (capacity / tile) as usize + 1])?;
        Ok(Self { context, stream, start, capacity, tile, live: BTreeMap::new(), is_capturing: false })
    }

    pub fn begin(&mut self) -> Cuda {
        self.context.begin_capture(self.stream).map(|()| self.is_capturing = true)
    }

    /// It fails if the target did what cannot be captured, such as waiting for a value.
    pub fn end(&mut self) -> Cuda {
        self.is_capturing = false;
        self.context.discard_capture(self.stream)
    }

    pub fn allocate(&mut self, bytes: u64, limit: u64) -> Cuda<u64> {
        let fits = bytes.saturating_add(self.live.values().sum()) <= limit.min(self.capacity);
        let mut addresses = (self.start..self.start + self.tile).step_by(ALIGN as usize);
        let address = addresses.find(|address| !self.live.contains_key(address)).filter(|_| fits);
        self.live.extend(address.map(|address| (address, bytes)));
        address.ok_or(Status::CUDA_ERROR_OUT_OF_MEMORY)
    }

    /// Returns whether the buffer was a dry run's.
    pub fn free(&mut self, address: u64) -> bool {
        self.live.remove(&address).is_some()
    }
}
