//! Outputs that a Python reference computes whole.

use ndarray::Array1;
use rayon::prelude::*;

use super::{Comparison, Passed, Readback, Tally, windows};
use crate::error::Result;
use crate::manifest::Rule;
use crate::op::{Expected, Role, TensorDecl, Window};
use crate::python::{Answer, Array, Output, Reference, Request, Values};
use crate::tensor::Tensor;
use crate::verdict::Verdict;

/// The most elements in a case's inputs and outputs together: in a campaign, and for one case.
const MAX_QUICK: u64 = 1 << 21;
const MAX_THOROUGH: u64 = 1 << 27;
/// Only a case that the user asked about has a budget this large, however many cores there are.
const THOROUGH_BUDGET: u64 = 1 << 35;

/// An output as the device holds it, in row-major order.
#[derive(Default)]
struct Seen {
    bytes: Vec<u8>,
    unknown: Vec<bool>,
}

impl Comparison<'_> {
    pub(super) fn ask_python(&self, device: &mut dyn Readback, python: &Reference) -> Result<Verdict> {
        let thorough = self.budget >= THOROUGH_BUDGET;
        let elements: u64 = self.space.schema().operands().map(|decl| self.sizes.numel(decl)).sum();
        if elements > if thorough { MAX_THOROUGH } else { MAX_QUICK } {
            return self.without_values(device, "the case is too large for the Python reference".into());
        }
        let mut request = self.request(thorough)?;
        let mut seen = Vec::new();
        for (index, _, buffer) in self.outputs() {
            let output = read(device, index, &buffer.tensor)?;
            request.data.extend(&output.bytes);
            request.data.extend(output.unknown.iter().map(|&unknown| u8::from(unknown)));
            seen.push(output);
        }
        // A reference that follows the kernel's choices cannot follow unknown ones.
        let is_choice = |index: usize| !self.plan.buffers[index].tensor.dtype.is_float();
        if self.outputs().zip(&seen).any(|((index, ..), seen)| is_choice(index) && seen.unknown.contains(&true)) {
            return self.without_values(device, "the output is not known whole".into());
        }
        // Poison is no index, and would make such a reference raise in place of a finding.
        let answer = python.ask(&request).or_else(|error| match self.by_windows(device)? {
            Verdict::Fail(_) => Ok(Answer::Unchecked(String::new())),
            _ => Err(error),
        })?;
        let expected = match answer {
            Answer::Values(expected) => expected,
            Answer::Unchecked(why) => return self.without_values(device, why),
        };

        let mut passed = Passed::default();
        for (((index, decl, buffer), seen), expected) in self.outputs().zip(seen).zip(expected) {
            let Some(len) = self.used(device, decl, buffer)? else { continue };
            let tally = self.tally(index, len.min(expected.values.len() as u64), seen, &expected);
            if let Some(failure) = tally.failure(decl, buffer) {
                return Ok(failure.into());
            }
            passed.add(&tally, len);
        }
        Ok(passed.verdict())
    }

    /// Still finds elements that were never written.
    fn without_values(&self, device: &mut dyn Readback, why: String) -> Result<Verdict> {
        let mut verdict = self.by_windows(device)?;
        if let Verdict::Pass(checked) = &mut verdict {
            checked.partial = Some(why);
        }
        Ok(verdict)
    }

    fn request(&self, thorough: bool) -> Result<Request<'_>> {
        let (manifest, schema) = (&self.space.manifest, self.space.schema());
        let with_role = |role| schema.tensors.iter().enumerate().filter(move |(_, decl)| decl.role == role);
        // Unless the op says, any element may be a sum over all of the largest input.
        let largest = with_role(Role::Input).map(|(_, decl)| self.sizes.numel(decl)).max().unwrap_or(0);
        let output = |(index, decl): (usize, _)| {
            let array = self.array(decl);
            let terms = decl.terms.as_ref().map_or(Ok(largest.into()), |terms| terms.int(&self.sizes.0))?;
            Ok(Output {
                compared: self.outputs().any(|(compared, ..)| compared == index),
                bounded: array.dtype.is_float() && manifest.rules[index] != Rule::Exact,
                rows_used: decl.rows_used.is_some(),
                terms: terms.clamp(0, 1 << 40) as u64,
                roundoff: array.dtype.roundoff(),
                array,
            })
        };
        let slots = schema.scope.iter().map(String::as_str).zip(self.sizes.0.iter().copied());
        let mut data = Vec::new();
        with_role(Role::Input).for_each(|(_, decl)| append(&self.case.tensors[&decl.name], &mut data));
        Ok(Request {
            subject: self.case.to_string(),
            work: self.plan.work,
            thorough,
            sizes: slots.filter(|(name, _)| !name.contains(['.', '('])).collect(),
            roundoff: manifest.precision(self.case.dtype).overall(),
            inputs: with_role(Role::Input).map(|(_, decl)| self.array(decl)).collect(),
            outputs: with_role(Role::Output).map(output).collect::<Result<_>>()?,
            data,
        })
    }

    fn array<'a>(&self, decl: &'a TensorDecl) -> Array<'a> {
        Array { name: &decl.name, dtype: decl.dtype(self.case.dtype), shape: self.sizes.shape(decl) }
    }

    /// Compares the first `len` elements.
    fn tally(&self, index: usize, len: u64, mut seen: Seen, expected: &Values) -> Tally {
        let (buffer, rule) = (&self.plan.buffers[index], self.space.manifest.rules[index]);
        let (tensor, size) = (&buffer.tensor, buffer.tensor.dtype.size() as usize);
        for (unknown, &bound) in seen.unknown.iter_mut().zip(&expected.bounds) {
            *unknown |= f64::from_bits(bound).is_nan();
        }
        let element = |at: usize| match (expected.values[at], f64::from_bits(expected.bounds[at])) {
            (value, 0.0) if tensor.dtype.is_float() => Expected::Exact(f64::from_bits(value)),
            (value, bound) if tensor.dtype.is_float() => Expected::within(f64::from_bits(value), bound),
            (value, _) => Expected::Int(value as i64),
        };
        let pieces = windows::split(0..len, 1).into_par_iter().map(|range| {
            let (start, end) = (range.start as usize, range.end as usize);
            let values: Array1<Expected> = (start..end).map(|at| rule.apply(element(at))).collect();
            let window = Window { output: &buffer.name, tensor, range, seen: &seen.bytes[start * size..end * size] };
            Tally::of(&window, Some(&values), &seen.unknown[start..end], buffer)
        });
        pieces.reduce(Tally::default, Tally::merge)
    }
}

fn append(tensor: &Tensor, data: &mut Vec<u8>) {
    let (layout, size) = (&tensor.layout, tensor.dtype.size() as usize);
    let dense = layout.is_row_major();
    for flat in 0..layout.numel() {
        data.extend(&tensor.bits(if dense { flat } else { layout.offset_of_flat(flat) }).to_le_bytes()[..size]);
    }
}

fn read(device: &mut dyn Readback, buffer: usize, tensor: &Tensor) -> Result<Seen> {
    let mut seen = Seen::default();
    device.each(buffer, tensor.dtype, tensor.layout.numel(), |bits, unknown| {
        seen.bytes.extend(&bits.to_le_bytes()[..tensor.dtype.size() as usize]);
        seen.unknown.push(unknown);
        true
    })?;
    Ok(seen)
}
