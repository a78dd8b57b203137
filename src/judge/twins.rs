//! With no reference, a kernel is compared with itself: on the same values in a plain layout, and
//! on the same case again.
//!
//! Sound kernels round differently from run to run, and by layout. So a difference is measured
//! against what nudging the inputs, by far more than a rounding, does to the same element.

use std::sync::Arc;

use super::{MAX_LISTED, Options, Outcome, judge_once, read_outputs};
use crate::case::{Case, Placement};
use crate::device::Device;
use crate::error::Result;
use crate::op::Role;
use crate::target::Target;
use crate::tensor::{DType, Fill, Layout, Tensor, mix, unravel};
use crate::verdict::{Failure, Kind, OutputBits, Verdict, WrongElement};

/// A tie that these many nudges all leave alone is rare enough to ignore.
const NUDGES: u64 = 16;

pub(super) struct Twins<'a> {
    pub device: &'a mut dyn Device,
    pub target: &'a Arc<Target>,
    pub case: &'a Case,
    pub options: Options,
}

impl Twins<'_> {
    /// The device must just have run the case.
    pub fn compare(&mut self) -> Result<Option<Failure>> {
        let case = self.case;
        let is_plain = |tensor: &Tensor| tensor.layout.is_row_major() && tensor.layout.offset == 0;
        if self.device.is_deterministic() && case.tensors.values().all(is_plain) {
            return Ok(None);
        }
        let Some(first) = self.read()? else { return Ok(None) };
        let mut twins = Vec::new();
        let sums_coarsely = self.target.manifest().accumulator(case.dtype).size() < 4;
        let is_short = |tensor: &Tensor| tensor.layout.span() <= MAX_LISTED;
        if !(self.device.is_deterministic() || sums_coarsely) && case.tensors.values().all(is_short) {
            // Other poison also exposes a stray read whose value reaches an output.
            let placement = Placement { poison: case.placement.poison.next(), ..case.placement };
            twins.push((Kind::Nondeterministic, "in a second run", Case { placement, ..case.clone() }));
        }
        if !case.tensors.values().all(is_plain) {
            twins.push((Kind::Mismatch, "with the same values in contiguous tensors", contiguous(case)));
        }
        for (kind, how, twin) in twins {
            let Some(second) = self.run(&twin)? else { continue };
            if let Some((output, at)) = self.real_difference(&twin, kind, &first, &second)? {
                let ((name, ours), (_, theirs)) = (&first[output], &second[output]);
                let Tensor { dtype, layout: Layout { shape, .. }, .. } = &case.tensors[name];
                let index = &unravel(at as u64, shape)[..shape.len()];
                let message =
                    format!("`{name}`{index:?} is {}, and {} {how}", dtype.show(ours[at]), dtype.show(theirs[at]));
                let (expected, tolerance) =
                    (dtype.show(theirs[at]), (distance(*dtype, ours[at], theirs[at]) / 2.0).min(f64::MAX));
                let element = WrongElement { output: name.clone(), flat: at as u64, expected, tolerance };
                let elements = if kind == Kind::Mismatch { vec![element] } else { Vec::new() };
                return Ok(Some(Failure { elements, ..Failure::new(kind, message).of(name) }));
            }
        }
        Ok(None)
    }

    /// `None` unless the run passes whole. A twin that fails is a case for the campaign to find.
    fn run(&mut self, case: &Case) -> Result<Option<OutputBits>> {
        if self.device.is_spent() {
            return Ok(None);
        }
        match judge_once(self.device, self.target, case, self.options)? {
            Outcome::Verdict(Verdict::Pass(checked)) if checked.partial.is_none() => self.read(),
            _ => Ok(None),
        }
    }

    fn read(&mut self) -> Result<Option<OutputBits>> {
        let (schema, mut outputs) = (self.target.space.schema(), read_outputs(self.device, self.target, self.case)?);
        // The rows of an output whose length depends on the data may come in any order.
        let is_ordered = |name: &str| schema.tensors.iter().any(|decl| decl.name == name && decl.rows_used.is_none());
        outputs.iter_mut().for_each(|outputs| outputs.retain(|(name, _)| is_ordered(name)));
        Ok(outputs)
    }

    /// The first output and element at which the two differ by more than rounding can explain.
    fn real_difference(
        &mut self,
        twin: &Case,
        kind: Kind,
        first: &OutputBits,
        second: &OutputBits,
    ) -> Result<Option<(usize, usize)>> {
        let (case, mut suspects) = (self.case, Vec::new());
        let gap = |output: usize, at: usize, other: &OutputBits| {
            let (name, bits) = &second[output];
            distance(case.tensors[name].dtype, bits[at], other[output].1[at])
        };
        for (output, (name, bits)) in first.iter().enumerate() {
            let dtype = case.tensors[name].dtype;
            let magnitudes = bits.iter().map(|&bits| dtype.decode(bits).abs()).filter(|value| value.is_finite());
            let slack = magnitudes.fold(0.0, f64::max) * dtype.roundoff().sqrt() + dtype.underflow();
            let excess = (0..bits.len()).map(|at| (output, at, gap(output, at, first) - slack));
            suspects.extend(excess.filter(|(.., excess)| *excess > 0.0));
        }
        // Results that vary wildly vary as much under a nudge, so a repeat need only come near it.
        let factor = if kind == Kind::Nondeterministic { 0.25 } else { 4.0 };
        for round in 0..NUDGES {
            if suspects.is_empty() {
                break;
            }
            let Some(nudged) = self.run(&self.nudged(twin, round))? else { return Ok(None) };
            suspects.retain(|&(output, at, excess)| excess > factor * gap(output, at, &nudged));
        }
        Ok(suspects.first().map(|&(output, at, _)| (output, at)))
    }

    /// The case with each float input changed at random in the lower half of its digits.
    fn nudged(&self, case: &Case, round: u64) -> Case {
        let mut nudged = case.clone();
        for decl in self.target.space.schema().operands().filter(|decl| decl.ranges.is_empty()) {
            let tensor = &mut nudged.tensors[&decl.name];
            let (dtype, span) = (tensor.dtype, tensor.layout.span());
            let nudge = |at: u64| {
                let random = mix(round, at) as i64 as f64 / i64::MAX as f64;
                dtype.encode(dtype.decode(tensor.bits(at)) * (1.0 + random * dtype.roundoff().sqrt()))
            };
            if decl.role == Role::Input && dtype.is_float() && span > 0 {
                let fill = Fill::literal(dtype, (0..span).map(nudge).collect());
                *tensor = Tensor::new(dtype, tensor.layout.clone(), Some(fill));
            }
        }
        nudged
    }
}

/// Infinite where only one of the two is NaN.
fn distance(dtype: DType, a: u64, b: u64) -> f64 {
    let (x, y) = (dtype.decode(a), dtype.decode(b));
    match (x - y).abs() {
        _ if a == b || x == y && dtype.is_float() || x.is_nan() && y.is_nan() => 0.0,
        gap if gap.is_nan() => f64::INFINITY,
        gap => gap.max(if dtype.is_float() { 0.0 } else { 1.0 }),
    }
}

/// The same values in contiguous tensors.
fn contiguous(case: &Case) -> Case {
    let mut plain = case.clone();
    for tensor in plain.tensors.values_mut() {
        let Some(layout) = Layout::contiguous(&tensor.layout.shape) else { continue };
        *tensor = if tensor.fill.is_none() || tensor.layout.is_row_major() {
            Tensor { layout, ..tensor.clone() }
        } else {
            tensor.copied(layout, |_| {})
        };
    }
    plain
}
