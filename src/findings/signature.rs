//! What identifies a defect, and how much harm a defect does. Both follow from typed fields, and never
//! from the wording of a message.

use serde::{Deserialize, Serialize};

use super::corpus::Saved;
use crate::model::case::Case;
use crate::model::tensor::Tensor;
use crate::model::verdict::{Failure, Kind};
use crate::target::Target;
use crate::target::ptx::family;

/// The class of thresholds at which 32 bits run out.
pub(super) const WRAPS: u32 = 31;
/// Offsets in bytes wrap at fewer elements the wider the type is, so all from here up are in that class.
pub(super) const WRAPS_FROM: u64 = 1 << 29;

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
    /// The op, for an assertion with no place, or where no place or kernel is known and no stock op has raised an error.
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
pub(super) fn onset(saved: &Saved) -> u64 {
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
pub(super) fn stem(kernel: &str) -> String {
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
        // An assertion objects to what its kernel was given, and each op makes that in its own way.
        let is_the_ops = kernel.is_none() && !is_shared || kind == Kind::Assert;
        let op = (place.is_empty() && is_the_ops).then(|| saved.case.op.clone());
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
}
