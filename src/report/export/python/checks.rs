//! The lines around a script's call that make it fail where CUDA itself says nothing.

use std::ops::Range;

use super::{Script, joined};
use crate::findings::corpus::Saved;
use crate::model::op::{Role, TensorDecl};
use crate::model::tensor::{DType, Layout, Poison, Tensor, unravel};
use crate::model::verdict::{Effort, Kind, WrongElement};
use crate::reference::{Cropper, Part};
use crate::report::export::tensors;

/// The most parts of a huge case that a script compares.
const MAX_PARTS: usize = 6;

/// Nothing, if the block is all of a tensor of this shape.
fn subscript(block: &[Range<u64>], shape: &[u64]) -> String {
    let axis = |(range, &n): (&Range<u64>, &u64)| {
        if *range == (0..n) { ":".into() } else { format!("{}:{}", range.start, range.end) }
    };
    let all = joined(block.iter().zip(shape).map(axis));
    let short = all.trim_end_matches(", :");
    if short.len() > 1 { format!("[{short}]") } else { String::new() }
}

fn element(index: &[u64]) -> String {
    if index.is_empty() { String::new() } else { format!("{index:?}") }
}

/// The tolerance is rounded down, since a shrunk case is often just past it.
fn assert_within(seen: &str, right: &str, tolerance: f64) -> String {
    let exact = format!("{tolerance:.16e}");
    let atol = exact.split_once('e').map_or(exact.clone(), |(digits, power)| format!("{digits:.4}e{power}"));
    format!("torch.testing.assert_close({seen}, {right}, rtol=0, atol={atol}, equal_nan=True)")
}

impl Script<'_> {
    pub(super) fn preparation(&self, arguments: &str) -> Vec<String> {
        // With TF32, which is on by default there, cuDNN rounds otherwise and picks other kernels.
        let may_convolve = !self.target.is_built_in() || self.callable.code.to_string().contains("conv");
        let is_f32 = self.saved.case.dtype == DType::F32 && !self.target.manifest.precision(DType::F32).tf32;
        let is_exact = may_convolve && is_f32 && self.is_on_gpu;
        let exact = is_exact.then(|| "torch.backends.cudnn.allow_tf32 = False".into());
        // On the CPU the order of a sum, and so its error, depends on the number of threads.
        let serial =
            (!self.is_on_gpu && self.saved.finding.kind == Kind::Mismatch).then(|| "torch.set_num_threads(1)".into());
        exact.into_iter().chain(serial).chain(self.bait(arguments)).collect()
    }

    /// Values that make a stray or missing access show.
    fn bait(&self, arguments: &str) -> Vec<String> {
        match self.saved.finding.kind {
            // A read that strays far may land in another tensor, where no sanitizer objects.
            Kind::OutOfBounds if self.callable.cpu.is_some() => {
                let is_flat = |(_, decl): &(usize, &TensorDecl)| {
                    let tensor = &self.saved.case.tensors[&decl.name];
                    tensor.dtype.is_float() && tensor.layout.numel() > 1 << 20 && tensors::is_full(tensor)
                };
                let flat = self.with_role(Role::Input).filter(is_flat);
                let varied: Vec<_> = flat.map(|(_, decl)| format!("{}.data.uniform_(1, 9)", decl.name)).collect();
                let why = "# Equal values hide a stray read, so it runs again on others.";
                let first = [format!("run({arguments})"), why.into(), "torch.manual_seed(0)".into()];
                if varied.is_empty() { varied } else { [&first[..], &varied].concat() }
            }
            Kind::Unwritten => self.poisoned_cache(0),
            // What it objects to may be indices that another kernel has left unwritten, in a tensor that we never see.
            Kind::Assert => {
                let own = self.with_role(Role::Output).filter(|(index, _)| *index < self.callable.own);
                let elements: u64 = own.map(|(_, decl)| self.sizes.numel(decl)).sum();
                if elements >= 1 << 31 { self.poisoned_cache(elements * DType::I64.size()) } else { Vec::new() }
            }
            Kind::Mismatch if self.is_on_gpu => self.poisoned_offsets(),
            _ => Vec::new(),
        }
    }

    /// Covers all that the call writes, and `more` bytes.
    fn poisoned_cache(&self, more: u64) -> Vec<String> {
        let written = self.target.schema().tensors.iter().filter(|decl| decl.role != Role::Input);
        let bytes = more + written.map(|decl| self.sizes.bytes(decl) + 512).sum::<u64>();
        vec![
            "# The caching allocator then hands out memory that holds NaN.".into(),
            format!("torch.full([{bytes}], 255, dtype=torch.uint8, device={})", self.device()),
        ]
    }

    /// New memory often holds zeros, which can hide a read from a rounded address.
    fn poisoned_offsets(&self) -> Vec<String> {
        let lines = self.with_role(Role::Input).filter_map(|(_, TensorDecl { name, .. })| {
            let Tensor { layout: Layout { offset, .. }, dtype, .. } = &self.saved.case.tensors[name];
            let line = format!("{name}.data.as_strided([{offset}], [1], 0).fill_(torch.nan)");
            (*offset > 0 && dtype.is_float() && !self.saved.finding.elements.is_empty()).then_some(line)
        });
        let mut lines = lines.peekable();
        let why = lines.peek().map(|_| "# A read before the first element then shows.".into());
        why.into_iter().chain(lines).collect()
    }

    /// What lay around an input on the CPU, where no sanitizer sees a stray read, if a wrong value may come from there.
    /// Shrinking leaves other poison than NaN only where the failure needs it.
    pub(super) fn poison_around(&self, dtype: DType) -> Option<String> {
        let (finding, poison) = (&self.saved.finding, self.saved.case.placement.poison);
        let may_show = finding.kind == Kind::Mismatch && (poison != Poison::Nan || finding.message.contains(" is NaN"));
        let bits = dtype.truncate(Poison::word(poison.pattern(false, 1), dtype));
        (may_show && dtype.is_float() && !self.is_on_gpu).then(|| tensors::element(dtype, bits))
    }

    /// Whether a check may run the case on the CPU.
    pub(super) fn needs_reference(&self) -> bool {
        let finding = &self.saved.finding;
        matches!(finding.kind, Kind::Mismatch | Kind::Unwritten | Kind::OutOfBounds) || !finding.elements.is_empty()
    }

    /// Runs a part of the case on the CPU.
    fn reference(&self, part: &Part) -> String {
        let input = |(index, decl): (usize, &TensorDecl)| {
            let tensor = &self.saved.case.tensors[&decl.name];
            format!("on_cpu({}{})", decl.name, subscript(&part.slices[index], &tensor.layout.shape))
        };
        let (header, whole) = (&self.function()[0], self.offered(&self.sizes, &[]));
        let changed = self.offered(&part.sizes, &part.firsts).into_iter().filter(|size| !whole.contains(size));
        let others = [("device", "\"cpu\""), ("dtype", "torch.float64"), ("reference", "True")];
        let given = changed.chain(others.map(|(name, value)| (name.into(), value.into())));
        let given =
            given.filter(|(name, _)| header.contains(&format!(" {name}=")) || header.contains(&format!("({name}=")));
        let given = given.map(|(name, value)| format!("{name}={value}"));
        format!("want = run({})", joined(self.with_role(Role::Input).map(input).chain(given)))
    }

    pub(super) fn checks(&self) -> Vec<String> {
        let Saved { finding, case, .. } = self.saved;
        let outputs: Vec<usize> = self.with_role(Role::Output).map(|(index, _)| index).collect();
        let got = |output: usize| outputs.iter().position(|&own| own == output).unwrap_or(0);
        let cropper = Cropper::new(&self.target.manifest, case, &self.sizes, outputs.clone(), Effort::Quick);
        let has_cpu = self.callable.cpu.is_some();
        let named = finding.buffer.as_ref().and_then(|name| Some((name, self.target.schema().tensor_index(name)?)));
        match (finding.kind, named, finding.elements.first()) {
            (Kind::Mismatch | Kind::Unwritten, Some((_, output)), wrong)
                if has_cpu && self.target.schema().tensors[output].any_shape =>
            {
                let pick = wrong.map_or(".shape".into(), |wrong| format!(".flatten()[{}].item()", wrong.flat));
                let (at, tolerance) = (got(output), wrong.map_or(0.0, |wrong| wrong.tolerance));
                let check = assert_within(&format!("got[{at}]{pick}"), &format!("want[{at}]{pick}"), tolerance);
                cropper.sample().iter().map(|part| self.reference(part)).chain([check]).collect()
            }
            (_, Some((name, output)), Some(WrongElement { flat, expected, tolerance, .. })) => {
                let shape = &case.tensors[name].layout.shape;
                let index = &unravel(*flat, shape)[..shape.len()];
                let part = cropper.holding(output, index).filter(|_| has_cpu);
                let right = part.as_ref().map_or(tensors::number(expected), |part| {
                    let within: Vec<u64> =
                        index.iter().zip(&part.slices[output]).map(|(i, slice)| i - slice.start).collect();
                    format!("want[{}]{}.item()", got(output), element(&within))
                });
                let seen = format!("got[{}]{}.item()", got(output), element(index));
                part.iter().map(|part| self.reference(part)).chain([assert_within(&seen, &right, *tolerance)]).collect()
            }
            (Kind::Mismatch, Some((name, output)), None) => {
                let (shape, dtype) = (&case.tensors[name].layout.shape, tensors::dtype(case.tensors[name].dtype));
                vec![
                    format!("assert torch.is_tensor(got[{}]), \"{name} is no tensor\"", got(output)),
                    format!("assert (list(got[{0}].shape), got[{0}].dtype) == ({shape:?}, {dtype})", got(output)),
                ]
            }
            (Kind::Unwritten, Some((name, output)), None) => {
                let sign = if case.tensors[name].dtype.is_float() { "isnan()" } else { "eq(-1)" };
                vec![format!("assert not got[{}].{sign}.any(), \"{name} was not all written\"", got(output))]
            }
            (Kind::InputModified, ..) => {
                let same = |(_, decl): (usize, &TensorDecl)| {
                    format!("({}, {})", decl.name, tensors::expression(&case.tensors[&decl.name], self.device()))
                };
                vec![format!("assert all(a.equal(b) for a, b in [{}])", joined(self.with_role(Role::Input).map(same)))]
            }
            // Memory that a stray access lands in may be mapped, and then only the values tell.
            (Kind::OutOfBounds, ..) if has_cpu && self.with_role(Role::Output).all(|(_, decl)| !decl.any_shape) => {
                let output =
                    named.map(|(_, index)| index).filter(|index| outputs.contains(index)).unwrap_or(outputs[0]);
                let parts = cropper.sample();
                let kept = parts.iter().filter_map(|part| Some((part, part.kept_of(output)?)));
                let compared = kept.take(MAX_PARTS).flat_map(|(part, kept)| {
                    let (slices, shape) =
                        (&part.slices[output], &case.tensors[&self.target.schema().tensors[output].name].layout.shape);
                    let inner = subscript(kept, &part.sizes.shape(&self.target.schema().tensors[output]));
                    let seen = format!("got[{}]{}{inner}", got(output), subscript(slices, shape));
                    [self.reference(part), format!("assert_near({seen}, want[{}]{inner})", got(output))]
                });
                compared.collect()
            }
            _ => Vec::new(),
        }
    }
}
