//! What a target's outputs should be, and whether they are.
//!
//! Each kind of [`Reference`] says what it expects of an element, within a bound: a built-in op derives
//! its own, and `estimate` finds one for every reference that is a black box. A
//! [`Tally`] then counts the elements that are wrong, and words them.

mod any_shape;
mod black_box;
mod cpp;
mod crop;
mod estimate;
mod fold;
mod itself;
pub mod library;
mod numpy;
mod parts;
mod pattern;
mod prepare;
pub mod python;
mod readback;
mod sampling;
mod tally;
mod tiles;
mod torch;
mod validator;
mod windows;

use crate::model::case::Case;
use crate::model::error::Result;
use crate::model::op::{Inputs, Precision, ReferenceKind, Role, TensorDecl};
use crate::model::verdict::{Comparison, Effort};
use crate::target::manifest::{Manifest, Rule};
use crate::target::{Buffer, Plan};
use tally::{Tally, Totals};

pub use cpp::CppReference;
pub use crop::{Cropper, Part};
pub use fold::{Extremes, Fold};
pub use itself::Itself;
pub use numpy::{NumpyReference, load_function};
pub use parts::Separable;
pub use prepare::{Prepared, prepare};
pub use readback::{Chunk, Downloaded, Readback};
pub use tally::{element_name, never_written};
pub use tiles::compare_by_tiles;
pub use torch::{TURNED_DOWN, TorchReference};

/// The most elements in one window, and so in one row that a reference computes whole.
pub const MAX_WINDOW: u64 = 1 << 22;

pub trait Reference {
    /// Holds the outputs of a run against what they should be.
    fn compare(&mut self, run: &Finished, outputs: &mut dyn Readback) -> Result<Comparison>;

    /// Whether it says what each element should be, so that its answer for a tile can stand for the others.
    fn knows_values(&self, _run: &Finished) -> bool {
        true
    }
}

/// The op's own reference in Rust. For an op that has none, it finds only what was never written.
pub struct BuiltIn;

impl Reference for BuiltIn {
    fn compare(&mut self, run: &Finished, outputs: &mut dyn Readback) -> Result<Comparison> {
        match run.manifest.op.reference {
            Some(ReferenceKind::Validator(validate)) => run.validate(outputs, validate),
            _ => run.compare_windows(outputs),
        }
    }

    fn knows_values(&self, run: &Finished) -> bool {
        matches!(run.manifest.op.reference, Some(ReferenceKind::Windows(_)))
    }
}

/// What to look at in outputs that are too large to compare whole.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    /// As much as the effort allows.
    Sample,
    /// That, and this row-major position of an output.
    With((usize, u64)),
    /// A few elements at each place where a sample would lie.
    Spots,
}

impl Extent {
    fn lead(self) -> Option<(usize, u64)> {
        if let Self::With(element) = self { Some(element) } else { None }
    }
}

/// A case that a device has run.
#[derive(Clone, Copy)]
pub struct Finished<'a> {
    pub manifest: &'a Manifest,
    pub case: &'a Case,
    pub plan: &'a Plan,
    pub effort: Effort,
    /// The arithmetic that the target is allowed.
    pub precision: Precision,
    pub extent: Extent,
}

impl<'a> Finished<'a> {
    pub fn new(manifest: &'a Manifest, case: &'a Case, plan: &'a Plan, effort: Effort) -> Self {
        Self { manifest, case, plan, effort, precision: manifest.precision(case.dtype), extent: Extent::Sample }
    }

    /// The operations that a reference may spend on each output, at about a nanosecond each.
    fn budget(&self) -> u64 {
        let each_thread = if self.effort == Effort::Quick { self.manifest.profile.comparison_budget } else { 1 << 35 };
        each_thread * rayon::current_num_threads() as u64
    }

    fn inputs(&self) -> Inputs<'_> {
        Inputs::new(self.case, self.manifest.schema(), &self.plan.sizes, self.precision)
    }

    /// The outputs that the target produces and that are compared, with their positions among the buffers.
    pub fn outputs(&self) -> impl Iterator<Item = (usize, &TensorDecl, &Buffer)> {
        let all = self.manifest.schema().tensors.iter().zip(&self.plan.buffers).enumerate();
        all.filter(|(index, (decl, _))| decl.role == Role::Output && self.manifest.passes(*index))
            .filter(|(index, _)| self.manifest.rules[*index] != Rule::Ignore)
            .map(|(index, (decl, buffer))| (index, decl, buffer))
    }

    /// How many of an output's elements are meant, unless the device cannot say.
    pub fn used(&self, outputs: &mut dyn Readback, output: usize) -> Result<Option<u64>> {
        let (schema, layout) = (self.manifest.schema(), &self.plan.buffers[output].tensor.layout);
        let Some(count) = schema.tensors[output].rows_used.as_ref().and_then(|name| schema.tensor_index(name)) else {
            return Ok(Some(layout.numel()));
        };
        let rows = outputs.read(self.plan, count, 1)?.ints().and_then(|values| values.first().copied());
        Ok(rows.map(|rows| rows.clamp(0, layout.shape[0] as i64) as u64 * layout.shape[1..].iter().product::<u64>()))
    }

    /// Compares all outputs. `tally` is given each one's position, and the number of its elements in use.
    fn conclude(
        &self,
        outputs: &mut dyn Readback,
        mut tally: impl FnMut(&mut dyn Readback, usize, u64) -> Result<Tally>,
    ) -> Result<Comparison> {
        let mut all = Totals::default();
        for (index, decl, buffer) in self.outputs() {
            let Some(len) = self.used(outputs, index)? else { continue };
            all.total += len;
            all.add(&tally(outputs, index, len)?, decl, buffer);
        }
        Ok(all.into())
    }

    /// The most terms in a sum behind one element. Unless the op says, that is all of the largest input.
    fn terms(&self, output: usize) -> Result<u64> {
        let (tensors, sizes) = (&self.manifest.schema().tensors, &self.plan.sizes);
        let largest = tensors.iter().filter(|decl| decl.role == Role::Input).map(|decl| sizes.numel(decl)).max();
        let terms =
            tensors[output].terms.as_ref().map_or(Ok(largest.unwrap_or(0).into()), |terms| terms.int(&sizes.0))?;
        Ok(terms.clamp(0, 1 << 40) as u64)
    }
}
