//! Many elements of a tensor at once. A huge case spends most of its time here, so the usual fills
//! get loops of their own, which decide nothing for each element.

use std::ops::Range;

use multiversion::multiversion;
use ndarray::Array1;

use super::{DType, Fill, Tensor, mix};

impl Tensor {
    /// `self[outer..., range]`: a stretch of the last axis.
    pub fn line(&self, outer: &[u64], range: Range<u64>) -> Array1<f64> {
        let stride = self.layout.strides.last().copied().unwrap_or(0);
        self.stored(self.layout.offset_of(outer), stride, range).into()
    }

    /// The values at the storage offsets `start + i * stride`.
    pub fn stored(&self, start: u64, stride: u64, range: Range<u64>) -> Vec<f64> {
        let dtype = self.dtype;
        let offsets = range.clone().map(move |i| start + i * stride);
        let holds = |value: i64| dtype.integers().contains(&value);
        match self.fill.as_ref().filter(|_| self.patches.is_empty() && self.tile.is_none()) {
            Some(&Fill::Real { seed, center, exponent }) if dtype == DType::F32 => {
                let mut values = vec![0.0; range.clone().count()];
                let scale = 2f64.powi(exponent.into()) as f32;
                reals(&mut values, seed, center.into(), scale, start + range.start * stride, stride);
                values
            }
            Some(&Fill::Uniform { seed, low, high }) if holds(low) && holds(high) => {
                let count = u128::from(high.abs_diff(low)) + 1;
                let drawn = |offset| ((u128::from(mix(seed, offset)) * count) >> 64) as i64;
                offsets.map(|offset| low.wrapping_add(drawn(offset)) as f64).collect()
            }
            _ => offsets.map(|offset| dtype.decode(self.bits(offset))).collect(),
        }
    }
}

#[multiversion(targets = "simd")]
fn reals(values: &mut [f64], seed: u64, center: f32, scale: f32, mut offset: u64, stride: u64) {
    for value in values {
        let unit = (mix(seed, offset) as i64 >> 40) as i32 as f32 / (1 << 23) as f32;
        *value = ((center + unit) * scale).into();
        offset = offset.wrapping_add(stride);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::seeded;
    use crate::model::tensor::Layout;

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn a_line_holds_the_fills_own_values(
            (seed, center, exponent) in (any::<u64>(), any::<i16>(), -100i8..=100),
            (low, high, shift) in (..=0i64, 0i64.., 0..64),
            (start, stride) in (0..1u64 << 40, 0..1u64 << 33),
        ) {
            let fills = [Fill::Real { seed, center, exponent }, Fill::Uniform { seed, low: low >> shift, high: high >> shift }];
            for (dtype, fill) in DType::ALL.into_iter().flat_map(|dtype| fills.clone().map(|fill| (dtype, fill))) {
                let tensor = Tensor::new(dtype, Layout::contiguous(&[1]).unwrap(), Some(fill));
                let due: Vec<u64> = (3..40).map(|i| dtype.decode(tensor.bits(start + i * stride)).to_bits()).collect();
                prop_assert_eq!(Vec::from_iter(tensor.stored(start, stride, 3..40).into_iter().map(f64::to_bits)), due);
            }
        }
    }
}
