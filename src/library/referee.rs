//! Judges a kernel's outputs by a reference that the library's user wrote.
//!
//! The bound needs no tolerance from them. Running the reference on absolute values gives the size
//! of a sum's terms, and running it on nudged inputs shows how much it amplifies a rounding.

use indexmap::IndexMap;
use ndarray::{ArrayD, ArrayViewD, Dimension};

use crate::case::Case;
use crate::error::{Error, Result};
use crate::manifest::Rule;
use crate::op::{Role, Sizes, TensorDecl};
use crate::space::Refusal;
use crate::target::Target;
use crate::tensor::{Tensor, mix};
use crate::verdict::{Failure, Kind, OutputBits, WrongElement};

/// Roundings allowed for functions such as `expf`, beside one for each term of a sum.
const FUNCTION_ROUNDINGS: f64 = 32.0;
const NUDGES: u64 = 8;

/// What a reference is given: one case's inputs, as dense arrays whatever their strides.
#[derive(Clone)]
pub struct Inputs {
    arrays: IndexMap<String, ArrayD<f64>>,
    sizes: IndexMap<String, i64>,
}

impl Inputs {
    /// An input tensor, of any type. Panics on a name that the op does not declare.
    pub fn array(&self, name: &str) -> ArrayViewD<'_, f64> {
        self.arrays.get(name).unwrap_or_else(|| panic!("the op has no input `{name}`")).view()
    }

    /// A dim or a parameter. Panics on a name that the op does not declare.
    pub fn get(&self, name: &str) -> i64 {
        *self.sizes.get(name).unwrap_or_else(|| panic!("the op has no dim or parameter `{name}`"))
    }
}

type Reference<'a> = &'a dyn Fn(&Inputs) -> Vec<ArrayD<f64>>;

struct Trial<'a> {
    reference: Reference<'a>,
    case: &'a Case,
    inputs: Inputs,
}

fn dense(tensor: &Tensor) -> ArrayD<f64> {
    let shape: Vec<usize> = tensor.layout.shape.iter().map(|&n| n as usize).collect();
    ArrayD::from_shape_fn(shape, |index| tensor.real(&index.slice().iter().map(|&i| i as u64).collect::<Vec<_>>()))
}

fn finite(value: f64) -> f64 {
    if value.is_finite() { value.abs() } else { 0.0 }
}

pub(super) fn judge(reference: Reference, target: &Target, case: &Case, seen: &OutputBits) -> Result<Option<Failure>> {
    let (schema, sizes) = (target.space.schema(), target.space.admit(case).map_err(Refusal::into_error)?);
    let with_role = |role| schema.operands().filter(move |decl| decl.role == role);
    let inputs = Inputs {
        arrays: with_role(Role::Input).map(|decl| (decl.name.clone(), dense(&case.tensors[&decl.name]))).collect(),
        sizes: case.dims.iter().chain(&case.params).map(|(name, &value)| (name.clone(), value)).collect(),
    };
    let expected = reference(&inputs);
    let shapes: Vec<Vec<u64>> = with_role(Role::Output).map(|decl| sizes.shape(decl)).collect();
    let returned: Vec<Vec<u64>> =
        expected.iter().map(|array| array.shape().iter().map(|&n| n as u64).collect()).collect();
    if returned != shapes {
        return Err(Error::input(format!(
            "with {case}, the reference returns the shapes {returned:?}, not {shapes:?}"
        )));
    }
    let trial = Trial { reference, case, inputs };
    for (output, (decl, expected)) in with_role(Role::Output).zip(&expected).enumerate() {
        let Some((_, bits)) = seen.iter().find(|(name, _)| *name == decl.name) else { continue };
        let (dtype, expected) = (decl.dtype(case.dtype), expected.iter().copied().collect::<Vec<_>>());
        let is_wrong = |at: usize, bound: f64| {
            let (seen, due) = (dtype.decode(bits[at]), expected[at]);
            let is_near = (seen - due).abs() <= bound;
            // What overflows the output's type may come out as anything.
            !is_near && dtype.decode(dtype.encode(due)).is_finite()
        };
        let rule = target.manifest().rules[schema.tensor_index(&decl.name).unwrap_or_default()];
        let rounding = |at: usize| {
            let (due, rounded) = (expected[at], dtype.decode(dtype.encode(expected[at])));
            match rule {
                Rule::Exact => finite(due - rounded),
                Rule::Looser(extra) => finite(due) * (dtype.roundoff() + extra.rtol) + dtype.underflow() + extra.atol,
                Rule::Bound | Rule::Ignore => finite(due) * dtype.roundoff() + dtype.underflow(),
            }
        };
        if !(0..bits.len()).any(|at| is_wrong(at, rounding(at))) {
            continue;
        }
        let unit = if rule == Rule::Exact { 0.0 } else { unit(target, case, &sizes, decl)? };
        let scales = trial.scales(output, &expected);
        let bound = |at: usize| rounding(at) + unit * scales[at];
        if let Some(at) = (0..bits.len()).find(|&at| is_wrong(at, bound(at))) {
            let index = &crate::tensor::unravel(at as u64, &shapes[output])[..shapes[output].len()];
            let (name, seen, due) = (&decl.name, dtype.show(bits[at]), expected[at]);
            let message = format!("`{name}`{index:?} is {seen}, expected {due} within {:.1e}", bound(at));
            let element =
                WrongElement { output: name.clone(), flat: at as u64, expected: due.to_string(), tolerance: bound(at) };
            return Ok(Some(Failure { elements: vec![element], ..Failure::new(Kind::Mismatch, message).of(name) }));
        }
    }
    Ok(None)
}

/// The relative error that a sound kernel may have.
fn unit(target: &Target, case: &Case, sizes: &Sizes, decl: &TensorDecl) -> Result<f64> {
    let dtype = decl.dtype(case.dtype);
    // Unless the op says, any element may be a sum over all of the largest input.
    let largest =
        case.tensors.values().filter(|tensor| tensor.fill.is_some()).map(|tensor| tensor.layout.numel()).max();
    let terms = decl.terms.as_ref().map_or(Ok(largest.unwrap_or(0).into()), |terms| terms.int(&sizes.0))?;
    let in_sums = (terms as f64 + FUNCTION_ROUNDINGS) * target.manifest().precision(case.dtype).overall();
    Ok(if dtype.is_float() { in_sums + 4.0 * dtype.roundoff() } else { 0.0 })
}

impl Trial<'_> {
    /// One output for changed float inputs. `change` also gets a number for each element.
    fn evaluate(&self, output: usize, change: impl Fn(f64, u64) -> f64) -> Vec<f64> {
        let (mut inputs, mut number) = (self.inputs.clone(), 0..);
        for (_, array) in inputs.arrays.iter_mut().filter(|(name, _)| self.case.tensors[*name].dtype.is_float()) {
            array.iter_mut().zip(&mut number).for_each(|(value, number)| *value = change(*value, number));
        }
        (self.reference)(&inputs).get(output).map(|array| array.iter().copied().collect()).unwrap_or_default()
    }

    /// For each element, the magnitude that its rounding errors are relative to.
    fn scales(&self, output: usize, expected: &[f64]) -> Vec<f64> {
        const STEP: f64 = 1.0 / (1 << 24) as f64;
        let mut scales: Vec<f64> = expected.iter().copied().map(finite).collect();
        let [once, twice] = [1.0, 2.0].map(|factor| self.evaluate(output, |value, _| factor * value.abs()));
        // Absolute values say nothing of an op that outgrows a polynomial.
        for (scale, (once, _)) in
            scales.iter_mut().zip(once.iter().zip(twice)).filter(|(_, (a, b))| b.abs() <= 16.0 * a.abs())
        {
            *scale = scale.max(finite(*once));
        }
        for round in 0..NUDGES {
            let nudged = self
                .evaluate(output, |value, at| value * (1.0 + STEP * (mix(round, at) as i64 as f64 / i64::MAX as f64)));
            for ((scale, nudged), expected) in scales.iter_mut().zip(nudged).zip(expected) {
                *scale = scale.max(finite(nudged - expected) / STEP);
            }
        }
        scales
    }
}
