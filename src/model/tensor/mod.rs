//! Tensors as functions: a dtype, a layout and a rule that yields each element on demand.

mod dtype;
mod fill;
mod layout;
mod lines;
mod poison;

use std::collections::BTreeSet;
use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};

pub use dtype::DType;
pub use fill::{Fill, mix};
pub use layout::{Layout, MAX_RANK, Style, unravel};
pub use poison::Poison;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tensor {
    pub dtype: DType,
    pub layout: Layout,
    /// Outputs have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fill: Option<Fill>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub patches: Vec<Patch>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tile: Option<Tile>,
}

/// Makes a fill start again after so many positions along an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tile {
    pub axis: usize,
    pub slices: u64,
}

/// One element that differs from the fill.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Patch {
    /// Storage offset.
    pub at: u64,
    pub value: i64,
}

/// A fill and its patches, as `fill.cuh` reads them on a GPU. That file says what `a`, `b` and `c` are.
#[derive(Serialize)]
pub struct FillFields {
    pub kind: u64,
    pub a: u64,
    pub b: u64,
    pub c: u64,
    /// Where the fill's table starts among the words that go with it, and where the patches do.
    pub table: u64,
    pub patches: u64,
    pub patch_count: u64,
    /// 0 for a fill that does not repeat.
    pub period: u64,
}

impl Tensor {
    pub const MAX_PATCHES: usize = 16;

    pub fn new(dtype: DType, layout: Layout, fill: Option<Fill>) -> Self {
        Self { dtype, layout, fill, patches: Vec::new(), tile: None }
    }

    /// Bytes from the first element to the end of the last.
    pub fn bytes(&self) -> u64 {
        self.layout.span() * self.dtype.size()
    }

    /// Whether its elements lie as in a new tensor, or each of its lines starts on a whole vector.
    pub fn is_aligned(&self) -> bool {
        /// The bytes of the widest access.
        const VECTOR: u64 = 16;
        let Self { layout, dtype, .. } = self;
        let is_whole = |elements: u64| (elements * dtype.size()).is_multiple_of(VECTOR);
        let mut strides = layout.nesting().into_iter().map(|axis| layout.strides[axis]);
        is_whole(layout.offset) && (layout.is_row_major() || strides.all(|stride| stride == 1 || is_whole(stride)))
    }

    /// The storage offset at which the fill starts again, if it does.
    #[inline]
    pub fn period(&self) -> Option<NonZeroU64> {
        self.tile.and_then(|Tile { axis, slices }| NonZeroU64::new(slices.saturating_mul(self.layout.strides[axis])))
    }

    /// The bits at a storage offset; zero where there is no fill.
    #[inline]
    pub fn bits(&self, offset: u64) -> u64 {
        match self.patches.iter().find(|patch| patch.at == offset) {
            Some(patch) => self.dtype.encode_int(patch.value),
            None => {
                let offset = self.period().map_or(offset, |period| offset % period);
                self.fill.as_ref().map_or(0, |fill| fill.bits(self.dtype, offset))
            }
        }
    }

    /// The fill's tables go into `words`.
    pub fn fill_fields(&self, words: &mut Vec<u64>) -> FillFields {
        let table = words.len() as u64;
        let [kind, a, b, c] = match &self.fill {
            None => [0; 4],
            Some(Fill::Uniform { seed, low, high }) => [1, *seed, *low as u64, high.abs_diff(*low).wrapping_add(1)],
            Some(Fill::Real { seed, center, exponent }) => [2, *seed, *center as u64, *exponent as u64],
            Some(Fill::Ramp { low, high, run }) => [3, *run, *low as u64, high.abs_diff(*low)],
            Some(Fill::Rows { origin, extent, pitch, step }) => {
                let column = |c: usize| [origin[c] as u64, extent[c], pitch[c], extent[c + 1..].iter().product()];
                words.extend((0..extent.len()).flat_map(column));
                [4, extent.len() as u64, extent.iter().product(), *step]
            }
            Some(literal) => {
                let len = literal.literal_len().unwrap_or(1) as u64;
                words.extend((0..len).map(|offset| literal.bits(self.dtype, offset)));
                [5, len, 0, 0]
            }
        };
        let patches = words.len() as u64;
        words.extend(self.patches.iter().flat_map(|patch| [patch.at, self.dtype.encode_int(patch.value)]));
        let (patch_count, period) = (self.patches.len() as u64, self.period().map_or(0, NonZeroU64::get));
        FillFields { kind, a, b, c, table, patches, patch_count, period }
    }

    #[inline]
    pub fn real(&self, index: &[u64]) -> f64 {
        self.dtype.decode(self.bits(self.layout.offset_of(index)))
    }

    #[inline]
    pub fn int(&self, index: &[u64]) -> i64 {
        self.dtype.decode_int(self.bits(self.layout.offset_of(index)))
    }

    /// Whether it is zero except for its patches, each of which is one element.
    pub fn is_sparse(&self) -> bool {
        matches!(&self.fill, Some(Fill::Integers { values }) if **values == [0])
            && self.layout.stored() == self.layout.numel()
    }

    /// For a sparse tensor, the only positions along `axis` where it may be other than zero.
    pub fn support(&self, axis: usize) -> Option<BTreeSet<u64>> {
        let positions = self.patches.iter().filter_map(|patch| Some(self.layout.index_at(patch.at)?[axis]));
        self.is_sparse().then(|| positions.collect())
    }

    /// No element is larger than this in magnitude. It is infinite if one may be NaN.
    pub fn peak(&self) -> f64 {
        let greatest = |values: &mut dyn Iterator<Item = f64>| {
            values.fold(0.0, |peak: f64, value| if value.is_nan() { f64::INFINITY } else { peak.max(value.abs()) })
        };
        let of_fill = match &self.fill {
            None => 0.0,
            Some(Fill::Real { center, exponent, .. }) => {
                (f64::from(*center).abs() + 1.0) * 2f64.powi((*exponent).into())
            }
            Some(Fill::Uniform { low, high, .. } | Fill::Ramp { low, high, .. }) => (*high as f64).max(-(*low as f64)),
            Some(Fill::Integers { values }) => greatest(&mut values.iter().map(|&value| value as f64)),
            Some(Fill::Floats { bits }) => greatest(&mut bits.iter().map(|&bits| self.dtype.decode(bits))),
            Some(Fill::Rows { .. }) => i64::MAX as f64,
        };
        of_fill.max(greatest(&mut self.patches.iter().map(|patch| patch.value as f64)))
    }

    /// The same tensor with literal data, laid out as `layout`. `source` maps each new index to
    /// the index whose value it takes.
    pub fn copied(&self, layout: Layout, source: impl Fn(&mut [u64])) -> Self {
        let mut bits = vec![0; layout.span().max(1) as usize];
        // A broadcast axis may have billions of positions, and its last stands for all.
        let extents: Vec<u64> = layout.stored_extents().collect();
        for flat in 0..layout.stored() {
            let index = &mut unravel(flat, &extents)[..extents.len()];
            (0..extents.len()).for_each(|axis| index[axis] += layout.shape[axis] - extents[axis]);
            let to = layout.offset_of(index);
            source(index);
            bits[to as usize] = self.bits(self.layout.offset_of(index));
        }
        Self::new(self.dtype, layout, Some(Fill::literal(self.dtype, bits)))
    }

    /// Checks what a file could get wrong, so that no other method has to.
    pub fn validate(&self) -> Result<(), String> {
        self.layout.validate()?;
        if self.patches.len() > Self::MAX_PATCHES {
            return Err(format!("it has more than {} patches", Self::MAX_PATCHES));
        }
        if let Some(patch) = self.patches.iter().find(|patch| !self.layout.contains(patch.at)) {
            return Err(format!("the patch at {} is not on an element", patch.at));
        }
        if self.tile.is_some_and(|tile| tile.axis >= self.layout.shape.len() || tile.slices == 0) {
            return Err("its tile is empty, or lies along no axis".into());
        }
        self.fill.as_ref().map_or(Ok(()), |fill| fill.validate(self.dtype))
    }
}

#[test]
fn a_broadcast_tensor_is_copied_in_the_time_that_its_storage_takes() {
    let layout = Layout { shape: vec![3, 1 << 40], strides: vec![1, 0], offset: 0 };
    let tensor = Tensor::new(DType::I32, layout.clone(), Some(Fill::Ramp { low: 4, high: 9, run: 1 }));
    assert_eq!(tensor.copied(layout, |_| {}).fill, Some(Fill::literal(DType::I32, vec![4, 5, 6])));
}
