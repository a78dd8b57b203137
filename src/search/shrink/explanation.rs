//! What the probes around a shrunk failure showed, as data and in words.

use serde::{Deserialize, Serialize};

use crate::model::case::Case;
use crate::model::error::grouped;
use crate::model::op::{Shortcut, Sizes};
use crate::model::verdict::Kind;
use crate::search::space::{BOUNDARIES, Quantity, Space, boundary_name};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Explanation {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub threshold: Option<Threshold>,
    /// What the shrinker could not take away, apart from sizes.
    pub needs: Vec<String>,
    /// What was changed without curing the failure.
    pub independent_of: Vec<String>,
    /// The cases that were run to shrink and explain this one.
    pub probes: usize,
    /// They ran on the emulator, although the device was a GPU.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub emulated: bool,
    /// The shrinker ran out of time, or of GPU faults.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unfinished: bool,
    /// Arithmetic under which the case passes, if the manifest were to declare it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shortcut: Option<Shortcut>,
    /// For a report's plot: the threshold's quantity in each probe, and whether that one failed.
    #[serde(skip)]
    pub samples: Vec<(i64, bool)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Threshold {
    /// A formula.
    pub quantity: String,
    pub passes: i64,
    pub fails: i64,
    /// The scratch buffer that the quantity measures, if it measures one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scratch: Option<String>,
    /// That buffer's shape, where warpfuzz learnt it and the manifest does not give it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shape: Option<String>,
    /// The least value above `fails` with which a case was seen to pass.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub passes_again: Option<i64>,
    /// Larger cases were probed and all failed, and so did other float values.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_limit: bool,
}

impl Threshold {
    pub(super) fn quantity<'a>(&self, space: &'a Space) -> Option<&'a Quantity> {
        space.quantities.iter().find(|quantity| quantity.formula.to_string() == self.quantity)
    }
}

pub(super) fn is_close(passes: i64, fails: i64) -> bool {
    fails.abs_diff(passes) <= (fails.unsigned_abs() / 8).max(1)
}

/// The well-known boundary between two close values.
fn boundary_between(passes: i64, fails: i64) -> Option<u64> {
    BOUNDARIES.into_iter().rfind(|&b| is_close(passes, fails) && b >= 32 && (passes..=fails).contains(&(b as i64)))
}

/// The same, or a large one just beside them. An offset that overflows at the start of a row fails up to
/// a row late, and a counter that steps past the end overflows up to a step early.
pub(super) fn boundary_near(passes: i64, fails: i64) -> Option<u64> {
    let earlier = passes.saturating_sub(fails.saturating_sub(passes).max(passes / 64));
    let beside = boundary_between(earlier, passes).or(boundary_between(fails, fails.saturating_add(fails / 64)));
    boundary_between(passes, fails).or(beside.filter(|&boundary| boundary >= 1 << 30))
}

impl Explanation {
    /// One sentence to a line.
    pub fn lines(&self, kind: Kind) -> Vec<String> {
        let mut lines = Vec::new();
        let mut boundary = None;
        if let Some(Threshold { quantity, passes, fails, scratch, shape, passes_again, .. }) = &self.threshold {
            boundary = boundary_near(*passes, *fails);
            let side = |boundary: u64| match boundary as i64 {
                at if at < *passes => "just below",
                at if at > *fails => "just above",
                _ => "between",
            };
            let between = boundary.map_or(String::new(), |b| format!("{} lies {}; ", boundary_name(b), side(b)));
            let place = if self.emulated { " on the emulator" } else { "" };
            let (passes, fails) = (grouped(*passes), grouped(*fails));
            lines.push(format!(
                "passes with {quantity} = {passes}; fails with {fails} ({between}{} probes{place})",
                self.probes
            ));
            lines.extend(
                passes_again.map(|again| format!("it passes again with {}, so this is no limit", grouped(again))),
            );
            let shape = shape.as_ref().map_or(String::new(), |shape| format!(", of shape [{shape}],"));
            lines.extend(scratch.iter().map(|name| {
                format!("`{name}`{shape} is a scratch buffer, which the op's inputs and outputs do not show")
            }));
        }
        for (label, list) in [("needs", &self.needs), ("does not depend on", &self.independent_of)] {
            lines.extend((!list.is_empty()).then(|| format!("{label}: {}", list.join(", "))));
        }
        lines.extend(self.unfinished.then(|| "shrinking stopped early; `warpfuzz shrink` goes on from here".into()));
        lines.extend(self.shortcut.map(|shortcut| match shortcut {
            Shortcut::Tf32 => "the error is no larger than that of TF32 products, which Triton's `tl.dot` uses by default; \
                               if the target has those, declare it: precision = [\"tf32\"]".into(),
            Shortcut::Accumulator(dtype) => format!(
                "sums kept in {dtype} would explain this; if the target means to, declare it: accumulator = {{ {dtype} = \"{dtype}\" }}"
            ),
        }));
        let cause = match boundary.unwrap_or(0) {
            // The message of a rejected launch has the cause already.
            _ if kind == Kind::Launch || self.shortcut.is_some() => return lines,
            32 => "code that assumes a single warp, or a whole number of them",
            1024 => "code that assumes a single block",
            46341 => "a product of two sizes in 32 bits",
            0x1_0000 => "a grid axis that stops at 65,535, or a 16-bit index",
            0x100_0000 => "an index or a count held in an f32",
            0x4000_0000..=0x1_0000_0000 => "a 32-bit index",
            _ => return lines,
        };
        lines.push(format!("likely cause: {cause}"));
        lines
    }

    /// A `require` that would keep below the threshold, where that looks like a deliberate limit.
    pub fn limit(&self, kind: Kind) -> Option<String> {
        let Threshold { quantity, passes, is_limit, .. } = self.threshold.as_ref()?;
        // What depends on the order of threads may show at any size on another schedule.
        let is_by_size = !matches!(kind, Kind::Race | Kind::Barrier | Kind::Nondeterministic | Kind::Exception);
        (*is_limit && is_by_size && self.shortcut.is_none()).then(|| format!("{quantity} <= {passes}"))
    }

    /// Whether `case` has all that this failure was seen to need.
    pub fn covers(&self, space: &Space, case: &Case) -> bool {
        let Ok(sizes) = space.manifest.admit(case) else { return false };
        let reaches = |threshold: &Threshold| {
            let failing = threshold.fails.into()..threshold.passes_again.map_or(i128::MAX, i128::from);
            threshold
                .quantity(space)
                .and_then(|quantity| quantity.value(&sizes))
                .is_some_and(|at| failing.contains(&at))
        };
        let has = features(space, case, &sizes);
        self.threshold.iter().all(reaches) && self.needs.iter().all(|need| has.contains(need))
    }
}

/// All that sets a case apart from the plainest kind, other than its sizes.
pub(super) fn features(space: &Space, case: &Case, sizes: &Sizes) -> Vec<String> {
    let mut features = Vec::new();
    if case.dtype != space.manifest.promise.dtypes[0] {
        features.push(case.dtype.to_string());
    }
    features.extend(case.has_empty_dim().then(|| "an empty tensor".into()));
    let chosen = space.schema().vars.iter().zip(&sizes.0).filter(|(var, at)| !var.choices.is_empty() && **at > 0);
    features.extend(chosen.map(|(var, &at)| format!("{}={}", var.name, var.named(at))));
    for (name, tensor) in &case.tensors {
        let style = tensor.layout.style();
        let has = [
            ("permuted", style.is_permuted()),
            ("sliced", style.is_sliced()),
            ("broadcast", style.is_broadcast()),
            ("offset", style.offset > 0),
        ];
        features.extend(has.iter().filter(|(_, has)| *has).map(|(what, _)| format!("`{name}` {what}")));
    }
    features.extend(space.manifest.flaw(case, sizes).map(|_| "an invalid index".into()));
    features
}
