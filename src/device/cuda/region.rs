//! The words that tell `sweep.cu` what each mapping should hold, and what it reports back.

use std::borrow::Cow;
use std::ops::Range;

use super::allocator::Mapping;
use crate::device::Run;
use crate::model::case::Side;
use crate::model::tensor::{DType, FillFields, MAX_RANK};
use crate::model::verdict::{Failure, Kind};
use crate::target::{Buffer, Plan};

/// The sizes of `Region`, `Axes` and `Damage` in `sweep.cu`.
const REGION_WORDS: usize = 16 + AXES_WORDS;
const AXES_WORDS: usize = 1 + 2 * MAX_RANK;
pub const DAMAGE_BYTES: usize = 16;

/// A buffer in its mapping.
pub struct Region<'a> {
    pub buffer: Cow<'a, Buffer>,
    pub address: u64,
    pub bytes: u64,
    /// The address of the first element.
    pub start: u64,
}

impl<'a> Region<'a> {
    /// The least mapping that holds the buffer at either end.
    pub fn room(plan: &Plan, buffer: &Buffer) -> u64 {
        buffer.tensor.bytes() + 2 * plan.misalignment(buffer).1
    }

    pub fn new(plan: &Plan, buffer: Cow<'a, Buffer>, mapping: Mapping) -> Self {
        let Mapping { address, bytes, margin } = mapping;
        let (past, align) = plan.misalignment(&buffer);
        let aligned = match plan.placement.flush {
            Side::Start => margin,
            Side::End => (bytes - margin - buffer.tensor.bytes() - past) / align * align,
        };
        Self { buffer, address, bytes, start: address + aligned + past }
    }

    /// `written_chunks` in `sweep.cu`, as addresses.
    pub fn chunks(&self) -> Range<u64> {
        let start = self.start / 16 * 16;
        start..if self.buffer.is_writable() {
            (self.start + self.buffer.tensor.bytes()).next_multiple_of(16)
        } else {
            start
        }
    }

    /// `damage` is this region's. Its positions count elements from the start of the mapping.
    fn failures(&self, damage: &[u8]) -> impl Iterator<Item = Failure> {
        let (buffer, size) = (&self.buffer, self.buffer.tensor.dtype.size());
        let [outside, inside] = [0, 1].map(|word| Some(DType::U64.load(damage, word)).filter(|&at| at != u64::MAX));
        let offset = |position: u64| (self.address + position * size).wrapping_sub(self.start);
        let stray = outside.map(|position| {
            let whose = if buffer.is_writable() { "an output or a scratch buffer" } else { "an input" };
            match buffer.name.is_empty() {
                true => Failure::new(Kind::OutOfBounds, format!("out-of-bounds write into the guard around {whose}")),
                false => buffer.stray_write(offset(position) as i64),
            }
        });
        stray.into_iter().chain(inside.map(|position| buffer.modified(offset(position) / size)))
    }
}

/// `report` starts with the damage to the first of `regions`.
pub fn outcome(regions: &[Region], report: &[u8]) -> Run {
    let mut all: Vec<Failure> = Vec::new();
    for failure in regions.iter().zip(report.chunks(DAMAGE_BYTES)).flat_map(|(region, damage)| region.failures(damage))
    {
        // A sink comes last, and has no name that would tell its damage from what is known.
        all.extend((!all.iter().any(|known| known.resembles(&failure))).then_some(failure));
    }
    Failure::join(all).map_or(Run::Complete, |failure| Run::Flagged(failure, None))
}

/// `Axes` in `sweep.cu`, from pairs of an extent and a stride.
pub fn axes(pairs: impl Iterator<Item = (u64, u64)>) -> [u64; AXES_WORDS] {
    let mut words = [0; AXES_WORDS];
    for (axis, (extent, stride)) in pairs.enumerate() {
        (words[0], words[1 + axis], words[1 + MAX_RANK + axis]) = (axis as u64 + 1, extent, stride);
    }
    words
}

/// The regions, then a `Damage` for each, then their tables.
pub fn encode(regions: &[Region]) -> Vec<u64> {
    let mut words = vec![u64::MAX; damage_offset(regions) + 2 * regions.len()];
    for (index, region) in regions.iter().enumerate() {
        let tensor = &region.buffer.tensor;
        let (dtype, layout, size) = (tensor.dtype, &tensor.layout, tensor.dtype.size());
        let FillFields { kind, a, b, c, table, patches, patch_count, period } = tensor.fill_fields(&mut words);
        let nesting = if layout.has_gaps() { layout.nesting() } else { Vec::new() };
        let fields = [
            &[region.address, region.bytes, (region.start - region.address) / size, layout.span()][..],
            &[size, dtype as u64, region.buffer.poison, u64::from(!region.buffer.is_writable())],
            &[kind, a, b, c, table, patches, patch_count, period],
            &axes(nesting.into_iter().map(|axis| (layout.shape[axis], layout.strides[axis]))),
        ];
        words[index * REGION_WORDS..].iter_mut().zip(fields.into_iter().flatten()).for_each(|(to, word)| *to = *word);
    }
    words
}

/// In words.
pub fn damage_offset(regions: &[Region]) -> usize {
    regions.len() * REGION_WORDS
}
