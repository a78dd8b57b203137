//! The closing table: what was checked, what only in part, and what was skipped.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::campaign::{Summary, TargetSummary};
use crate::device::Guards;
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
    let mut rows =
        vec![["target", "passed", "partial", "failed", "skipped", "over 2^31", "findings"].map(String::from).to_vec()];
    for s in &summary.targets {
        let counts = [s.passed, s.partial, s.failed, s.skipped, s.huge, s.findings.len() as u64];
        rows.push([s.target.name().into()].into_iter().chain(counts.map(grouped)).collect());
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
    lines.extend(summary.targets.iter().flat_map(remarks));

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

/// What a clean row does not mean.
fn remarks(summary: &TargetSummary) -> Vec<String> {
    let (name, manifest) = (summary.target.name(), summary.target.manifest());
    let mut remarks = Vec::new();
    if summary.cases() == summary.skipped {
        remarks.push(format!("{name}: no case was checked"));
    }
    if manifest.op.reference.is_none() {
        remarks.push(format!("{name}: values were not checked against a reference, since its op has none"));
    }
    if summary.target.bundle.path.is_some() && !summary.target.limits().is_empty() {
        remarks.push(format!("{name}: checked only where {}", summary.target.limits().join(", ")));
    }
    remarks
}
