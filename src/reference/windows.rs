//! Outputs against a reference in Rust, a window at a time, so that a huge one is never held whole.

use rayon::prelude::*;

use super::sampling::Sampling;
use super::{Extent, Finished, MAX_WINDOW, Readback, Tally};
use crate::model::case::Placement;
use crate::model::error::Result;
use crate::model::op::{Inputs, ReferenceKind, Window};
use crate::model::verdict::Comparison;
use crate::target::manifest::Rule;

/// This many wrong elements show their pattern, and the rest of the output is left unread.
const ENOUGH_WRONG: u64 = 1 << 16;
/// The most elements of an output in a spot check, and the operations that more than two may take.
const SPOTS: u64 = 1 << 14;
const SPOT_WORK: u64 = 1 << 21;
/// The cost of looking at every patch of a sparse input.
const SPARSE_TERMS: i128 = 256;

impl Finished<'_> {
    pub(super) fn compare_windows(&self, outputs: &mut dyn Readback) -> Result<Comparison> {
        let inputs = self.inputs();
        self.conclude(outputs, |outputs, index, len| self.compare_output(outputs, &inputs, index, len))
    }

    fn compare_output(&self, device: &mut dyn Readback, inputs: &Inputs, index: usize, len: u64) -> Result<Tally> {
        let (decl, buffer) = (&self.manifest.schema().tensors[index], &self.plan.buffers[index]);
        let (tensor, rule) = (&buffer.tensor, self.manifest.rules[index]);
        let line = tensor.layout.shape.last().map_or(1, |&n| n.max(1));
        let mut terms = decl.terms.as_ref().map_or(Ok(0), |terms| terms.int(&self.plan.sizes.0))?;
        if decl.sparse_in.as_ref().is_some_and(|input| inputs.tensor(input).is_sparse()) {
            terms = terms.min(SPARSE_TERMS);
        }
        let (mut cost, mut row) =
            (terms.clamp(0, 1 << 40) as u64 + 12 + 128 / line, if decl.whole_rows { line } else { 1 });
        let (mut reference, mut unaffordable) = (None, false);
        match self.manifest.op.reference {
            Some(ReferenceKind::Windows(compute)) if row <= MAX_WINDOW && cost * row <= self.budget() / 4 => {
                reference = Some(compute)
            }
            other => (cost, row, unaffordable) = (2, 1, other.is_some()),
        }
        // A second run under other poison must look at the same windows.
        let seed = self.case.digest_at(Placement::default());
        let most = if self.extent == Extent::Spots { (SPOT_WORK / cost).clamp(2, SPOTS) } else { u64::MAX };
        let affordable = (self.budget() / cost).min(most);
        let lead = self.extent.lead().filter(|(output, _)| *output == index).map(|(_, flat)| flat);
        let sampling = Sampling { len, row, affordable, seed, lead };
        let windows = match device.known(index) {
            Some(known) => sampling.within(known),
            None => sampling.over(tensor),
        };

        let size = tensor.dtype.size() as usize;
        // Pieces are large enough to be worth a thread's while.
        let piece = ((1 << 17) / cost).clamp(1, 1 << 13).next_multiple_of(row) as usize;
        let mut tally = Tally::default();
        device.stream(index, &windows, &mut |chunk| {
            // Waking the other threads costs more than a cheap chunk does.
            let is_cheap = (chunk.range.end - chunk.range.start).saturating_mul(cost) < 1 << 20;
            let pieces = chunk.bytes.par_chunks(piece * size).with_max_len(1);
            let pieces = pieces.with_min_len(if is_cheap { usize::MAX } else { 1 }).enumerate().map(|(i, seen)| {
                let (skip, count) = (i * piece, seen.len() / size);
                let start = chunk.range.start + skip as u64;
                let window = Window { output: &decl.name, tensor, range: start..start + count as u64, seen };
                let unknown = chunk.unknown.get(skip..skip + count).unwrap_or(&[]);
                // A reference that follows the kernel's choices cannot follow unknown ones.
                if decl.whole_rows && !tensor.dtype.is_float() && unknown.contains(&true) {
                    return Tally::default();
                }
                let mut expected = reference.map(|compute| compute(inputs, &window));
                if rule != Rule::Bound {
                    expected.iter_mut().flatten().for_each(|element| *element = rule.apply(*element));
                }
                Tally::of(&window, expected.as_ref(), unknown, buffer)
            });
            tally = std::mem::take(&mut tally).merge(pieces.reduce(Tally::default, Tally::merge));
            tally.wrong.count() < ENOUGH_WRONG
        })?;
        if unaffordable && tally.wrong.count() == 0 {
            tally = Tally::default();
        }
        Ok(tally)
    }
}
