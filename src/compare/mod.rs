//! Compares what a kernel wrote with its op's reference, a window at a time.

mod element;
mod numpy;
mod pattern;
mod readback;
mod whole;
mod windows;

use rayon::prelude::*;

use crate::case::{Case, Placement};
use crate::error::Result;
use crate::manifest::Rule;
use crate::op::{Inputs, Reference, Role, Sizes, TensorDecl, Window};
use crate::python;
use crate::space::Space;
use crate::target::{Buffer, Plan};
use crate::verdict::Verdict;
use element::{Passed, Tally};

pub use readback::{Chunk, Copied, Readback, read_ints};

/// The most elements in one window, and so in one row that a reference computes whole.
pub const MAX_WINDOW: u64 = 1 << 22;
/// This many wrong elements show their pattern, and the rest of the output is left unread.
const ENOUGH_WRONG: u64 = 1 << 16;
/// The cost of looking at every patch of a sparse input.
const SPARSE_TERMS: i128 = 256;

pub struct Comparison<'a> {
    pub space: &'a Space,
    pub case: &'a Case,
    pub sizes: &'a Sizes,
    pub plan: &'a Plan,
    /// The operations that the reference may spend on each output, at about a nanosecond each.
    pub budget: u64,
    pub python: Option<&'a python::Reference>,
}

impl Comparison<'_> {
    pub fn run(&self, device: &mut dyn Readback) -> Result<Verdict> {
        match (self.python, self.space.manifest.op.reference) {
            (Some(python), _) => self.ask_python(device, python),
            (_, Some(Reference::Validator(validate))) => self.validate(device, &self.inputs(), validate),
            _ => self.by_windows(device),
        }
    }

    fn inputs(&self) -> Inputs<'_> {
        Inputs::new(self.case, self.space.schema(), self.sizes, self.space.manifest.precision(self.case.dtype))
    }

    fn by_windows(&self, device: &mut dyn Readback) -> Result<Verdict> {
        let inputs = self.inputs();
        let mut passed = Passed::default();
        for (index, decl, buffer) in self.outputs() {
            let Some(len) = self.used(device, decl, buffer)? else { continue };
            let tally = self.check_output(device, &inputs, index, len)?;
            if let Some(failure) = tally.failure(decl, buffer) {
                return Ok(failure.into());
            }
            passed.add(&tally, len);
        }
        Ok(passed.verdict())
    }

    /// The outputs that the target produces and that are compared, with their positions among the buffers.
    fn outputs(&self) -> impl Iterator<Item = (usize, &TensorDecl, &Buffer)> {
        let all = self.space.schema().tensors.iter().zip(&self.plan.buffers).enumerate();
        let manifest = &self.space.manifest;
        all.filter(|(index, (decl, _))| decl.role == Role::Output && manifest.passes(*index))
            .filter(|(index, _)| manifest.rules[*index] != Rule::Ignore)
            .map(|(index, (decl, buffer))| (index, decl, buffer))
    }

    /// How many of an output's elements are meant, unless the device cannot say.
    fn used(&self, device: &mut dyn Readback, decl: &TensorDecl, buffer: &Buffer) -> Result<Option<u64>> {
        let layout = &buffer.tensor.layout;
        let Some(count) = decl.rows_used.as_ref().and_then(|name| self.space.schema().tensor_index(name)) else {
            return Ok(Some(layout.numel()));
        };
        let rows = read_ints(device, self.plan, count, 1)?.and_then(|values| values.first().copied());
        Ok(rows.map(|rows| rows.clamp(0, layout.shape[0] as i64) as u64 * layout.shape[1..].iter().product::<u64>()))
    }

    fn check_output(&self, device: &mut dyn Readback, inputs: &Inputs, index: usize, len: u64) -> Result<Tally> {
        let (decl, buffer) = (&self.space.schema().tensors[index], &self.plan.buffers[index]);
        let (tensor, rule) = (&buffer.tensor, self.space.manifest.rules[index]);
        let line = tensor.layout.shape.last().map_or(1, |&n| n.max(1));
        let mut terms = decl.terms.as_ref().map_or(Ok(0), |terms| terms.int(&self.sizes.0))?;
        if decl.sparse_in.as_ref().is_some_and(|input| inputs.tensor(input).is_sparse()) {
            terms = terms.min(SPARSE_TERMS);
        }
        let (mut cost, mut row) =
            (terms.clamp(0, 1 << 40) as u64 + 12 + 128 / line, if decl.whole_rows { line } else { 1 });
        let (mut reference, mut unaffordable) = (None, false);
        match self.space.manifest.op.reference {
            Some(Reference::Windows(compute)) if row <= MAX_WINDOW && cost * row <= self.budget / 4 => {
                reference = Some(compute)
            }
            other => (cost, row, unaffordable) = (2, 1, other.is_some()),
        }
        // A second run under other poison must look at the same windows.
        let seed = self.case.digest_at(Placement::default());
        let sampling = windows::Sampling { len, row, affordable: self.budget / cost, seed };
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
