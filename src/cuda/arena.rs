//! Guarded device memory.
//!
//! Each buffer gets a slot: an address range with guards wide enough to catch a wrapped 32-bit
//! index. Slots last, and grow or shrink by tiles from one pool, so that a case pays only for how
//! it differs from the last one.
//!
//! ```text
//! | 16 GiB of guard | one granule | tiles | 32 GiB of guard |
//! ```
//!
//! Small cases that run as a group need many slots at once. Theirs are one granule and never grow.

use std::time::{Duration, Instant};

use super::driver::{Context, Cuda, Physical};
use crate::device::Guards;

/// 2^31 elements of eight bytes before a buffer, and 2^32 after it.
const GUARD_BEFORE: u64 = 16 << 30;
const GUARD_AFTER: u64 = 32 << 30;
/// The GPU may have other users, so unused tiles go back after this long.
const KEEP_UNUSED: Duration = Duration::from_secs(2);

/// A mapped range: its address and its length in bytes.
pub type Mapping = (u64, u64);

/// Consecutive places for tiles, and what is mapped at each.
struct Strip {
    start: u64,
    tile: u64,
    tiles: Vec<Option<Physical>>,
}

struct Slot {
    /// Everything after the granule.
    after: Strip,
    owned: Vec<Physical>,
    /// The sink, if that is what surrounds the buffer.
    guard: Option<Physical>,
}

pub struct Arena {
    pub granule: u64,
    /// Also the size of a sink. Mapping costs the same for a tile of any size, but a large one
    /// wastes more memory and takes longer to scan.
    pub tile: u64,
    pub capacity: u64,
    /// By guard mode, so that a change of mode remaps nothing. Then for inputs and for writable
    /// buffers, since one sink for both would hide a copy from guard to guard.
    slots: [[Vec<Slot>; 2]; 2],
    sinks: [Option<(Physical, u64)>; 2],
    small: Vec<Mapping>,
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
            let address = self.start + run[0] as u64 * self.tile;
            if self.tiles[run[0]].is_some() {
                context.unmap(address, run.len() as u64 * self.tile)?;
            }
            let pieces: Vec<Physical> = run.iter().filter_map(|&at| wanted(at)).collect();
            if !pieces.is_empty() {
                context.map(address, self.tile, &pieces)?;
            }
            run.iter().for_each(|&at| self.tiles[at] = wanted(at));
        }
        Ok(())
    }
}

impl Slot {
    fn arrange(&mut self, context: &Context) -> Cuda {
        // A sink stays over all the places that it has ever covered, which saves unmapping it.
        let len = (self.owned.len() + (GUARD_AFTER / self.after.tile) as usize).max(self.after.tiles.len());
        let after: Vec<_> = (0..len).map(|at| self.owned.get(at).copied().or(self.guard)).collect();
        self.after.arrange(context, &after)
    }
}

impl Arena {
    pub fn new(context: &Context) -> Cuda<Self> {
        let total = context.memory()?.1;
        let tile = 1 << (total / 256).clamp(32 << 20, 256 << 20).ilog2();
        Ok(Self {
            granule: context.granule()?,
            tile,
            capacity: total.next_multiple_of(tile),
            slots: Default::default(),
            sinks: [None; 2],
            small: Vec::new(),
            unused: Vec::new(),
        })
    }

    /// Where a sink is mapped by itself, to be poisoned and scanned.
    pub fn sink(&mut self, context: &Context, writable: bool) -> Cuda<(Physical, u64)> {
        let sink = &mut self.sinks[usize::from(writable)];
        if let Some(sink) = sink {
            return Ok(*sink);
        }
        let (memory, address) = (context.create(self.tile)?, context.reserve(self.tile)?);
        context.map(address, self.tile, &[memory])?;
        Ok(*sink.insert((memory, address)))
    }

    /// One mapping for each `(writable, bytes)`. Earlier mappings end.
    pub fn place(&mut self, context: &Context, wanted: &[(bool, u64)], guards: Guards) -> Cuda<Vec<Mapping>> {
        let (mode, mut tiles) = (guards as usize, <[Vec<usize>; 2]>::default());
        for &(writable, bytes) in wanted {
            let side = usize::from(writable);
            tiles[side].push(bytes.saturating_sub(self.granule).div_ceil(self.tile) as usize);
            if self.slots[mode][side].len() < tiles[side].len() {
                let sink = (guards == Guards::Sink).then(|| self.sink(context, writable)).transpose()?;
                let slot = self.new_slot(context, sink.map(|(memory, _)| memory))?;
                self.slots[mode][side].push(slot);
            }
        }
        // All slots shrink before any grows, so that tiles can move between them.
        self.shrink(context, |own, side, index| tiles[side].get(index).filter(|_| own == mode).map_or(0, |&n| n))?;

        let (mut next, mut mappings) = ([0; 2], Vec::new());
        for side in wanted.iter().map(|&(writable, _)| usize::from(writable)) {
            let (slot, count) = (&mut self.slots[mode][side][next[side]], tiles[side][next[side]]);
            if slot.owned.len() < count {
                while slot.owned.len() < count {
                    slot.owned.push(self.unused.pop().map_or_else(|| context.create(self.tile), |(tile, _)| Ok(tile))?);
                }
                slot.arrange(context)?;
            }
            mappings.push((slot.after.start - self.granule, self.granule + count as u64 * self.tile));
            next[side] += 1;
        }
        let stale = self.unused.iter().take_while(|(_, since)| since.elapsed() > KEEP_UNUSED).count();
        self.unused.drain(..stale).try_for_each(|(tile, _)| context.release(tile))?;
        Ok(mappings)
    }

    /// Mappings of one granule, with unmapped guards.
    pub fn place_small(&mut self, context: &Context, count: usize) -> Cuda<&[Mapping]> {
        while self.small.len() < count {
            self.small.push((self.map_granule(context, 0)?, self.granule));
        }
        Ok(&self.small[..count])
    }

    /// Gives back every tile.
    pub fn vacate(&mut self, context: &Context) -> Cuda {
        self.shrink(context, |_, _, _| 0)?;
        self.unused.drain(..).try_for_each(|(tile, _)| context.release(tile))
    }

    /// `keep` says how many tiles a slot may keep, from its three positions in `slots`.
    fn shrink(&mut self, context: &Context, keep: impl Fn(usize, usize, usize) -> usize) -> Cuda {
        for (mode, side) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
            for (index, slot) in self.slots[mode][side].iter_mut().enumerate() {
                let keep = keep(mode, side, index);
                if keep < slot.owned.len() {
                    self.unused.extend(slot.owned.drain(keep..).rev().map(|tile| (tile, Instant::now())));
                    slot.arrange(context)?;
                }
            }
        }
        Ok(())
    }

    /// The address of a new granule between guards, with `room` to grow.
    fn map_granule(&self, context: &Context, room: u64) -> Cuda<u64> {
        let granule = context.create(self.granule)?;
        let address = context.reserve(GUARD_BEFORE + self.granule + room + GUARD_AFTER)? + GUARD_BEFORE;
        context.map(address, self.granule, &[granule]).map(|()| address)
    }

    fn new_slot(&self, context: &Context, guard: Option<Physical>) -> Cuda<Slot> {
        let address = self.map_granule(context, self.capacity + self.tile)?;
        let strip = |start| Strip { start, tile: self.tile, tiles: Vec::new() };
        strip(address - GUARD_BEFORE).arrange(context, &vec![guard; (GUARD_BEFORE / self.tile) as usize])?;
        let mut slot = Slot { after: strip(address + self.granule), owned: Vec::new(), guard };
        slot.arrange(context).map(|()| slot)
    }
}
