//! What makes two findings one defect, and how much harm a defect does. Both follow from typed fields, and never
//! from the wording of a message.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::corpus::Saved;
use crate::model::case::Case;
use crate::model::tensor::Tensor;
use crate::model::verdict::{Failure, Kind};
use crate::target::Target;
use crate::target::ptx::family;

/// The class of thresholds at which 32 bits run out.
const WRAPS: u32 = 31;
/// Offsets in bytes wrap at fewer elements the wider the type is, so all from here up are in that class.
const WRAPS_FROM: u64 = 1 << 29;

/// Findings with equal signatures are one defect, whatever their ops, dtypes and cases.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Signature {
    /// The same for every dtype. It is left out where a place says more.
    pub kernel: Option<String>,
    /// The kernel's source file, where its symbol gives it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    pub kind: Kind,
    /// The lines at which it happens, as `file:line`, the innermost first.
    pub place: Vec<String>,
    /// The power of two near which it starts: 16, 24 or 31. `None` if small cases show it.
    pub threshold: Option<u32>,
    /// Where no place or kernel is known, and no stock op has raised an error: the op.
    pub op: Option<String>,
    /// Where no line is known: whether it is in a backward pass, and what the smallest case has.
    pub backward: bool,
    pub needs: Vec<Need>,
    /// Where only the op is known: the parameters of few values that it needs, since those choose the code.
    pub switches: Vec<(String, serde_json::Value)>,
    /// The target's own words for an exception.
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Need {
    Empty,
    Strides,
    /// A parameter near 2^31, in a case whose tensors are far smaller.
    Parameter,
}

/// The most harmful first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Harm {
    SilentlyWrong,
    Crash,
    ExtremeShape,
    HarmlessOverrun,
}

/// The size at which the failure starts. Without a threshold, the largest size in its case stands in.
fn onset(saved: &Saved) -> u64 {
    let case = &saved.case;
    let threshold = saved.explanation.threshold.iter().map(|threshold| &threshold.fails);
    threshold.map(|value| value.unsigned_abs()).chain([largest_parameter(case), largest_size(case)]).max().unwrap_or(0)
}

fn largest_parameter(case: &Case) -> u64 {
    case.params.values().map(|value| value.unsigned_abs()).max().unwrap_or(0)
}

fn largest_size(case: &Case) -> u64 {
    let extent = |tensor: &Tensor| tensor.layout.span().max(tensor.layout.numel());
    case.dims.values().map(|value| value.unsigned_abs()).chain(case.tensors.values().map(extent)).max().unwrap_or(0)
}

/// Without its template arguments, and without the type and all that follows it in a generated name.
fn stem(kernel: &str) -> String {
    let is_type = |word: &str| ["f16", "bf16", "f32", "f64", "tf32"].iter().any(|name| word.starts_with(name));
    let family = family(kernel);
    let words = family.split('_').enumerate().take_while(|(at, word)| *at == 0 || !is_type(word));
    Vec::from_iter(words.map(|(_, word)| word)).join("_")
}

/// `None` unless a GPU has named the kernels of both.
pub(super) fn share_a_kernel(a: &Failure, b: &Failure) -> Option<bool> {
    let in_one_file = a.kernel_file.as_ref().zip(b.kernel_file.as_ref()).is_none_or(|(a, b)| a == b);
    Some(stem(a.kernel.as_ref()?) == stem(b.kernel.as_ref()?) && in_one_file)
}

/// Whether `vague`, which is in one of several kernels, has `other`'s among them, or the same ones.
pub fn may_share_a_kernel(vague: &Failure, other: &Failure) -> bool {
    let stems = |names: &[String]| BTreeSet::from_iter(names.iter().map(|name| stem(name)));
    let own = stems(&vague.among);
    !own.is_empty() && other.kernel.as_ref().map_or(own == stems(&other.among), |kernel| own.contains(&stem(kernel)))
}

/// Whether both have one dim that does not fit in 32 bits, and the same one. Code that cuts it there goes wrong in
/// another way at each value: a wrong shape, a rejected launch, a division by 0. An exception gives its own cause.
pub fn share_a_long_dim(a: &Saved, b: &Saved) -> bool {
    fn long(saved: &Saved) -> Vec<&String> {
        saved.case.dims.iter().filter(|(_, n)| **n > i32::MAX.into()).map(|(name, _)| name).collect()
    }
    let (ours, theirs) = (&a.finding, &b.finding);
    let in_one_file = ours.kernel_file.is_some() && ours.kernel_file == theirs.kernel_file;
    let is_plain = |it: &Failure| it.kind != Kind::Exception && it.sites.is_empty();
    let is_one_place = in_one_file || share_a_kernel(ours, theirs).unwrap_or(true);
    long(a).len() == 1 && long(a) == long(b) && is_plain(ours) && is_plain(theirs) && is_one_place
}

/// Stock ops share their code, so one exception from two of them comes from one place.
pub(super) fn is_shared_error(target: &Target, failure: &Failure) -> bool {
    failure.signature.is_some() && !target.profile().has_own_kernels
}

impl Signature {
    /// An old report has its case files and no target.
    pub fn of(saved: &Saved, target: Option<&Target>) -> Self {
        let (failure, kind) = (&saved.finding, saved.finding.kind);
        let path = |place: &str| target.map_or(place.into(), |target| target.source_path(place));
        // Either access of a race may be met first.
        let mut sites: Vec<_> = failure.sites.iter().collect();
        sites.sort_by_key(|site| (&site.file, site.line));
        let lines = sites.into_iter().flat_map(|site| {
            let caller = site.called_from.as_deref().and_then(|place| place.rsplit_once(':'));
            let caller = caller.map(|(file, line)| format!("{}:{line}", path(file)));
            [format!("{}:{}", path(&site.file), site.line)].into_iter().chain(caller)
        });
        let place: Vec<String> = lines.collect();
        let classes = [(WRAPS_FROM, WRAPS), (1 << 23, 24), (1 << 15, 16)];
        let threshold = classes.into_iter().find(|(least, _)| onset(saved) >= *least).map(|(_, power)| power);
        let (kernel, op, backward, needs, switches, error) = Default::default();
        let file = failure.kernel_file.clone();
        let plain = Self { kernel, file, kind, place: Vec::new(), threshold, op, backward, needs, switches, error };
        // An index that has wrapped goes wrong at each line that uses it, so there the kernel is the place.
        if !place.is_empty() && threshold != Some(WRAPS) {
            return Self { place, ..plain };
        }
        // A macro gives each dtype's kernel its own name, and they all start at one line.
        let only = target.and_then(|target| target.cuda.as_ref().filter(|_| target.manifest.launches.len() == 1));
        let start = only.and_then(|cuda| cuda.first_line(saved.case.dtype));
        let place = Vec::from_iter(start.map(|(file, line)| format!("{}:{line}", path(&file))));
        let named = failure.kernel.as_ref().or(failure.sites.first().map(|site| &site.kernel));
        let kernel = named.filter(|_| place.is_empty()).map(|name| stem(name));
        let is_shared = target.is_some_and(|target| is_shared_error(target, failure));
        let op = (place.is_empty() && kernel.is_none() && !is_shared).then(|| saved.case.op.clone());
        // Shrinking often stops early on a large case, which then has more than it needs.
        let is_strided = threshold.is_none() && saved.case.tensors.values().any(|tensor| !tensor.layout.is_row_major());
        let is_parameter = largest_parameter(&saved.case) >= WRAPS_FROM && largest_size(&saved.case) < 1 << 24;
        let needs =
            [(Need::Empty, saved.case.has_empty_dim()), (Need::Strides, is_strided), (Need::Parameter, is_parameter)];
        let vars =
            target.iter().filter(|_| op.is_some() && threshold.is_none()).flat_map(|target| &target.schema().vars);
        let switches = vars.filter(|var| var.is_switch()).filter_map(|var| {
            let own = saved.case.choices.get(&var.name).filter(|own| var.choices.first() != Some(own)).cloned();
            Some((
                var.name.clone(),
                own.or(saved.case.params.get(&var.name).filter(|own| **own != var.default).map(|&own| own.into()))?,
            ))
        });
        Self {
            backward: failure.is_backward(),
            needs: needs.into_iter().filter(|(_, has)| *has).map(|(need, _)| need).collect(),
            switches: switches.collect(),
            error: failure.signature.clone(),
            op,
            kernel,
            place,
            ..plain
        }
    }

    /// Whether `other` may be what this one would be, had its case been shrunk to the end.
    pub fn may_shrink_to(&self, other: &Self) -> bool {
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
    pub fn is_alike(&self, other: &Self) -> bool {
        let cause = |it: &Self| it.wraps().then(|| it.needs.contains(&Need::Parameter));
        self.kind == other.kind && cause(self) == cause(other)
    }

    /// Whether this failure did not repeat, and `other` is in its kernel at such sizes.
    pub fn is_fluke_of(&self, other: &Self) -> bool {
        let place = |it: &Self| (it.kernel.clone(), it.file.clone(), it.threshold);
        self.kind == Kind::Nondeterministic && self.kernel.is_some() && place(self) == place(other)
    }

    /// Whether the kernels are two forms of one pass, as for two layouts. Each counts its own offsets, though.
    /// Exceptions are two checks of one pass, at any size.
    pub fn is_variant_of(&self, other: &Self) -> bool {
        let is_one_pass = self.file.is_some() && (&self.file, self.backward) == (&other.file, other.backward);
        let counts_offsets = self.kind != Kind::Exception && self.threshold.max(other.threshold) == Some(WRAPS);
        is_one_pass && self.is_alike(other) && !counts_offsets
    }

    /// A grid that is computed in 32 bits is rejected at some sizes, and too small at others.
    pub fn shares_a_wrapped_grid(&self, other: &Self) -> bool {
        let is_grid = |it: &Self| it.threshold == Some(WRAPS) && matches!(it.kind, Kind::Launch | Kind::Unwritten);
        let is_one_kernel = self.kernel.as_ref().zip(other.kernel.as_ref()).is_none_or(|(a, b)| a == b);
        is_grid(self) && is_grid(other) && self.kind != other.kind && self.backward == other.backward && is_one_kernel
    }

    /// A library's error names the call that met it, which varies with the dtype and the op.
    pub fn shares_a_status(&self, other: &Self) -> bool {
        fn status(it: &Signature) -> Option<&str> {
            it.error.as_ref()?.split_whitespace().find(|word| word.contains("_STATUS_"))
        }
        let is_shared = self.op.is_none() && other.op.is_none() && self.threshold == other.threshold;
        is_shared && status(self).is_some() && status(self) == status(other)
    }
}

impl Harm {
    pub const ALL: [Self; 4] = [Self::SilentlyWrong, Self::Crash, Self::ExtremeShape, Self::HarmlessOverrun];

    pub fn of(saved: &Saved) -> Self {
        let kind = saved.finding.kind;
        // A grid axis runs out long before memory does, and only for a lopsided shape.
        let extreme = if kind == Kind::Launch { 65_535 } else { 1 << 23 };
        match kind {
            _ if saved.finding.in_padding => Self::HarmlessOverrun,
            _ if onset(saved) >= extreme || saved.case.has_empty_dim() => Self::ExtremeShape,
            Kind::Mismatch
            | Kind::Unwritten
            | Kind::InputModified
            | Kind::Race
            | Kind::Uninitialized
            | Kind::AcceptedInvalid
            | Kind::Nondeterministic => Self::SilentlyWrong,
            Kind::OutOfBounds
            | Kind::Misaligned
            | Kind::Barrier
            | Kind::Launch
            | Kind::Assert
            | Kind::Hang
            | Kind::Crash
            | Kind::Exception => Self::Crash,
        }
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::SilentlyWrong => "silently wrong",
            Self::Crash => "can crash",
            Self::ExtremeShape => "extreme shape",
            Self::HarmlessOverrun => "harmless overrun",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_has_one_stem_for_every_type() {
        let names =
            ["fmha_f32_aligned_64x64", "fmha_bf16_aligned_64x128", "fmha<float>", "fmha_backward_f32", "f16_dot"];
        assert_eq!(names.map(stem), ["fmha", "fmha", "fmha", "fmha_backward", "f16_dot"]);
    }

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
    fn two_kernels_of_one_file_and_pass_share_a_defect_below_2_31() {
        let in_file =
            |kernel, threshold| Signature { file: Some("pool.cu".into()), ..of(kernel, Kind::Mismatch, threshold) };
        assert!(in_file("a", None).is_variant_of(&in_file("b", Some(16))));
        assert!(!in_file("a", Some(WRAPS)).is_variant_of(&in_file("b", Some(WRAPS))));
        let raised =
            |text: &str| Signature { kind: Kind::Exception, error: Some(text.into()), ..in_file("", Some(WRAPS)) };
        assert!(raised("too many inputs").is_variant_of(&raised("too many outputs")));
        assert!(!in_file("a", None).is_variant_of(&Signature { backward: true, ..in_file("b", None) }));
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
        assert!(first.shares_a_status(&raised("CUBLAS_STATUS_INTERNAL_ERROR in `gemv`")));
        assert!(!first.shares_a_status(&raised("CUBLAS_STATUS_INVALID_VALUE in `gemm`")));
        assert!(!first.shares_a_status(&Signature { threshold: None, ..first.clone() }));
        assert!(!raised("too wide").shares_a_status(&raised("too tall")));
    }

    #[test]
    fn the_symptoms_of_one_long_dim_are_one_defect_unless_they_are_in_two_files() {
        let saved = |dim: &str, kind, kernel: Option<(&str, &str)>| {
            let mut saved: Saved =
                serde_json::from_str(include_str!("../../reports/torch/scan-inner/case.json")).unwrap();
            saved.case.dims.iter_mut().for_each(|(name, n)| *n = if name == dim { 1 << 32 } else { 1 });
            let (kernel, kernel_file) = kernel.map(|(name, file)| (name.into(), file.into())).unzip();
            Saved { finding: Failure { kernel, kernel_file, ..Failure::new(kind, "") }, ..saved }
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
        assert!(!share_a_long_dim(&saved("", Kind::Crash, None), &saved("", Kind::Launch, None)));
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
