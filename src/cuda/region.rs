//! The words that tell `sweep.cu` what each mapping should hold.

use crate::target::Buffer;
use crate::tensor::{Fill, MAX_RANK};

/// The size of `Region` in `sweep.cu`.
const REGION_WORDS: usize = 15 + AXES_WORDS;
const AXES_WORDS: usize = 1 + 2 * MAX_RANK;

/// A buffer in its mapping.
#[derive(Clone)]
pub struct Region {
    pub buffer: Buffer,
    pub address: u64,
    pub bytes: u64,
    /// The address of the first element.
    pub start: u64,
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
        let table = words.len() as u64;
        let fill = match &tensor.fill {
            None => [0; 4],
            Some(Fill::Uniform { seed, low, high }) => [1, *seed, *low as u64, high.abs_diff(*low).wrapping_add(1)],
            Some(Fill::Real { seed, center, exponent }) => [2, *seed, *center as u64, *exponent as u64],
            Some(Fill::Ramp { low, high, run }) => [3, *run, *low as u64, high.abs_diff(*low)],
            Some(Fill::Rows { origin, extent, pitch, step }) => {
                words.extend(
                    (0..extent.len())
                        .flat_map(|c| [origin[c] as u64, extent[c], pitch[c], extent[c + 1..].iter().product()]),
                );
                [4, extent.len() as u64, extent.iter().product(), *step]
            }
            Some(literal) => {
                let len = literal.literal_len().unwrap_or(1) as u64;
                words.extend((0..len).map(|offset| literal.bits(dtype, offset)));
                [5, len, 0, 0]
            }
        };
        let patches = words.len() as u64;
        words.extend(tensor.patches.iter().flat_map(|patch| [patch.at, dtype.encode_int(patch.value)]));
        let nesting = layout.nesting().into_iter().filter(|_| layout.has_gaps());
        let fields = [
            &[region.address, region.bytes, (region.start - region.address) / size, layout.span()][..],
            &[size, dtype as u64, region.buffer.poison, u64::from(!region.buffer.is_writable())],
            &fill,
            &[table, patches, tensor.patches.len() as u64],
            &axes(nesting.map(|axis| (layout.shape[axis], layout.strides[axis]))),
        ];
        words[index * REGION_WORDS..][..REGION_WORDS].copy_from_slice(&fields.concat());
    }
    words
}

/// In words.
pub fn damage_offset(regions: &[Region]) -> usize {
    regions.len() * REGION_WORDS
}
