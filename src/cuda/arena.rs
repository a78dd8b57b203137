//! Guarded device memory.
//!
//! Each buffer gets a slot: an address range with guards wide enough to catch a wrapped 32-bit
//! index. Slots last, and grow or shrink by tiles from one pool, so that a case pays only for how
//! it differs from the last one.
//!
//! ```text
//! | 16 GiB of guard | one granule | tiles | 32 GiB of guard |
//! ```

use std::time::{Duration, Instant};

use super::driver::{Context, Cuda, Physical};
use crate::device::Guards;

/// Also the size of a sink. Larger tiles take fewer calls to map, and longer to scan.
pub const TILE: u64 = 64 << 20;
/// 2^31 elements of eight bytes before a buffer, and 2^32 after it.
const TILES_BEFORE: usize = ((16 << 30) / TILE) as usize;
const TILES_AFTER: usize = ((32 << 30) / TILE) as usize;
/// The GPU may have other users, so unused tiles go back after this long.
const KEEP_UNUSED: Duration = Duration::from_secs(2);

/// A mapped range: its address and its length in bytes.
pub type Mapping = (u64, u64);

/// Consecutive places for tiles, and what is mapped at each.
struct Strip {
    start: u64,
    tiles: Vec<Option<Physical>>,
}

struct Slot {
    before: Strip,
    /// Everything after the granule.
    after: Strip,
    owned: Vec<Physical>,
}

pub struct Arena {
    granule: u64,
    capacity: u64,
    /// For inputs, and for writable buffers. Sharing one would hide a copy from guard to guard.
    slots: [Vec<Slot>; 2],
    sinks: [Option<(Physical, u64)>; 2],
    /// The most recently used come last.
    unused: Vec<(Physical, Instant)>,
}

impl Strip {
    /// Remaps the places that differ, a run at a time.
    fn arrange(&mut self, context: &Context, wanted: &[Option<Physical>]) -> Cuda {
        let len = self.tiles.len().max(wanted.len());
        self.tiles.resize(len, None);
        let wanted = |at: usize| wanted.get(at).copied().flatten();
        let changed: Vec<usize> = (0..len).filter(|&at| self.tiles[at] != wanted(at)).collect();
        let step = |at: usize| (self.tiles[at].is_some(), wanted(at).is_some());
        let runs: Vec<&[usize]> = changed.chunk_by(|&a, &b| a + 1 == b && step(a) == step(b)).collect();
        for run in runs {
            let address = self.start + run[0] as u64 * TILE;
            if self.tiles[run[0]].is_some() {
                context.unmap(address, run.len() as u64 * TILE)?;
            }
            let pieces: Vec<Physical> = run.iter().filter_map(|&at| wanted(at)).collect();
            if !pieces.is_empty() {
                context.map(address, TILE, &pieces)?;
            }
            run.iter().for_each(|&at| self.tiles[at] = wanted(at));
        }
        Ok(())
    }
}

impl Slot {
    fn arrange(&mut self, context: &Context, guard: Option<Physical>) -> Cuda {
        let unchanged = self.before.tiles.first().copied().flatten() == guard
            && self.after.tiles.get(self.owned.len()).copied().flatten() == guard
            && self.owned.last().is_none_or(|last| self.after.tiles.get(self.owned.len() - 1) == Some(&Some(*last)));
        if unchanged {
            return Ok(());
        }
        // A sink stays over all the places that it has ever covered, which saves unmapping it.
        let len = (self.owned.len() + TILES_AFTER).max(self.after.tiles.len());
        let after: Vec<_> = (0..len).map(|at| self.owned.get(at).copied().or(guard)).collect();
        self.before.arrange(context, &[guard; TILES_BEFORE])?;
        self.after.arrange(context, &after)
    }
}

impl Arena {
    pub fn new(context: &Context) -> Cuda<Self> {
        let capacity = context.memory()?.1.next_multiple_of(TILE);
        Ok(Self {
            granule: context.granule()?,
            capacity,
            slots: Default::default(),
            sinks: [None; 2],
            unused: Vec::new(),
        })
    }

    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    /// Where a sink is mapped by itself, to be poisoned and scanned.
    pub fn sink(&mut self, context: &Context, writable: bool) -> Cuda<(Physical, u64)> {
        let sink = &mut self.sinks[usize::from(writable)];
        if let Some(sink) = sink {
            return Ok(*sink);
        }
        let (memory, address) = (context.create(TILE)?, context.reserve(TILE)?);
        context.map(address, TILE, &[memory])?;
        Ok(*sink.insert((memory, address)))
    }

    /// One mapping for each `(writable, bytes)`. Earlier mappings end.
    pub fn place(&mut self, context: &Context, wanted: &[(bool, u64)], guards: Guards) -> Cuda<Vec<Mapping>> {
        let mut tiles: [Vec<usize>; 2] = Default::default();
        for &(writable, bytes) in wanted {
            tiles[usize::from(writable)].push(bytes.saturating_sub(self.granule).div_ceil(TILE) as usize);
        }
        let mut guard = [None; 2];
        for side in 0..2 {
            guard[side] =
                (guards == Guards::Sink).then(|| self.sink(context, side == 1)).transpose()?.map(|(memory, _)| memory);
            while self.slots[side].len() < tiles[side].len() {
                let slot = self.new_slot(context)?;
                self.slots[side].push(slot);
            }
        }
        // All slots shrink before any grows, so that tiles can move between them.
        for side in 0..2 {
            for (index, slot) in self.slots[side].iter_mut().enumerate() {
                let keep = tiles[side].get(index).copied().unwrap_or(0);
                if keep < slot.owned.len() {
                    self.unused.extend(slot.owned.drain(keep..).rev().map(|tile| (tile, Instant::now())));
                    slot.arrange(context, guard[side])?;
                }
            }
        }
        let mut next = [0; 2];
        let mut mappings = Vec::new();
        for side in wanted.iter().map(|&(writable, _)| usize::from(writable)) {
            let (slot, count) = (&mut self.slots[side][next[side]], tiles[side][next[side]]);
            while slot.owned.len() < count {
                slot.owned.push(self.unused.pop().map_or_else(|| context.create(TILE), |(tile, _)| Ok(tile))?);
            }
            slot.arrange(context, guard[side])?;
            mappings.push((slot.after.start - self.granule, self.granule + count as u64 * TILE));
            next[side] += 1;
        }
        let stale = self.unused.iter().take_while(|(_, since)| since.elapsed() > KEEP_UNUSED).count();
        self.unused.drain(..stale).try_for_each(|(tile, _)| context.release(tile))?;
        Ok(mappings)
    }

    /// Gives back every tile.
    pub fn vacate(&mut self, context: &Context) -> Cuda {
        for slot in self.slots.iter_mut().flatten() {
            self.unused.extend(slot.owned.drain(..).map(|tile| (tile, Instant::now())));
            slot.arrange(context, slot.before.tiles.first().copied().flatten())?;
        }
        self.unused.drain(..).try_for_each(|(tile, _)| context.release(tile))
    }

    fn new_slot(&self, context: &Context) -> Cuda<Slot> {
        let granule = context.create(self.granule)?;
        let start = context.reserve((TILES_BEFORE + TILES_AFTER + 1) as u64 * TILE + self.capacity + self.granule)?;
        let first = start + TILES_BEFORE as u64 * TILE;
        context.map(first, self.granule, &[granule])?;
        let strip = |start| Strip { start, tiles: Vec::new() };
        Ok(Slot { before: strip(start), after: strip(first + self.granule), owned: Vec::new() })
    }
}
