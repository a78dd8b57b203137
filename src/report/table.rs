//! The closing table: what was checked, what only in part, and what was skipped.

use std::collections::BTreeMap;
use std::time::Duration;

use indexmap::IndexMap;

use crate::campaign::{Summary, TargetSummary};
use crate::device::Guards;
use crate::emu::CoverageReport;
use crate::error::grouped;
use crate::oracle::Backend;

/// Columns as wide as their widest cell. The first `left` of them are aligned to the left.
pub(super) fn columns(rows: &[Vec<String>], left: usize) -> Vec<String> {
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..rows.iter().map(Vec::len).max().unwrap_or(0)).map(width).collect();
    let line = |row: &Vec<String>| {
        let cell = |(column, (cell, &width)): (usize, (&String, &usize))| {
            if column < left { format!("{cell:width$}") } else { format!("{cell:>width$}") }
        };
        row.iter().zip(&widths).enumerate().map(cell).collect::<Vec<_>>().join("  ").trim_end().into()
    };
    rows.iter().map(line).collect()
}

fn plural(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

pub fn closing(summary: &Summary, backend: &Backend, elapsed: Duration) -> String {
    let coverage: Vec<_> = summary.targets.iter().map(|s| s.covered.report(&s.target)).collect();
    let mut rows =
        vec![["target", "passed", "partial", "failed", "skipped", "over 2^31", "findings"].map(String::from).to_vec()];
    rows[0].extend(coverage.iter().any(Option::is_some).then(|| "branches".into()));
    for (s, coverage) in summary.targets.iter().zip(&coverage) {
        let counts = [s.passed, s.partial, s.failed, s.skipped, s.huge, s.findings.len() as u64];
        let branches = coverage.iter().map(|coverage| format!("{}/{}", coverage.branches_reached, coverage.branches));
        rows.push([s.target.name().into()].into_iter().chain(counts.map(grouped)).chain(branches).collect());
    }
    let mut lines = if summary.targets.is_empty() { Vec::new() } else { columns(&rows, 1) };
    lines.push(String::new());
    let mut reasons: BTreeMap<(&str, &str), u64> = BTreeMap::new();
    for s in &summary.targets {
        for (label, counts) in [("partial", &s.partial_reasons), ("skipped", &s.skip_reasons)] {
            counts.iter().for_each(|(why, count)| *reasons.entry((label, why)).or_default() += count);
        }
    }
    lines.extend(reasons.iter().map(|((label, why), count)| format!("{label} ({}): {why}", grouped(*count))));
    let mut subjects: IndexMap<String, Vec<&str>> = IndexMap::new();
    for (s, coverage) in summary.targets.iter().zip(&coverage) {
        remarks(s, coverage.as_ref())
            .into_iter()
            .for_each(|remark| subjects.entry(remark).or_default().push(s.target.name()));
    }
    lines.extend(subjects.iter().map(|(remark, names)| format!("{}: {remark}", names.join(", "))));
    let emulated: u64 = summary.targets.iter().map(|s| s.emulated).sum();
    if emulated > 0 {
        lines.push(format!(
            "the emulator ran {} beside the GPU, for its checkers and the branch counts",
            plural(emulated, "case")
        ));
    }

    let used = |guards| summary.targets.iter().any(|s| s.guards.contains(&guards));
    let guards = match (used(Guards::Unmapped), used(Guards::Sink)) {
        (true, true) => ", with unmapped guards until a target faulted and sink guards after",
        (false, true) => ", with sink guards",
        (true, false) => ", with unmapped guards",
        (false, false) => "",
    };
    let cases = plural(summary.targets.iter().map(TargetSummary::cases).sum(), "case");
    let findings = plural(summary.targets.iter().map(|s| s.findings.len() as u64).sum(), "finding");
    lines.push(format!(
        "{findings} in {cases}, in {:.1} s on the {}{guards}",
        elapsed.as_secs_f64(),
        backend.info.name
    ));
    lines.join("\n")
}

/// Runs of consecutive numbers, as in `3, 7-9`.
pub(super) fn ranges(lines: &[u32]) -> String {
    let show = |run: &[u32]| if let [first, .., last] = run { format!("{first}-{last}") } else { run[0].to_string() };
    lines.chunk_by(|a, b| a + 1 == *b).map(show).collect::<Vec<_>>().join(", ")
}

/// What a clean row does not mean.
pub(super) fn remarks(summary: &TargetSummary, coverage: Option<&CoverageReport>) -> Vec<String> {
    let (target, mut remarks) = (&summary.target, Vec::new());
    if summary.cases() == summary.skipped {
        remarks.push("no case was checked".into());
    }
    if target.manifest().op.reference.is_none() {
        remarks.push("values were not checked against a reference, only across layouts and GPU runs".into());
    }
    if target.bundle.path.is_some() && !target.limits().is_empty() {
        remarks.push(format!("checked only where {}", target.limits().join(", ")));
    }
    let never = coverage.iter().flat_map(|coverage| &coverage.lines_never_reached);
    remarks.extend(never.map(|(file, lines)| format!("never reached {file}:{}", ranges(lines))));
    remarks
}
