//! Fills: frozen functions from a 64-bit storage offset to an element's bits.
//!
//! Saved cases depend on every bit of this. `cuda/fill.cuh` is the same function for the device,
//! and golden vectors pin both. A change means a new variant, never an edit.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::DType;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Fill {
    /// Random integers from `low` to `high`, both included.
    Uniform {
        #[serde(with = "text_u64")]
        seed: u64,
        low: i64,
        high: i64,
    },
    /// `(center + u) * 2^exponent`, with `u` random in [-1, 1).
    Real {
        #[serde(with = "text_u64")]
        seed: u64,
        center: i16,
        exponent: i8,
    },
    /// Integers that rise from `low` by one every `run` elements, and stay at `high`.
    Ramp { low: i64, high: i64, run: u64 },
    /// Distinct rows. Row `r` is cell `r * step` of a box with `extent` cells along each column,
    /// whose cells start at `origin` and lie `pitch` apart.
    Rows { origin: Vec<i64>, extent: Vec<u64>, pitch: Vec<u64>, step: u64 },
    /// Literal integers, repeated as often as needed.
    Integers { values: Arc<[i64]> },
    /// Literal float bits, repeated as often as needed.
    Floats {
        #[serde(with = "hex_words")]
        bits: Arc<[u64]>,
    },
}

/// SplitMix64's output for position `offset`. All 64 bits of it count: a period of 2^32 would
/// hide a wrapped index.
#[inline]
pub fn mix(seed: u64, offset: u64) -> u64 {
    let mut z = seed.wrapping_add(offset.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

impl Fill {
    /// The most cells in a [`Fill::Rows`] box, so that `row * step` fits in 64 bits.
    pub const MAX_CELLS: u64 = 1 << 32;

    pub fn constant(value: i64) -> Self {
        Self::Integers { values: [value].into() }
    }

    pub fn literal(dtype: DType, bits: Vec<u64>) -> Self {
        if dtype.is_float() {
            Self::Floats { bits: bits.into() }
        } else {
            Self::Integers { values: bits.into_iter().map(|b| dtype.decode_int(b)).collect() }
        }
    }

    /// How many values a literal lists.
    pub fn literal_len(&self) -> Option<usize> {
        match self {
            Self::Integers { values } => Some(values.len()),
            Self::Floats { bits } => Some(bits.len()),
            _ => None,
        }
    }

    #[inline]
    pub fn bits(&self, dtype: DType, offset: u64) -> u64 {
        match *self {
            Self::Uniform { seed, low, high } => {
                let count = u128::from(high.abs_diff(low)) + 1;
                let drawn = (u128::from(mix(seed, offset)) * count) >> 64;
                dtype.encode_int(low.wrapping_add(drawn as i64))
            }
            Self::Real { seed, center, exponent } => {
                let random = mix(seed, offset) as i64;
                let scale = f32::from_bits(((127 + i32::from(exponent)) as u32) << 23);
                dtype.encode(if dtype == DType::F64 {
                    let unit = (random >> 11) as f64 / (1u64 << 52) as f64;
                    (f64::from(center) + unit) * f64::from(scale)
                } else {
                    let unit = (random >> 40) as f32 / (1u32 << 23) as f32;
                    ((f32::from(center) + unit) * scale).into()
                })
            }
            Self::Ramp { low, high, run } => {
                dtype.encode_int(low.wrapping_add_unsigned((offset / run).min(high.abs_diff(low))))
            }
            Self::Rows { ref origin, ref extent, ref pitch, step } => {
                let columns = extent.len() as u64;
                let column = (offset % columns) as usize;
                let cells: u64 = extent.iter().product();
                let cell = (offset / columns % cells) * step % cells;
                let digit = cell / extent[column + 1..].iter().product::<u64>() % extent[column];
                dtype.encode_int(origin[column].wrapping_add_unsigned(digit * pitch[column]))
            }
            Self::Integers { ref values } => dtype.encode_int(cyclic(values, offset)),
            Self::Floats { ref bits } => cyclic(bits, offset),
        }
    }

    /// The least and greatest integer that the fill can put in a column.
    pub fn extremes(&self, column: usize) -> Option<(i64, i64)> {
        match self {
            Self::Uniform { low, high, .. } | Self::Ramp { low, high, .. } => Some((*low, *high)),
            Self::Rows { origin, extent, pitch, .. } => {
                let reach = (extent.get(column)? - 1).checked_mul(pitch[column])?;
                Some((origin[column], origin[column].checked_add_unsigned(reach)?))
            }
            Self::Integers { values } if values.len() == 1 => Some((values[0], values[0])),
            Self::Real { .. } | Self::Integers { .. } | Self::Floats { .. } => None,
        }
    }

    pub(super) fn validate(&self, dtype: DType) -> Result<(), String> {
        let sound = match self {
            Self::Uniform { low, high, .. } => low <= high,
            Self::Real { exponent, .. } => dtype.is_float() && exponent.unsigned_abs() <= 100,
            Self::Ramp { low, high, run } => low <= high && *run > 0,
            Self::Rows { origin, extent, pitch, step } => {
                let cells = extent.iter().try_fold(1u64, |cells, &n| cells.checked_mul(n));
                (1..=super::MAX_RANK).contains(&extent.len())
                    && origin.len() == extent.len()
                    && pitch.len() == extent.len()
                    && !pitch.contains(&0)
                    && *step < Self::MAX_CELLS
                    && cells.is_some_and(|n| (1..=Self::MAX_CELLS).contains(&n) && gcd(n, *step) == 1)
                    && (0..extent.len()).all(|column| self.extremes(column).is_some())
            }
            Self::Integers { values } => !values.is_empty(),
            Self::Floats { bits } => {
                dtype.is_float() && !bits.is_empty() && bits.iter().all(|&b| dtype.truncate(b) == b)
            }
        };
        if sound { Ok(()) } else { Err(format!("its fill is empty, or impossible for {dtype}")) }
    }

    /// The first step from `near` on that visits each of `cells` cells once.
    pub fn coprime_step(cells: u64, near: u64) -> u64 {
        (near % cells..).find(|&step| gcd(cells, step) == 1).unwrap_or(1)
    }
}

#[inline]
fn cyclic<T: Copy>(values: &[T], offset: u64) -> T {
    let len = values.len() as u64;
    values[if offset < len { offset } else { offset % len } as usize]
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// A 64-bit number as a string, because many JSON readers round past 2^53.
mod text_u64 {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(value: &u64, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(value)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<u64, D::Error> {
        String::deserialize(from)?.parse().map_err(D::Error::custom)
    }
}

/// Float bits as one string of hex words, because JSON has no NaN.
mod hex_words {
    use std::sync::Arc;

    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(bits: &[u64], to: S) -> Result<S::Ok, S::Error> {
        // A user's dump has millions of words, which `format!` is too slow for.
        let mut text = String::with_capacity(9 * bits.len());
        for word in bits {
            let digits = (0..=word.max(&1).ilog2() / 4).rev().map(|place| (word >> (4 * place) & 15) as usize);
            text.extend(digits.map(|digit| char::from(b"0123456789abcdef"[digit])));
            text.push(' ');
        }
        to.serialize_str(text.trim_end())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Arc<[u64]>, D::Error> {
        let word = |word| u64::from_str_radix(word, 16).map_err(D::Error::custom);
        String::deserialize(from)?.split_ascii_whitespace().map(word).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// These values were computed apart from this code, from the definitions in `docs/cases.md`.
    #[test]
    fn golden_vectors() {
        let offsets = [0, 1, 1 << 31, (1 << 32) + 1];
        let bits = |fill: &Fill, dtype| offsets.map(|offset| fill.bits(dtype, offset));
        let uniform = Fill::Uniform { seed: u64::MAX, low: -100, high: 100 };
        assert_eq!(bits(&uniform, DType::I32), [0x4f, 0x53, 0xffffffd0, 0x4]);
        assert_eq!(bits(&uniform, DType::F16), [0x54f0, 0x5530, 0xd200, 0x4400]);
        let real = Fill::Real { seed: 7, center: 3, exponent: -2 };
        assert_eq!(bits(&real, DType::F32), [0x3f71e5f0, 0x3f42261e, 0x3f6c7378, 0x3f760370]);
        assert_eq!(bits(&real, DType::Bf16), [0x3f72, 0x3f42, 0x3f6c, 0x3f76]);
        assert_eq!(
            bits(&real, DType::F64),
            [0x3fee3cbe1e459320, 0x3fe844c3cd7f43c6, 0x3fed8e6ef572f2f2, 0x3feec06e1d0f3a46]
        );
        assert_eq!(bits(&Fill::Ramp { low: 5, high: 4000, run: 1 << 20 }, DType::I64), [0x5, 0x5, 0x805, 0xfa0]);
        let rows = Fill::Rows { origin: vec![10, 20], extent: vec![3, 5], pitch: vec![2, 7], step: 4 };
        assert_eq!(bits(&rows, DType::I32), [0xa, 0x14, 0xa, 0x22]);
        assert_eq!(bits(&Fill::Integers { values: [4, 5, 6].into() }, DType::U8), [0x4, 0x5, 0x6, 0x6]);

        // 2^31 is 2 more than a multiple of 6, and 2^32 + 1 is 5 more.
        let stored = r#"{"dtype": "u8", "layout": {"shape": [9, 2], "strides": [2, 1], "offset": 0},
            "fill": {"kind": "ramp", "low": 10, "high": 99, "run": 1}, "tile": {"axis": 0, "slices": 3}}"#;
        let tiled: crate::model::tensor::Tensor = serde_json::from_str(stored).unwrap();
        assert_eq!(offsets.map(|offset| tiled.bits(offset)), [10, 11, 12, 15]);
    }
}
