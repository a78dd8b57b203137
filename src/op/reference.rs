//! What a reference is given, and what it returns.

use std::ops::Range;

use indexmap::IndexMap;
use ndarray::{Array1, ArrayD};

use super::{Schema, Sizes};
use crate::case::Case;
use crate::tensor::{DType, Fill, Tensor, unravel};

#[derive(Clone, Copy, Debug)]
pub enum Reference {
    /// Yields any window of an output, so that a huge one is never held whole.
    Windows(fn(&Inputs, &Window) -> Array1<Expected>),
    /// Judges whole integer outputs that have many right answers.
    Validator(fn(&Inputs, &Outputs) -> Result<(), Wrong>),
    /// A user's NumPy function, which computes whole outputs.
    Python,
}

/// `file.py:function`, and where the manifest says so.
#[derive(Clone, Debug)]
pub struct PythonFunction {
    pub file: String,
    pub name: String,
    pub span: Range<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Expected {
    Int(i64),
    /// The value in f64, and how far a sound kernel may be from it before it rounds the result.
    Real {
        value: f64,
        bound: f64,
    },
}

impl Expected {
    pub fn exactly(value: f64) -> Self {
        Self::Real { value, bound: 0.0 }
    }
}

/// Each output, cut to the rows that are in use.
pub type Outputs = IndexMap<String, ArrayD<i64>>;

/// A validator's complaint.
#[derive(Debug, PartialEq)]
pub struct Wrong {
    pub output: &'static str,
    pub why: String,
}

pub struct Inputs<'a> {
    case: &'a Case,
    schema: &'a Schema,
    sizes: &'a Sizes,
    /// The relative error of one operation in the kernel's accumulator.
    pub roundoff: f64,
    integral: bool,
}

impl<'a> Inputs<'a> {
    pub fn new(case: &'a Case, schema: &'a Schema, sizes: &'a Sizes, accumulator: DType) -> Self {
        let fractional = |tensor: &Tensor| match &tensor.fill {
            Some(Fill::Real { .. }) => true,
            Some(Fill::Floats { bits }) => bits.iter().any(|&b| tensor.dtype.decode(b).fract() != 0.0),
            _ => false,
        };
        let integral = !case.tensors.values().any(fractional);
        Self { case, schema, sizes, roundoff: accumulator.roundoff(), integral }
    }

    /// A dim, a parameter or a derived size. Panics on a name that the op does not declare.
    pub fn get(&self, name: &str) -> i64 {
        let slot = self.schema.scope.get_index_of(name).expect("a name that the op declares");
        self.sizes.0[slot] as i64
    }

    /// Panics on a name that the op does not declare.
    pub fn tensor(&self, name: &str) -> &'a Tensor {
        &self.case.tensors[name]
    }

    /// A sum of `terms` products of inputs, taken in any order. `magnitude` is the sum of their
    /// absolute values. Over small integers no partial sum rounds, so it must match exactly.
    pub fn sum(&self, value: f64, magnitude: f64, terms: u64) -> Expected {
        if self.integral && magnitude * self.roundoff <= 1.0 {
            return Expected::exactly(value);
        }
        // A bound that underflowed to zero would ask for equality.
        Expected::Real { value, bound: ((terms + 1) as f64 * self.roundoff * magnitude).max(f64::MIN_POSITIVE) }
    }
}

/// A run of one output's elements, in row-major order.
pub struct Window<'a> {
    pub output: &'a str,
    pub tensor: &'a Tensor,
    pub range: Range<u64>,
    /// What the kernel wrote there, for references that must follow its choice in a tie.
    pub seen: &'a [u8],
}

impl Window<'_> {
    /// Computes the window one element at a time, from its index.
    pub fn by_element(&self, element: impl Fn(&[u64]) -> Expected) -> Array1<Expected> {
        let shape = &self.tensor.layout.shape;
        let at = |flat| element(&unravel(flat, shape)[..shape.len()]);
        self.range.clone().map(at).collect()
    }

    /// Computes the window one stretch of the last axis at a time, from the index on the others.
    pub fn by_line(&self, mut line: impl FnMut(&[u64], Range<u64>) -> Array1<Expected>) -> Array1<Expected> {
        let shape = &self.tensor.layout.shape;
        let last = shape.len() - 1;
        let mut all = Vec::with_capacity((self.range.end - self.range.start) as usize);
        let mut flat = self.range.start;
        while flat < self.range.end {
            let index = unravel(flat, shape);
            let len = (shape[last] - index[last]).min(self.range.end - flat);
            all.extend(line(&index[..last], index[last]..index[last] + len));
            flat += len;
        }
        all.into()
    }

    /// The integer that the kernel wrote at row-major position `flat`.
    pub fn seen(&self, flat: u64) -> i64 {
        let dtype = self.tensor.dtype;
        dtype.decode_int(dtype.load(self.seen, (flat - self.range.start) as usize))
    }
}
