//! The buffers in use: poisoned when they are handed out, and checked before they are used again.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use crate::allocator::{Allocator, MEDIUM_HEAD, Mapping, Sink, SinkReach, Slot, Surround};
use crate::driver::{Attribute, Context, Cuda, Kernel, Status, argument, attribute};
use crate::dry::DryRuns;

const KERNELS: &str = include_str!("kernels.ptx");

/// What PyTorch's own allocator guarantees, and its kernels rely on.
pub const ALIGN: u64 = 512;
/// Each of a case's buffers takes a scan at every check, and a slot with wide guards.
const MAX_GUARDED: usize = 256;
/// A program's buffer takes 2 MiB or more, and has guards while those of the others come to under half of the GPU.
const PROGRAM_BYTES_PER_GUARDED: u64 = 4 << 20;
/// A NaN in each type of float.
const PROGRAM_POISON: u16 = 0x7ffe;
/// Freed buffers wait for one synchronisation together.
const MAX_FREED: usize = 24;
/// The most buffers that one check reports.
const MAX_DAMAGE: usize = 8;
const MAX_RECORDED: usize = 256;
/// `RANGES` in `kernels.cu`.
const RANGES: usize = 32;

/// How the next case's buffers are placed. `Settings` in `torch_memory.py` has the same fields.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Settings {
    limit: u64,
    has_sinks: bool,
    only_slack: bool,
    flush_end: bool,
    is_dry: bool,
    input_poison: u16,
    output_poison: u16,
    input_sink_poison: u16,
    output_sink_poison: u16,
}

/// `Input` in `kernels.cu`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Input {
    address: u64,
    span: u64,
    words: u64,
    size: u64,
    fill: [u64; 9],
}

/// A byte that changed: its address, and the buffer that it belongs to, which a sink does not have.
#[repr(C)]
pub struct Damage {
    address: u64,
    buffer: u64,
    bytes: u64,
}

struct Block {
    slot: Slot,
    address: u64,
    bytes: u64,
    pattern: u16,
}

impl Block {
    /// Start, end and pattern.
    fn slack(&self) -> [[u64; 3]; 2] {
        let (Mapping { address: start, bytes: len, .. }, pattern) = (self.slot.mapping(), self.pattern.into());
        [[start, self.address, pattern], [self.address + self.bytes, start + len, pattern]]
    }
}

pub struct Heap {
    pub context: Context,
    pub ordinal: i32,
    allocator: Allocator,
    fill: Kernel,
    scan: Kernel,
    /// Device memory for the lowest address that changed.
    lowest: u64,
    settings: Settings,
    /// For inputs and for all else. Empty unless this case has them.
    sinks: Vec<Sink>,
    live: BTreeMap<u64, Block>,
    live_bytes: u64,
    max_guarded: usize,
    /// In a program, the buffers that were made or used since the last check.
    pub touched: Option<Vec<u64>>,
    freed: Vec<Block>,
    inputs: Vec<Input>,
    /// What the checks have found, and nobody has asked for yet.
    pub damage: VecDeque<Damage>,
    /// The inputs are still being made.
    pub preparing: bool,
    pub out_of_memory: bool,
    /// A buffer of this case got no guards.
    pub lapsed: bool,
    /// The sizes of what the target allocated.
    pub sizes: Vec<u64>,
    dry: Option<DryRuns>,
}

// SAFETY: CUDA's handles are valid on any thread that has entered their context.
unsafe impl Send for Heap {}

impl Heap {
    pub fn new(ordinal: i32, guard_width: u64) -> Cuda<Self> {
        let context = Context::new(ordinal)?;
        let (module, lowest) = (context.load(KERNELS.as_bytes()).map_err(|(status, _)| status)?, context.allocate(8)?);
        context.set(lowest, 8, u16::MAX, 0)?;
        Ok(Self {
            context,
            ordinal,
            allocator: Allocator::new(context, SinkReach::BufferLength, guard_width)?,
            fill: module.kernel("fill")?,
            scan: module.kernel("scan")?,
            lowest,
            settings: Settings { limit: u64::MAX, ..Settings::default() },
            sinks: Vec::new(),
            live: BTreeMap::new(),
            live_bytes: 0,
            max_guarded: MAX_GUARDED,
            touched: None,
            freed: Vec::new(),
            inputs: Vec::new(),
            damage: VecDeque::new(),
            lapsed: false,
            preparing: false,
            out_of_memory: false,
            sizes: Vec::new(),
            dry: None,
        })
    }

    /// For a whole program. Its buffers are many, so they get the narrowest guards, and all end at one.
    pub fn for_program(ordinal: i32) -> Cuda<Self> {
        let can_map = attribute(ordinal, Attribute::CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED)? != 0;
        let heap = Self::new(ordinal, if can_map { MEDIUM_HEAD } else { 0 })?;
        Ok(Self {
            settings: Settings { flush_end: true, output_poison: PROGRAM_POISON, ..heap.settings },
            max_guarded: (heap.allocator.capacity / PROGRAM_BYTES_PER_GUARDED) as usize,
            touched: Some(Vec::new()),
            ..heap
        })
    }

    /// The last case's buffers were checked when it ended.
    fn end(&mut self) -> Cuda {
        self.context.synchronize()?;
        self.freed.drain(..).for_each(|block| self.allocator.give_back(block.slot));
        Ok(())
    }

    pub fn release(&mut self) -> Cuda {
        self.end().and_then(|()| self.allocator.release(Duration::ZERO))
    }

    pub fn begin(&mut self, settings: Settings) -> Cuda {
        self.end()?;
        self.inputs.clear();
        self.sizes.clear();
        self.damage.clear();
        (self.settings, self.preparing, self.out_of_memory, self.lapsed) = (settings, true, false, false);
        if settings.is_dry {
            return self.dry_runs()?.begin();
        }
        let sides = [false, true].into_iter().filter(|_| settings.has_sinks);
        self.sinks = sides.map(|writable| self.allocator.sink(writable)).collect::<Cuda<_>>()?;
        self.sink_ranges().try_for_each(|[start, end, pattern]| self.context.set(start, end - start, pattern as u16, 0))
    }

    pub fn dry_runs(&mut self) -> Cuda<&mut DryRuns> {
        let dry = self.dry.take().map_or_else(|| DryRuns::new(self.context, &self.allocator), Ok)?;
        Ok(self.dry.insert(dry))
    }

    /// The dry run that is under way.
    pub fn dry_run(&mut self) -> Option<&mut DryRuns> {
        self.dry.as_mut().filter(|dry| dry.is_capturing)
    }

    /// A further case, which the same check covers.
    pub fn add(&mut self, settings: Settings) {
        (self.settings, self.preparing) = (settings, true);
    }

    fn sink_ranges(&self) -> impl Iterator<Item = [u64; 3]> {
        let patterns = [self.settings.input_sink_poison, self.settings.output_sink_poison].map(u64::from);
        let sinks = self.sinks.iter().zip(patterns);
        sinks.map(|(sink, pattern)| [sink.address, sink.address + self.allocator.tile, pattern])
    }

    pub fn allocate(&mut self, bytes: u64, stream: usize) -> Cuda<u64> {
        let limit = self.settings.limit;
        if let Some(dry) = self.dry_run() {
            return dry.allocate(bytes, limit);
        } else if !self.preparing && self.sizes.len() < MAX_RECORDED {
            self.sizes.push(bytes);
        }
        if bytes.saturating_add(self.live_bytes) > limit {
            return Err(Status::CUDA_ERROR_OUT_OF_MEMORY);
        } else if self.live.len() >= self.max_guarded {
            self.lapsed = true;
            return self.context.allocate(bytes);
        }
        let needs_tiles = bytes > MEDIUM_HEAD && self.freed.iter().any(|block| block.slot.is_large());
        if needs_tiles || self.freed.len() >= MAX_FREED {
            self.recycle(Vec::new())?;
        }
        let surround = match self.sinks.get(usize::from(!self.preparing)) {
            Some(sink) => Surround::Sink(sink.memory),
            None if self.settings.only_slack => Surround::Unknown,
            None => Surround::Unmapped,
        };
        let slot = self.allocator.take(bytes, surround)?;
        let pattern = if self.preparing { self.settings.input_poison } else { self.settings.output_poison };
        let Mapping { address: start, bytes: len, margin } = slot.mapping();
        let address = start + if self.settings.flush_end { (len - margin - bytes) / ALIGN * ALIGN } else { margin };
        let poisoned = self.context.set(start, len, pattern, stream);
        self.live.insert(address, Block { slot, address, bytes, pattern });
        self.live_bytes += bytes;
        self.touched.iter_mut().for_each(|touched| touched.push(address));
        poisoned.map(|()| address)
    }

    /// Checks the freed buffers together with these ranges, and then lets them be used again.
    fn recycle(&mut self, mut ranges: Vec<[u64; 3]>) -> Cuda {
        ranges.extend(self.freed.iter().flat_map(Block::slack));
        self.inspect(ranges, false)?;
        self.freed.drain(..).for_each(|block| self.allocator.give_back(block.slot));
        Ok(())
    }

    /// Looks for damage around the buffers that a program's latest op has made, used or freed.
    pub fn check_touched(&mut self) -> Cuda {
        let touched = BTreeSet::from_iter(self.touched.iter_mut().flat_map(std::mem::take));
        self.recycle(touched.iter().filter_map(|address| self.live.get(address)).flat_map(Block::slack).collect())
    }

    pub fn free(&mut self, address: u64) {
        match self.live.remove(&address) {
            Some(block) => {
                self.live_bytes -= block.bytes;
                self.freed.push(block);
            }
            None if self.dry.as_mut().is_some_and(|dry| dry.free(address)) => {}
            None => drop(self.context.free(address)),
        }
    }

    pub fn fill(&mut self, input: Input, is_checked: bool) -> Cuda {
        self.inputs.extend(is_checked.then_some(input));
        self.launch_fill(&input, 0)
    }

    fn launch_fill(&self, input: &Input, lowest: u64) -> Cuda {
        let fields = [argument(&[input.address, input.span, input.words, input.size]), argument(&input.fill)].concat();
        let blocks = input.span.div_ceil(1024).clamp(1, 16384) as u32;
        self.fill.launch([blocks, 1, 1], [256, 1, 1], 0, &[fields, argument(&[lowest])])
    }

    /// Looks for damage, after all of the case's kernels have ended. The check with the inputs is a case's last.
    pub fn check(&mut self, with_inputs: bool) -> Cuda {
        if let Some(dry) = self.dry_run() {
            return if with_inputs { dry.end() } else { Ok(()) };
        }
        let slack = self.live.values().chain(&self.freed).flat_map(Block::slack);
        self.inspect(slack.chain(self.sink_ranges()).collect(), with_inputs)
    }

    /// A scan gives only the lowest address that changed, so it is repeated without the range that held that.
    fn inspect(&mut self, mut ranges: Vec<[u64; 3]>, with_inputs: bool) -> Cuda {
        // The target may use other streams.
        self.context.synchronize()?;
        ranges.retain(|[start, end, _]| start < end);
        let mut inputs = if with_inputs { self.inputs.clone() } else { Vec::new() };
        for _ in 0..MAX_DAMAGE {
            let Some(address) = self.lowest_change(&ranges, &inputs)? else { return Ok(()) };
            let holds = |block: &&Block| {
                let Mapping { address: start, bytes: len, .. } = block.slot.mapping();
                (start..start + len).contains(&address)
            };
            let block = self.live.values().chain(&self.freed).find(holds);
            let (buffer, bytes) = block.map_or((0, 0), |block| (block.address, block.bytes));
            self.damage.push_back(Damage { address, buffer, bytes });
            inputs.retain(|input| !(input.address..input.address + input.span * input.size).contains(&address));
            let mut dirty = ranges.extract_if(.., |[start, end, _]| (*start..*end).contains(&address));
            dirty.try_for_each(|range| self.repair(range))?;
        }
        ranges.into_iter().try_for_each(|range| self.repair(range))
    }

    /// Poisons a range again, or the next pass or case would be blamed for it.
    fn repair(&self, [start, end, pattern]: [u64; 3]) -> Cuda {
        self.context.set(start.next_multiple_of(2), end - start, pattern as u16, 0)
    }

    fn lowest_change(&self, ranges: &[[u64; 3]], inputs: &[Input]) -> Cuda<Option<u64>> {
        for batch in ranges.chunks(RANGES) {
            let mut all = [[0; 3]; RANGES];
            all[..batch.len()].copy_from_slice(batch);
            let longest = batch.iter().map(|[start, end, _]| end - start).max().unwrap_or(0);
            let grid = [longest.div_ceil(1 << 15).min(4096) as u32, batch.len() as u32, 1];
            self.scan.launch(grid, [256, 1, 1], 0, &[argument(all.as_flattened()), argument(&[self.lowest])])?;
        }
        inputs.iter().try_for_each(|input| self.launch_fill(input, self.lowest))?;
        let address = Some(self.context.read(self.lowest)?).filter(|&address| address != u64::MAX);
        address.map(|address| self.context.set(self.lowest, 8, u16::MAX, 0).map(|()| address)).transpose()
    }
}
