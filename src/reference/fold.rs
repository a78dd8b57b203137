//! The extremes of an output over the repeats of a tile.

use super::{Readback, sampling};
use crate::model::error::Result;
use crate::model::tensor::{DType, Tensor};

const MAX_ON_HOST: u64 = 1 << 24;

/// For each position of a tile in row-major order, the least value that any repeat has there, and the greatest.
/// NaN is greater than all else. Integers may be in any order, so that these say only whether they vary.
pub type Extremes = [Vec<u8>; 2];

/// The first `length` positions along an axis of an output, in tiles of `slices`. The last may be cut short.
#[derive(Clone, Copy)]
pub struct Fold<'a> {
    pub tensor: &'a Tensor,
    pub axis: usize,
    pub slices: u64,
    pub length: u64,
}

impl Fold<'_> {
    pub fn tile_shape(&self) -> Vec<u64> {
        let mut shape = self.tensor.layout.shape.clone();
        shape[self.axis] = self.slices;
        shape
    }

    /// A magnitude above this is a NaN's.
    pub fn infinity(&self) -> u64 {
        if self.tensor.dtype.is_float() { self.tensor.dtype.encode(f64::INFINITY) } else { u64::MAX }
    }

    /// Downloads the whole output. `None` if it is too large for that, or if some of it is unknown.
    pub fn on_host(&self, device: &mut (impl Readback + ?Sized), output: usize) -> Result<Option<Extremes>> {
        let (Tensor { dtype, layout, .. }, infinity) = (self.tensor, self.infinity());
        if layout.numel() > MAX_ON_HOST {
            return Ok(None);
        }
        let (whole, inner) = (layout.shape[self.axis], layout.shape[self.axis + 1..].iter().product::<u64>());
        let mut all: Vec<Option<[u64; 2]>> = vec![None; self.tile_shape().iter().product::<u64>() as usize];
        let (order, mut is_known) = (|bits: &u64| rank(*dtype, *bits, infinity), true);
        device.stream(output, &sampling::split(0..layout.numel(), 1), &mut |chunk| {
            for (i, flat) in chunk.range.enumerate().filter(|(_, flat)| flat / inner % whole < self.length) {
                let (outer, along, bits) = (flat / inner / whole, flat / inner % whole, dtype.load(chunk.bytes, i));
                let at = (outer * self.slices + along % self.slices) * inner + flat % inner;
                let [least, greatest] = all[at as usize].get_or_insert([bits; 2]);
                *least = std::cmp::min_by_key(*least, bits, order);
                *greatest = std::cmp::max_by_key(bits, *greatest, order);
            }
            is_known = !chunk.unknown.contains(&true);
            is_known
        })?;
        let bytes = |bits: u64| bits.to_le_bytes().into_iter().take(dtype.size() as usize);
        Ok(is_known.then(|| [0, 1].map(|side| all.iter().flatten().flat_map(|pair| bytes(pair[side])).collect())))
    }
}

/// `rank` in `sweep.cu`.
fn rank(dtype: DType, bits: u64, infinity: u64) -> u64 {
    let sign = 1 << (8 * dtype.size() - 1);
    let magnitude = bits & !sign;
    if bits & sign == 0 || magnitude > infinity { sign + magnitude } else { sign - 1 - magnitude }
}
