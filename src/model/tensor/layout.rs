//! Where a tensor's elements lie in memory.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

pub const MAX_RANK: usize = 8;

/// No tensor spans more elements than this, so byte counts and their sums fit in 64 bits.
const MAX_SPAN: u64 = 1 << 48;

/// Axes nest: a stride is 0, or steps over everything that smaller strides reach.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Layout {
    pub shape: Vec<u64>,
    /// In elements.
    pub strides: Vec<u64>,
    /// How many elements the first one lies past an aligned address.
    pub offset: u64,
}

/// A layout without its shape, which lets the shrinker change one and keep the other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Style {
    /// Axes from the outermost in memory to the innermost.
    pub order: Vec<usize>,
    /// Per axis, the unused elements between its steps. `None` broadcasts the axis.
    pub gaps: Vec<Option<u64>>,
    pub offset: u64,
}

impl Style {
    pub fn contiguous(rank: usize) -> Self {
        Self { order: (0..rank).collect(), gaps: vec![Some(0); rank], offset: 0 }
    }

    /// `None` if the result would be absurdly large.
    pub fn layout(&self, shape: &[u64]) -> Option<Layout> {
        let mut strides = vec![0; shape.len()];
        let mut inner = 1u64;
        for &axis in self.order.iter().rev() {
            if let Some(gap) = self.gaps[axis] {
                strides[axis] = inner;
                if shape[axis] > 1 {
                    strides[axis] = inner.checked_add(gap)?;
                    inner = strides[axis].checked_mul(shape[axis])?;
                }
            }
        }
        let layout = Layout { shape: shape.to_vec(), strides, offset: self.offset };
        layout.fits().then_some(layout)
    }

    pub fn is_permuted(&self) -> bool {
        !self.order.is_sorted()
    }

    pub fn is_sliced(&self) -> bool {
        self.gaps.iter().any(|gap| gap.is_some_and(|gap| gap > 0))
    }

    pub fn is_broadcast(&self) -> bool {
        self.gaps.contains(&None)
    }
}

impl Layout {
    pub fn contiguous(shape: &[u64]) -> Option<Self> {
        Style::contiguous(shape.len()).layout(shape)
    }

    pub fn numel(&self) -> u64 {
        self.shape.iter().product()
    }

    /// Elements from the first to just past the last, gaps included.
    pub fn span(&self) -> u64 {
        if self.shape.contains(&0) {
            return 0;
        }
        self.shape.iter().zip(&self.strides).map(|(n, stride)| (n - 1) * stride).sum::<u64>() + 1
    }

    /// The storage offset of an index, counted from the first element. Missing axes count as 0.
    #[inline]
    pub fn offset_of(&self, index: &[u64]) -> u64 {
        index.iter().zip(&self.strides).map(|(i, stride)| i * stride).sum()
    }

    /// The storage offset of the `flat`-th element in row-major order.
    pub fn offset_of_flat(&self, flat: u64) -> u64 {
        self.offset_of(&unravel(flat, &self.shape))
    }

    /// The index stored at `offset` (0 on broadcast axes), unless that is a gap.
    pub fn index_at(&self, mut offset: u64) -> Option<Vec<u64>> {
        let mut index = vec![0; self.shape.len()];
        for axis in self.nesting() {
            index[axis] = (offset / self.strides[axis]).min(self.shape[axis] - 1);
            offset -= index[axis] * self.strides[axis];
        }
        (offset == 0 && self.numel() > 0).then_some(index)
    }

    /// The row-major position of the element stored at `offset`.
    pub fn flat_at(&self, offset: u64) -> Option<u64> {
        self.index_at(offset).map(|index| self.flat_of(&index))
    }

    /// The row-major position of an index.
    pub fn flat_of(&self, index: &[u64]) -> u64 {
        index.iter().zip(&self.shape).fold(0, |flat, (i, n)| flat * n + i)
    }

    /// The emulator asks this of every element in a page, so it allocates nothing.
    pub fn contains(&self, mut offset: u64) -> bool {
        let (axes, mut outer) = (self.strides.iter().zip(&self.shape), u64::MAX);
        while let Some((&stride, n)) = axes.clone().filter(|&(stride, &n)| n > 1 && (1..outer).contains(stride)).max() {
            offset -= (offset / stride).min(n - 1) * stride;
            outer = stride;
        }
        offset == 0 && self.numel() > 0
    }

    /// The axes that move through storage, largest stride first.
    pub fn nesting(&self) -> Vec<usize> {
        let moves = |&axis: &usize| self.shape[axis] > 1 && self.strides[axis] > 0;
        let mut axes: Vec<usize> = (0..self.shape.len()).filter(moves).collect();
        axes.sort_by_key(|&axis| Reverse(self.strides[axis]));
        axes
    }

    /// Elements in memory. A broadcast axis stores one for all of its positions.
    pub fn stored(&self) -> u64 {
        self.stored_extents().product()
    }

    /// The shape, with one position along each broadcast axis.
    pub fn stored_extents(&self) -> impl Iterator<Item = u64> {
        self.shape.iter().zip(&self.strides).map(|(&n, &stride)| if stride == 0 { n.min(1) } else { n })
    }

    pub fn has_gaps(&self) -> bool {
        self.stored() < self.span()
    }

    /// Whether storage order is row-major order, with no gaps.
    pub fn is_row_major(&self) -> bool {
        let mut inner = 1;
        self.shape.iter().zip(&self.strides).rev().all(|(&n, &stride)| {
            let dense = n <= 1 || stride == inner;
            inner *= n;
            dense
        })
    }

    /// The inverse of [`Style::layout`].
    pub fn style(&self) -> Style {
        let mut style = Style { offset: self.offset, ..Style::contiguous(self.shape.len()) };
        // Broadcast axes keep their places, so that broadcasting alone is no permutation.
        let places: Vec<usize> = (0..self.shape.len()).filter(|&a| self.strides[a] > 0).collect();
        let mut moving = places.clone();
        moving.sort_by_key(|&axis| (Reverse(self.strides[axis]), self.shape[axis] <= 1));
        for (place, axis) in places.into_iter().zip(moving) {
            style.order[place] = axis;
        }
        let mut inner = 1;
        for &axis in style.order.iter().rev() {
            let stride = self.strides[axis];
            style.gaps[axis] = (stride > 0).then(|| stride.saturating_sub(inner));
            if stride > 0 && self.shape[axis] > 1 {
                inner = stride * self.shape[axis];
            }
        }
        style
    }

    fn fits(&self) -> bool {
        let numel = self.shape.iter().try_fold(1u64, |numel, &n| numel.checked_mul(n.max(1)));
        let reach = |(&n, &stride): (&u64, &u64)| n.max(1).checked_mul(stride);
        let mut reaches = self.shape.iter().zip(&self.strides).map(reach).chain([numel]);
        reaches.all(|size| size.is_some_and(|size| size <= MAX_SPAN)) && self.offset <= MAX_SPAN
    }

    pub fn validate(&self) -> Result<(), String> {
        if self.shape.len() != self.strides.len() || self.shape.len() > MAX_RANK {
            return Err(format!("it needs one stride per axis, and at most {MAX_RANK} axes"));
        }
        if !self.fits() {
            return Err("it spans more than 2^48 elements".into());
        }
        let mut inner = 1;
        for axis in self.nesting().into_iter().rev() {
            if self.strides[axis] < inner {
                return Err(format!("the steps along axis {axis} overlap"));
            }
            inner = self.strides[axis] * self.shape[axis];
        }
        Ok(())
    }
}

/// The index of the `flat`-th element in row-major order, padded with zeros.
#[inline]
pub fn unravel(mut flat: u64, shape: &[u64]) -> [u64; MAX_RANK] {
    let mut index = [0; MAX_RANK];
    for (axis, &n) in shape.iter().enumerate().rev() {
        if flat < n {
            index[axis] = flat;
            break;
        }
        index[axis] = flat % n.max(1);
        flat /= n.max(1);
    }
    index
}
