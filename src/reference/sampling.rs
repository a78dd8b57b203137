//! Which parts of an output to compare when all of it would cost too much.

use std::ops::Range;

use super::MAX_WINDOW;
use crate::model::tensor::{Tensor, mix};

const RANDOM_WINDOWS: u64 = 12;

pub(super) struct Sampling {
    pub len: u64,
    /// Windows start and end on multiples of this.
    pub row: u64,
    /// How many elements the budget covers.
    pub affordable: u64,
    pub seed: u64,
    /// An element that may be wrong.
    pub lead: Option<u64>,
}

impl Sampling {
    /// Everything if that is affordable. Else the lead, the tail, the head, the places where an element or
    /// byte offset crosses 2^31 or 2^32, and some random ones.
    pub fn over(&self, tensor: &Tensor) -> Vec<Range<u64>> {
        if self.len <= self.affordable {
            return split(0..self.len, self.row);
        }
        let size = tensor.dtype.size();
        let crossings = [1 << 31, 1 << 32, (1 << 31) / size, (1 << 32) / size].into_iter();
        let crossings = crossings.flat_map(|offset| [Some(offset), tensor.layout.flat_at(offset)]).flatten();
        let random = (0..RANDOM_WINDOWS).map(|i| mix(self.seed, i) % self.len);
        let mut centres: Vec<u64> = self
            .lead
            .into_iter()
            .chain([self.len - 1, 0])
            .chain(crossings)
            .chain(random)
            .filter(|&at| at < self.len)
            .collect();
        centres.dedup();
        let half = (self.affordable / centres.len() as u64 / 2).max(1);
        self.within(centres.into_iter().map(|at| at.saturating_sub(half)..at + half).collect())
    }

    /// As many of `wanted` as are affordable, in order of position.
    pub fn within(&self, wanted: Vec<Range<u64>>) -> Vec<Range<u64>> {
        let mut left = self.affordable.max(self.row);
        let mut chosen: Vec<Range<u64>> = Vec::new();
        for range in wanted {
            let start = range.start / self.row * self.row;
            let end = range.end.min(self.len).min(start + left).next_multiple_of(self.row);
            if start < end && left > 0 && !chosen.last().is_some_and(|last| last.start <= start && end <= last.end) {
                left = left.saturating_sub(end - start);
                chosen.push(start..end);
            }
        }
        chosen.sort_by_key(|range| range.start);
        chosen.dedup_by(|next, last| {
            let touches = next.start <= last.end;
            last.end = if touches { last.end.max(next.end) } else { last.end };
            touches
        });
        chosen.into_iter().flat_map(|range| split(range, self.row)).collect()
    }
}

pub(super) fn split(range: Range<u64>, row: u64) -> Vec<Range<u64>> {
    let step = (MAX_WINDOW / row).max(1) * row;
    range.clone().step_by(step as usize).map(|start| start..(start + step).min(range.end)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::tensor::{DType, Layout};

    #[test]
    fn samples_cover_the_ends_and_both_sides_of_each_crossing() {
        let len = 3 * ((1u64 << 31) + 7);
        let tensor = Tensor::new(DType::F32, Layout::contiguous(&[len / 3, 3]).unwrap(), None);
        let windows = Sampling { len, row: 3, affordable: 1 << 16, seed: 1, lead: Some(12345678) }.over(&tensor);
        for at in [1, 12345678, len - 1, 1 << 29, 1 << 30, 1 << 31, 1 << 32] {
            assert!(windows.iter().any(|window| window.contains(&at) && window.contains(&(at - 1))), "{at}");
        }
        assert!(windows.iter().all(|window| window.start % 3 == 0 && window.end % 3 == 0 && window.end <= len));
        assert!(windows.windows(2).all(|pair| pair[0].end <= pair[1].start));
        assert!(windows.iter().map(|window| window.end - window.start).sum::<u64>() <= (1 << 16) + 3);
    }
}
