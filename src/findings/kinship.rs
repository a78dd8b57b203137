//! When two findings are one defect although their signatures differ.

use std::collections::BTreeSet;

use super::corpus::Saved;
use super::signature::{Need, Signature, WRAPS, WRAPS_FROM, onset, share_a_kernel, stem};
use crate::model::case::Case;
use crate::model::tensor::Tensor;
use crate::model::verdict::{Failure, Kind};

#[derive(Clone, Copy)]
pub struct Seen<'a> {
    pub target: &'a str,
    pub saved: &'a Saved,
    pub signature: &'a Signature,
}

pub fn have_one_cause(a: Seen, b: Seen) -> bool {
    repeats(a, b) || repeats(b, a) || share_a_wrapped_offset(a, b) || a.target == b.target && have_one_trigger(a, b)
}

/// Whether `one` is in one of several kernels, and may be in `other`'s.
pub fn may_be(one: Seen, other: Seen) -> bool {
    let (own, theirs) = (one.signature, other.signature);
    own.is_alike(theirs)
        && own.backward == theirs.backward
        && may_share_a_kernel(&one.saved.finding, &other.saved.finding)
}

/// Whether `one` is `other`'s defect, seen less exactly or in a sibling kernel.
fn repeats(one: Seen, other: Seen) -> bool {
    let (own, theirs) = (one.signature, other.signature);
    one.saved.explanation.unfinished && own.may_shrink_to(theirs)
        || one.saved.case.op == other.saved.case.op && own.is_variant_of(theirs)
        || own.is_fluke_of(theirs)
        || own.shares_a_library_error(theirs)
        || own.shares_a_wild_address(theirs)
}

/// An offset that wraps to below 0 strays, and one that wraps further leaves an element unwritten. A long dim or
/// parameter may have been cut before any offset was computed, and a wrong value may come from a long sum.
fn share_a_wrapped_offset(a: Seen, b: Seen) -> bool {
    let is_by_offset = |Seen { saved, signature, .. }: Seen| {
        let has_other_cause = signature.needs.contains(&Need::Parameter) || has_long_dim(saved);
        matches!(signature.kind, Kind::OutOfBounds | Kind::Unwritten) && signature.wraps() && !has_other_cause
    };
    is_by_offset(a) && is_by_offset(b) && a.signature.is_in_the_kernel_of(b.signature)
}

/// For two findings in one target: whether the same thing in their cases sets both off.
fn have_one_trigger(a: Seen, b: Seen) -> bool {
    let rules = [share_a_thread, share_a_long_dim, share_a_large_case, share_a_misalignment];
    rules.iter().any(|rule| rule(a.saved, b.saved))
        || share_a_layout(a, b)
        || a.signature.shares_a_wrapped_grid(b.signature) && has_long_dim(a.saved) == has_long_dim(b.saved)
}

/// One missing check shows at each line that it should have guarded, in one thread of one case.
fn share_a_thread(a: &Saved, b: &Saved) -> bool {
    fn thread(Saved { case, finding, explanation, .. }: &Saved) -> Option<impl PartialEq> {
        let site = finding.sites.first().filter(|_| matches!(finding.kind, Kind::OutOfBounds | Kind::Misaligned))?;
        Some((finding.kind, &case.dims, &case.params, &explanation.needs, &site.kernel, site.block, site.thread))
    }
    thread(a).is_some() && thread(a) == thread(b)
}

/// Whether `vague`, which is in one of several kernels, has `other`'s among them, or the same ones.
fn may_share_a_kernel(vague: &Failure, other: &Failure) -> bool {
    let stems = |names: &[String]| BTreeSet::from_iter(names.iter().map(|name| stem(name)));
    let own = stems(&vague.among);
    !own.is_empty() && other.kernel.as_ref().map_or(own == stems(&other.among), |kernel| own.contains(&stem(kernel)))
}

/// Whether both have one dim that does not fit in 32 bits, and the same one. Code that cuts it there goes wrong in
/// another way at each value: a wrong shape, a rejected launch, a division by 0. An exception gives its own cause.
fn share_a_long_dim(a: &Saved, b: &Saved) -> bool {
    fn long(saved: &Saved) -> Vec<&String> {
        saved.case.dims.iter().filter(|(_, n)| **n > i32::MAX.into()).map(|(name, _)| name).collect()
    }
    let (ours, theirs) = (&a.finding, &b.finding);
    let in_one_file = ours.kernel_file.is_some() && ours.kernel_file == theirs.kernel_file;
    let is_plain = |it: &Saved| it.finding.kind != Kind::Exception && it.finding.sites.is_empty() && !is_rounded_up(it);
    let is_one_place =
        in_one_file || share_a_kernel(ours, theirs).unwrap_or(ours.is_backward() == theirs.is_backward());
    long(a).len() == 1 && long(a) == long(b) && is_plain(a) && is_plain(b) && is_one_place
}

/// Whether a launch is rejected just below a multiple of 2^32, where a count wraps once it is rounded up to whole blocks.
fn is_rounded_up(saved: &Saved) -> bool {
    let is_just_below = |n: &i64| *n as u32 > u32::MAX - (1 << 16);
    saved.finding.kind == Kind::Launch && saved.case.dims.values().any(is_just_below)
}

/// Whether it has a dim near 2^31 or above.
fn has_long_dim(saved: &Saved) -> bool {
    saved.case.dims.values().any(|n| n.unsigned_abs() > 1 << 30)
}

/// Whether one large case has shown both, in one pass. It was not shrunk, or the two would have parted.
fn share_a_large_case(a: &Saved, b: &Saved) -> bool {
    a.case == b.case
        && a.finding.sites.is_empty()
        && b.finding.sites.is_empty()
        && onset(a) >= WRAPS_FROM
        && a.finding.is_backward() == b.finding.is_backward()
}

/// Whether one is a misaligned access, and both have a small case with a tensor that is not aligned.
/// A kernel that takes alignment for granted faults, or rounds the address down.
fn share_a_misalignment(a: &Saved, b: &Saved) -> bool {
    let is_off = |it: &Saved| {
        let is_symptom = matches!(it.finding.kind, Kind::Misaligned | Kind::Mismatch) && it.finding.sites.is_empty();
        is_symptom && onset(it) < 1 << 15 && !it.case.tensors.values().all(Tensor::is_aligned)
    };
    [a.finding.kind, b.finding.kind].contains(&Kind::Misaligned) && is_off(a) && is_off(b)
}

/// Whether both passes are wrong at one least case, which needs its strides, and no kernel tells them apart.
/// Two unrelated bugs often share a least case that needs nothing.
fn share_a_layout(a: Seen, b: Seen) -> bool {
    let is_vague = |Signature { kind, op, needs, .. }: &Signature| {
        *kind == Kind::Mismatch && op.is_some() && needs.contains(&Need::Strides)
    };
    let (ours, theirs) = (&a.saved.case, &b.saved.case);
    let layouts = |case: &Case| Vec::from_iter(case.tensors.values().map(|tensor| tensor.layout.clone()));
    let is_one_case =
        ours.params == theirs.params && ours.choices == theirs.choices && layouts(ours) == layouts(theirs);
    is_vague(a.signature) && is_vague(b.signature) && is_one_case
}

impl Signature {
    /// Whether `other` may be what this one would be, had its case been shrunk to the end.
    fn may_shrink_to(&self, other: &Self) -> bool {
        let rest = |it: &Self| Self { threshold: None, needs: Vec::new(), backward: false, ..it.clone() };
        self.is_named() && self.is_alike(other) && rest(self) == rest(other)
    }

    fn is_named(&self) -> bool {
        self.op.is_none() && self.place.is_empty()
    }

    fn wraps(&self) -> bool {
        self.threshold == Some(WRAPS) && !matches!(self.kind, Kind::Launch | Kind::Exception | Kind::Misaligned)
    }

    /// An index that wraps is a defect of its own, beside one that small cases show in the same kernel. So is
    /// one that a parameter alone makes wrap.
    fn is_alike(&self, other: &Self) -> bool {
        let cause = |it: &Self| it.wraps().then(|| it.needs.contains(&Need::Parameter));
        self.kind == other.kind && cause(self) == cause(other)
    }

    /// Whether this failure did not repeat, and `other` is in its kernel at such sizes.
    fn is_fluke_of(&self, other: &Self) -> bool {
        self.kind == Kind::Nondeterministic && other.kind != Kind::Launch && self.is_in_the_kernel_of(other)
    }

    /// Whether the kernels are two forms of one op, as for two layouts or both passes. Near 2^31 each pass has
    /// its own host code, and each kernel counts its own offsets.
    fn is_variant_of(&self, other: &Self) -> bool {
        let is_alike = self.file.is_some() && self.file == other.file && self.is_alike(other);
        let is_one_pass = self.backward == other.backward;
        let is_one_size = (self.threshold, &self.needs) == (other.threshold, &other.needs);
        is_alike
            && match (self.threshold.max(other.threshold), self.kind) {
                (_, Kind::Exception) => is_one_pass,
                (Some(WRAPS), kind) => kind == Kind::Launch && is_one_pass && is_one_size,
                _ => is_one_pass || is_one_size,
            }
    }

    /// An address from an index that has wrapped may be misaligned as well as out of bounds.
    fn shares_a_wild_address(&self, other: &Self) -> bool {
        let is_wild = self.kind == Kind::Misaligned && other.kind == Kind::OutOfBounds && other.wraps();
        is_wild && self.is_in_the_kernel_of(other)
    }

    /// At such sizes, too.
    fn is_in_the_kernel_of(&self, other: &Self) -> bool {
        let place = |it: &Self| (it.kernel.clone(), it.file.clone(), it.threshold);
        self.kernel.is_some() && place(self) == place(other)
    }

    /// A grid that is computed in 32 bits is rejected at some sizes, and too small at others.
    fn shares_a_wrapped_grid(&self, other: &Self) -> bool {
        let is_grid = |it: &Self| it.threshold == Some(WRAPS) && matches!(it.kind, Kind::Launch | Kind::Unwritten);
        let is_one_kernel = self.kernel.as_ref().zip(other.kernel.as_ref()).is_none_or(|(a, b)| a == b);
        is_grid(self) && is_grid(other) && self.kind != other.kind && self.backward == other.backward && is_one_kernel
    }

    /// A library's error names the call that met it, which varies with the dtype and the op. What stays the same
    /// is its status, or else the C++ namespace of the function that it starts with.
    fn shares_a_library_error(&self, other: &Self) -> bool {
        fn origin(it: &Signature) -> Option<&str> {
            let text = it.error.as_ref()?;
            let namespace = || Some(text.split([' ', '<']).next()?.rsplit_once("::")?.0);
            text.split_whitespace().find(|word| word.contains("_STATUS_")).or_else(namespace)
        }
        let is_shared = self.op.is_none() && other.op.is_none() && self.threshold == other.threshold;
        is_shared && origin(self).is_some() && origin(self) == origin(other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::tensor::Layout;
    use crate::model::verdict::Site;

    fn of(kernel: &str, kind: Kind, threshold: Option<u32>) -> Signature {
        let (file, place, op, backward, needs, switches, error) = Default::default();
        Signature { kernel: Some(kernel.into()), file, kind, place, threshold, op, backward, needs, switches, error }
    }

    #[test]
    fn an_unshrunk_finding_may_be_a_smaller_one_of_its_kernel_unless_an_index_has_wrapped() {
        assert!(of("a", Kind::Launch, Some(WRAPS)).may_shrink_to(&of("a", Kind::Launch, Some(16))));
        assert!(of("a", Kind::Mismatch, Some(16)).may_shrink_to(&of("a", Kind::Mismatch, None)));
        assert!(!of("a", Kind::Launch, Some(WRAPS)).may_shrink_to(&of("b", Kind::Launch, Some(16))));
        assert!(!of("a", Kind::OutOfBounds, Some(WRAPS)).may_shrink_to(&of("a", Kind::OutOfBounds, None)));
        let by_size = of("a", Kind::OutOfBounds, Some(WRAPS));
        let with = |need| by_size.may_shrink_to(&Signature { needs: vec![need], ..by_size.clone() });
        assert!(with(Need::Strides) && !with(Need::Parameter));
    }

    #[test]
    fn a_failure_that_did_not_repeat_belongs_to_another_in_its_kernel() {
        let (once, stray) = (of("a", Kind::Nondeterministic, Some(WRAPS)), of("a", Kind::OutOfBounds, Some(WRAPS)));
        assert!(once.is_fluke_of(&stray) && !stray.is_fluke_of(&once));
        assert!(
            !once.is_fluke_of(&of("b", Kind::OutOfBounds, Some(WRAPS)))
                && !once.is_fluke_of(&of("a", Kind::Mismatch, None))
        );
    }

    #[test]
    fn two_kernels_of_one_file_share_a_defect_unless_each_counts_its_offsets() {
        let in_file =
            |kernel, threshold| Signature { file: Some("pool.cu".into()), ..of(kernel, Kind::Mismatch, threshold) };
        assert!(in_file("a", None).is_variant_of(&in_file("b", Some(16))));
        assert!(!in_file("a", Some(WRAPS)).is_variant_of(&in_file("b", Some(WRAPS))));
        let raised =
            |text: &str| Signature { kind: Kind::Exception, error: Some(text.into()), ..in_file("", Some(WRAPS)) };
        assert!(raised("too many inputs").is_variant_of(&raised("too many outputs")));
        let backward = |threshold| Signature { backward: true, ..in_file("b", threshold) };
        assert!(in_file("a", None).is_variant_of(&backward(None)));
        assert!(!in_file("a", None).is_variant_of(&backward(Some(16))));
        let rejected = |it| Signature { kind: Kind::Launch, ..it };
        let others = [in_file("b", Some(WRAPS)), in_file("b", None), backward(Some(WRAPS))].map(rejected);
        assert_eq!(others.map(|it| rejected(in_file("a", Some(WRAPS))).is_variant_of(&it)), [true, false, false]);
        assert!(!of("a", Kind::Mismatch, None).is_variant_of(&of("b", Kind::Mismatch, None)));
    }

    #[test]
    fn a_wrapped_grid_is_one_kernels() {
        let [rejected, short, other] = [("a", Kind::Launch), ("a", Kind::Unwritten), ("b", Kind::Unwritten)]
            .map(|(kernel, kind)| of(kernel, kind, Some(WRAPS)));
        assert!(rejected.shares_a_wrapped_grid(&short) && !rejected.shares_a_wrapped_grid(&other));
    }

    #[test]
    fn one_status_of_a_library_is_one_defect_in_any_call() {
        let raised = |text: &str| Signature { error: Some(text.into()), ..of("", Kind::Exception, Some(WRAPS)) };
        let first = raised("CUBLAS_STATUS_INTERNAL_ERROR in `gemm`");
        assert!(first.shares_a_library_error(&raised("CUBLAS_STATUS_INTERNAL_ERROR in `gemv`")));
        assert!(!first.shares_a_library_error(&raised("CUBLAS_STATUS_INVALID_VALUE in `gemm`")));
        assert!(!first.shares_a_library_error(&Signature { threshold: None, ..first.clone() }));
        assert!(!raised("too wide").shares_a_library_error(&raised("too tall")));
        let checked = raised("lib::blas::gemm<lib::Half> has a long stride");
        assert!(checked.shares_a_library_error(&raised("lib::blas::gemv<float> has a long step")));
        assert!(!checked.shares_a_library_error(&raised("lib::fft::plan<lib::Half> has a long stride")));
    }

    #[test]
    fn a_misaligned_access_is_a_stray_one_of_its_kernel_only_near_2_31() {
        let is_shared = |kernel, threshold| {
            of("a", Kind::Misaligned, threshold).shares_a_wild_address(&of(kernel, Kind::OutOfBounds, threshold))
        };
        assert_eq!(
            [is_shared("a", Some(WRAPS)), is_shared("b", Some(WRAPS)), is_shared("a", None)],
            [true, false, false]
        );
    }

    #[test]
    fn the_symptoms_of_one_long_dim_are_one_defect_unless_they_are_in_two_files() {
        let saved = |dim: &str, kind, kernel: Option<(&str, &str)>| {
            let (kernel, kernel_file) = kernel.map(|(name, file)| (name.into(), file.into())).unzip();
            let resize =
                |case: &mut Case| case.dims.iter_mut().for_each(|(name, n)| *n = if name == dim { 1 << 32 } else { 1 });
            scan(resize, Failure { kernel, kernel_file, ..Failure::new(kind, "") })
        };
        let others = [
            saved("inner", Kind::Crash, None),
            saved("inner", Kind::Mismatch, Some(("b", "scan.cu"))),
            saved("inner", Kind::Mismatch, Some(("b", "sort.cu"))),
            saved("inner", Kind::Exception, None),
            saved("outer", Kind::Crash, None),
        ];
        let rejected = saved("inner", Kind::Launch, Some(("a", "scan.cu")));
        assert_eq!(others.map(|other| share_a_long_dim(&rejected, &other)), [true, true, false, false, false]);
        let backward = Saved { finding: Failure::new(Kind::Crash, "").of("grad_x"), ..rejected.clone() };
        assert!(!share_a_long_dim(&rejected, &backward));
        let mut rounded_up = rejected.clone();
        rounded_up.case.dims["inner"] -= 1023;
        assert!(!share_a_long_dim(&rounded_up, &saved("inner", Kind::Crash, None)));
        assert!(!share_a_long_dim(&saved("", Kind::Crash, None), &saved("", Kind::Launch, None)));
    }

    fn scan(edit: impl Fn(&mut Case), failure: Failure) -> Saved {
        let mut saved: Saved = serde_json::from_str(include_str!("../../reports/torch/scan-inner/case.json")).unwrap();
        edit(&mut saved.case);
        Saved { finding: failure, explanation: Default::default(), ..saved }
    }

    #[test]
    fn what_one_large_case_shows_in_one_pass_is_one_defect() {
        let failing = |kind, buffer| scan(|_| {}, Failure::new(kind, "").of(buffer));
        let stray = failing(Kind::OutOfBounds, "y");
        assert!(share_a_large_case(&stray, &failing(Kind::Unwritten, "y")));
        assert!(!share_a_large_case(&stray, &failing(Kind::Unwritten, "grad_x")));
        assert!(!share_a_large_case(&stray, &scan(|case| case.dims["outer"] += 1, stray.finding.clone())));
        let mut placed = stray.clone();
        let (file, kernel, line, block, thread, called_from) = Default::default();
        placed.finding.sites.push(Site { file, line, kernel, block, thread, called_from });
        assert!(!share_a_large_case(&stray, &placed) && !share_a_large_case(&placed, &stray));
    }

    fn have_one(both: [Saved; 2]) -> bool {
        let signatures = both.each_ref().map(|saved| Signature::of(saved, None));
        let [a, b] = [0, 1].map(|at| Seen { target: "", saved: &both[at], signature: &signatures[at] });
        have_one_cause(a, b)
    }

    #[test]
    fn the_symptoms_of_a_kernels_offsets_are_one_defect_and_a_long_dim_is_another() {
        let huge = |kind, kernel: &str, inner: i64| {
            let resize = |case: &mut Case| (case.dims["outer"], case.dims["inner"]) = ((1 << 32) / inner, inner);
            scan(resize, Failure { kernel: Some(kernel.into()), ..Failure::new(kind, "") })
        };
        let is_one = |kind, kernel, inner| have_one([huge(Kind::OutOfBounds, "a", 1 << 16), huge(kind, kernel, inner)]);
        assert!(is_one(Kind::Unwritten, "a", 1 << 8) && !is_one(Kind::Mismatch, "a", 1 << 8));
        assert!(!is_one(Kind::Unwritten, "b", 1 << 8) && !is_one(Kind::Launch, "a", 1 << 8));
        assert!(!is_one(Kind::Unwritten, "a", 1 << 31));
        let is_one_grid = |inner| have_one([huge(Kind::Launch, "a", 1 << 16), huge(Kind::Unwritten, "a", inner)]);
        assert!(is_one_grid(1 << 8) && !is_one_grid(1 << 31));
    }

    #[test]
    fn a_kernel_that_two_ops_use_has_one_stray_access_but_an_assertion_for_each() {
        let of = |op: &str, kind| {
            let failure = Failure { kernel: Some("scatter".into()), ..Failure::new(kind, "") };
            Signature::of(&scan(|case| case.op = op.into(), failure), None)
        };
        assert_eq!(of("a", Kind::OutOfBounds), of("b", Kind::OutOfBounds));
        assert_ne!(of("a", Kind::Assert), of("b", Kind::Assert));
    }

    #[test]
    fn a_wrong_value_belongs_to_a_misaligned_access_if_neither_case_is_aligned() {
        let small = |offset, stride, kind| {
            let shrink = |case: &mut Case| {
                case.dims.values_mut().for_each(|n| *n = 2);
                let layout = Layout { shape: vec![2, 2], strides: vec![stride, 1], offset };
                case.tensors.values_mut().for_each(|tensor| tensor.layout = layout.clone());
            };
            scan(shrink, Failure::new(kind, ""))
        };
        let is_one =
            |(offset, stride), kind| share_a_misalignment(&small(offset, stride, kind), &small(1, 2, Kind::Misaligned));
        let layouts = [(3, 2), (0, 11), (16, 2), (0, 16)];
        assert_eq!(layouts.map(|layout| is_one(layout, Kind::Mismatch)), [true, true, false, false]);
        assert!(!is_one((3, 2), Kind::Exception));
        assert!(!share_a_misalignment(&small(1, 2, Kind::Mismatch), &small(3, 2, Kind::Mismatch)));
    }

    #[test]
    fn wrong_values_in_both_passes_are_one_defect_if_one_layout_sets_them_off() {
        let wrong = |buffer, stride, kernel: Option<&str>| {
            let lay_out = |case: &mut Case| {
                case.dims.values_mut().for_each(|n| *n = 2);
                let layout = Layout { shape: vec![2], strides: vec![stride], offset: 0 };
                case.tensors.values_mut().for_each(|tensor| tensor.layout = layout.clone());
            };
            scan(lay_out, Failure { kernel: kernel.map(String::from), ..Failure::new(Kind::Mismatch, "").of(buffer) })
        };
        let is_one =
            |forward, backward, kernel| have_one([wrong("y", forward, None), wrong("grad_x", backward, kernel)]);
        assert!(is_one(2, 2, None));
        assert!(!is_one(1, 1, None) && !is_one(2, 0, None) && !is_one(2, 2, Some("a")));
    }

    #[test]
    fn kernels_are_told_apart_by_their_files_and_matched_among_several() {
        let plain = Failure::new(Kind::OutOfBounds, "");
        let named = |file: Option<&str>| Failure {
            kernel: Some("a".into()),
            kernel_file: file.map(String::from),
            ..plain.clone()
        };
        let among = |names: [&str; 2]| Failure { among: names.map(String::from).into(), ..plain.clone() };
        assert_eq!(share_a_kernel(&named(Some("2d.cu")), &named(Some("3d.cu"))), Some(false));
        assert_eq!(share_a_kernel(&named(Some("2d.cu")), &named(None)), Some(true));
        let others = [named(None), among(["b", "a_f16"]), among(["a", "c"]), plain.clone()];
        assert_eq!(others.map(|other| may_share_a_kernel(&among(["a", "b"]), &other)), [true, true, false, false]);
        assert!(!may_share_a_kernel(&among(["b", "c"]), &named(None)) && !may_share_a_kernel(&plain, &plain));
    }
}
