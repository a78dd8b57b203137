//! Global memory, made a page at a time from each buffer's fill. A buffer of any size costs
//! nothing until it is touched.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::race::Cell;
use crate::target::Buffer;

pub const PAGE: usize = 256;
/// Each buffer has 2^48 bytes of addresses to itself.
const REGION_BITS: u32 = 48;
/// A stray access further than this from a buffer may have come from any of them.
const NEAR: u64 = 1 << 40;

/// What is known of a byte. Values from `TAINTED` up name the read that a value came from.
pub mod state {
    pub const DEFINED: u8 = 0;
    /// It depends on a block that was not run.
    pub const UNKNOWN: u8 = 1;
    pub const UNWRITTEN: u8 = 2;
    pub const TAINTED: u8 = 3;
    /// A flag: it was written in this launch.
    pub const FRESH: u8 = 0x80;
}

pub struct Page {
    pub data: [u8; PAGE],
    pub state: [u8; PAGE],
    /// One for each four bytes; empty until the race checker needs them.
    pub cells: Vec<Cell>,
    /// The last block that wrote here.
    writer: u32,
    /// What was written here holds only if the launch runs whole.
    provisional: bool,
}

pub struct Region {
    pub buffer: Buffer,
    pub base: u64,
    pub bytes: u64,
    pub has_gaps: bool,
    /// A block that is not run could write here.
    pub is_volatile: bool,
    index: FxHashMap<u64, usize>,
    pages: Vec<Page>,
    /// The page last looked up: its number and its position.
    recent: (u64, usize),
    /// Pages made from now on are unknown.
    forgotten: bool,
}

#[derive(Default)]
pub struct Memory {
    pub regions: Vec<Region>,
    /// The pages that the running block has written.
    written: Vec<(usize, usize)>,
}

impl Memory {
    pub fn address(region: usize) -> u64 {
        // The skew keeps an index that is wrong by a large power of two out of the other buffers.
        ((2 * region as u64 + 3) << (REGION_BITS - 1)) + (region as u64 % 32) * 3 * NEAR
    }

    pub fn add(&mut self, buffer: Buffer, misalignment: u64) {
        self.regions.push(Region {
            base: Self::address(self.regions.len()) + misalignment,
            bytes: buffer.tensor.bytes(),
            has_gaps: buffer.tensor.layout.has_gaps(),
            is_volatile: buffer.is_writable(),
            buffer,
            index: FxHashMap::default(),
            pages: Vec::new(),
            recent: (u64::MAX, 0),
            forgotten: false,
        });
    }

    /// The region that an address is in or near, and its distance from the first element.
    #[inline]
    pub fn locate(&self, address: u64) -> Option<(usize, i64)> {
        let index = ((address >> REGION_BITS) as usize).wrapping_sub(1);
        let offset = address.wrapping_sub(self.regions.get(index)?.base) as i64;
        (offset.unsigned_abs() < NEAR + self.regions[index].bytes).then_some((index, offset))
    }

    /// Host bytes in use, roughly.
    pub fn footprint(&self) -> usize {
        let page = |region: &Region| {
            size_of::<Page>() + if region.buffer.is_writable() { PAGE / 4 * size_of::<Cell>() } else { 0 }
        };
        self.regions.iter().map(|region| region.pages.len() * page(region)).sum()
    }

    pub fn note_write(&mut self, region: usize, position: usize, block: u32) {
        let page = &mut self.regions[region].pages[position];
        if std::mem::replace(&mut page.writer, block) != block {
            self.written.push((region, position));
        }
    }

    /// What a block wrote is provisional if it did not finish, or if it relied on an atomic.
    pub fn end_block(&mut self, provisional: bool) {
        for (region, position) in self.written.drain(..) {
            self.regions[region].pages[position].provisional |= provisional;
        }
    }

    /// Blocks that were left out may have written anything in the regions that `reachable` picks,
    /// except what others wrote for certain.
    pub fn end_launch(&mut self, complete: bool, reachable: impl Fn(usize) -> bool) {
        for (index, region) in self.regions.iter_mut().enumerate().filter(|(_, region)| region.is_volatile) {
            let forget = !complete && reachable(index);
            region.forgotten |= forget;
            for page in &mut region.pages {
                let certain = if std::mem::take(&mut page.provisional) && !complete { 0 } else { state::FRESH };
                let lost = |byte: u8| (forget || byte & state::FRESH != 0) && byte & certain == 0;
                page.state = page.state.map(|byte| if lost(byte) { state::UNKNOWN } else { byte & !state::FRESH });
            }
        }
    }
}

impl Region {
    /// The position of the page that holds `address`. Pages are aligned, so no access spans two.
    #[inline]
    pub fn position(&mut self, address: u64) -> usize {
        let number = address / PAGE as u64;
        if self.recent.0 != number {
            let position = self.index.get(&number).copied().unwrap_or_else(|| self.make_page(number));
            self.recent = (number, position);
        }
        self.recent.1
    }

    #[inline]
    pub fn page(&mut self, position: usize) -> &mut Page {
        &mut self.pages[position]
    }

    fn make_page(&mut self, number: u64) -> usize {
        let size = self.buffer.tensor.dtype.size() as usize;
        let mut page = Page { data: [0; PAGE], state: [0; PAGE], cells: Vec::new(), writer: 0, provisional: false };
        let start = (number * PAGE as u64).wrapping_sub(self.base) as i64;
        let within = (-start).max(0) as usize..(self.bytes as i64 - start).min(PAGE as i64) as usize;
        for at in within.step_by(size) {
            let (bits, state) = self.initial((start + at as i64) as u64 / size as u64);
            page.data[at..at + size].copy_from_slice(&bits.to_le_bytes()[..size]);
            page.state[at..at + size].fill(state);
        }
        self.index.insert(number, self.pages.len());
        self.pages.push(page);
        self.pages.len() - 1
    }

    #[inline]
    fn initial(&self, offset: u64) -> (u64, u8) {
        let tensor = &self.buffer.tensor;
        if self.forgotten {
            (0, state::UNKNOWN)
        } else if tensor.fill.is_some() && (!self.has_gaps || tensor.layout.contains(offset)) {
            (tensor.bits(offset), state::DEFINED)
        } else {
            (tensor.dtype.truncate(self.buffer.poison), state::UNWRITTEN)
        }
    }

    /// An element's bits and state, without making its page.
    pub fn element(&self, offset: u64) -> (u64, u8) {
        let dtype = self.buffer.tensor.dtype;
        let address = self.base + offset * dtype.size();
        let Some(&position) = self.index.get(&(address / PAGE as u64)) else { return self.initial(offset) };
        let (page, at) = (&self.pages[position], address as usize % PAGE);
        (dtype.load(&page.data[at..], 0), worst(&page.state[at..at + dtype.size() as usize]))
    }

    /// The storage offsets of the elements in pages that were touched, in order.
    pub fn touched(&self) -> impl Iterator<Item = Range<u64>> {
        let mut numbers: Vec<u64> = self.index.keys().copied().collect();
        numbers.sort_unstable();
        let offset = |address: u64| address.saturating_sub(self.base).min(self.bytes) / self.buffer.tensor.dtype.size();
        numbers.into_iter().map(move |number| offset(number * PAGE as u64)..offset((number + 1) * PAGE as u64))
    }

    pub fn is_forgotten(&self) -> bool {
        self.forgotten
    }
}

/// The state of a value made of these bytes. Unknown wins, since it rules out every finding.
#[inline]
pub fn worst(states: &[u8]) -> u8 {
    let states = states.iter().map(|byte| byte & !state::FRESH);
    states.fold(state::DEFINED, |worst, byte| {
        if worst == state::UNKNOWN || byte == state::UNKNOWN { state::UNKNOWN } else { worst.max(byte) }
    })
}
