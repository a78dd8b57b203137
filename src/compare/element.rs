//! Whether one element is right, and the count of those that are not.

use ndarray::Array1;

use crate::error::grouped;
use crate::op::{Expected, Window};
use crate::target::Buffer;
use crate::tensor::{DType, unravel};
use crate::verdict::{Checked, Failure, Kind, Verdict, WrongElement};

const EXAMPLES: usize = 4;

#[derive(Default)]
pub(super) struct Tally {
    pub checked: u64,
    pub wrong: u64,
    /// The first wrong elements: position, bits, and what was expected if there is a reference.
    examples: Vec<(u64, u64, Option<Expected>)>,
    reals: bool,
    rules_out_zero: bool,
}

/// `bound` leaves out the result's own rounding, which is added here.
#[inline]
fn allowed(value: f64, bound: f64, dtype: DType) -> f64 {
    bound + (value.abs() + bound) * dtype.roundoff() + dtype.underflow()
}

#[inline]
fn accepts(expected: Expected, dtype: DType, bits: u64) -> bool {
    let (value, bound) = match expected {
        Expected::Int(value) => return dtype.decode_int(bits) == value,
        Expected::Real { value, bound } => (value, bound),
    };
    let seen = dtype.decode(bits);
    if seen == value || (seen.is_nan() && value.is_nan()) {
        return true;
    }
    if bound == 0.0 {
        return seen == dtype.decode(dtype.encode(value));
    }
    let overflows = || seen.is_infinite() && seen == dtype.decode(dtype.encode(value + bound.copysign(value)));
    (value.is_finite() && (seen - value).abs() <= allowed(value, bound, dtype)) || overflows()
}

impl Tally {
    /// With no reference, an element is wrong only if it still holds its poison.
    pub fn of(window: &Window, expected: Option<&Array1<Expected>>, unknown: &[bool], buffer: &Buffer) -> Self {
        let dtype = buffer.tensor.dtype;
        let poison = buffer.tensor.fill.is_none().then_some(dtype.truncate(buffer.poison));
        let mut tally = Self::default();
        for (i, flat) in window.range.clone().enumerate().filter(|(i, _)| unknown.get(*i) != Some(&true)) {
            let (bits, expected) = (dtype.load(window.seen, i), expected.map(|expected| expected[i]));
            tally.checked += 1;
            if let Some(expected) = expected.filter(|_| !tally.rules_out_zero) {
                tally.reals |= dtype.is_float();
                tally.rules_out_zero = !accepts(expected, dtype, 0);
            }
            if !expected.map_or(Some(bits) != poison, |expected| accepts(expected, dtype, bits)) {
                tally.wrong += 1;
                if tally.examples.len() < EXAMPLES {
                    tally.examples.push((flat, bits, expected));
                }
            }
        }
        tally
    }

    pub fn merge(mut self, later: Self) -> Self {
        self.checked += later.checked;
        self.wrong += later.wrong;
        self.reals |= later.reals;
        self.rules_out_zero |= later.rules_out_zero;
        self.examples.extend(later.examples);
        self.examples.truncate(EXAMPLES);
        self
    }

    /// The verdict when none of the checked elements, out of `total`, is wrong.
    pub fn pass(&self, total: u64) -> Verdict {
        let partial = if self.checked < total {
            Some("only part of the output was compared".into())
        } else {
            (self.reals && !self.rules_out_zero).then(|| "an output of zeros would have passed".into())
        };
        Verdict::Pass(Checked { elements: self.checked, total, partial, rejected: None })
    }

    pub fn failure(&self, buffer: &Buffer) -> Option<Failure> {
        let (name, tensor) = (&buffer.name, &buffer.tensor);
        let (dtype, shape) = (tensor.dtype, &tensor.layout.shape);
        let unwritten = |bits| tensor.fill.is_none() && bits == dtype.truncate(buffer.poison);
        let describe = |&(flat, bits, expected): &(u64, u64, Option<Expected>)| {
            let element = format!("`{name}`{:?}", &unravel(flat, shape)[..shape.len()]);
            let expected = match expected {
                Some(Expected::Int(value)) if !unwritten(bits) => value.to_string(),
                Some(Expected::Real { value, bound }) if !unwritten(bits) => {
                    let shown = if dtype == DType::F64 { dtype } else { DType::F32 };
                    let value = shown.show(shown.encode(value));
                    if bound > 0.0 { format!("{value} within {bound:.1e}") } else { value }
                }
                _ => return format!("{element} was never written"),
            };
            format!("{element} is {}, expected {expected}", dtype.show(bits))
        };
        let (first, others) = self.examples.split_first()?;
        let kind = if unwritten(first.1) { Kind::Unwritten } else { Kind::Mismatch };
        let mut failure = Failure::new(kind, describe(first)).of(name);
        failure.notes.extend(others.iter().map(describe));
        let element = |&(flat, _, expected): &(u64, u64, Option<Expected>)| {
            let (expected, tolerance) = match expected? {
                Expected::Int(value) => (value.to_string(), 0.0),
                Expected::Real { value, bound: 0.0 } => (format!("{:?}", dtype.decode(dtype.encode(value))), 0.0),
                Expected::Real { value, bound } => (format!("{value:?}"), allowed(value, bound, dtype)),
            };
            tolerance.is_finite().then(|| WrongElement { output: name.clone(), flat, expected, tolerance })
        };
        failure.elements = self.examples.iter().filter_map(element).collect();
        Some(failure.note(format!(
            "{} wrong among the {} elements compared",
            grouped(self.wrong),
            grouped(self.checked)
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bounds_allow_rounding_and_no_more() {
        let near =
            |value, bound, dtype: DType, seen| accepts(Expected::Real { value, bound }, dtype, dtype.encode(seen));
        assert!(near(1.0, 1e-6, DType::F32, 1.0 + 1e-6));
        assert!(!near(1.0, 1e-6, DType::F32, 1.0 + 2e-6));
        assert!(!near(3.0, 0.0, DType::F32, 3.0 + 3e-7));
        assert!(near(2049.0, 0.0, DType::F16, 2048.0));
        assert!(near(1e-42, 1e-49, DType::F32, 0.0));
        assert!(near(7e4, 1.0, DType::F16, f64::INFINITY));
        assert!(!near(6e4, 1.0, DType::F16, f64::INFINITY));
        assert!(near(f64::NAN, 0.0, DType::F32, f64::NAN));
        assert!(!near(1.0, 1e9, DType::F32, f64::NAN));
        assert!(!near(f64::INFINITY, f64::INFINITY, DType::F32, 1.0));
    }
}
