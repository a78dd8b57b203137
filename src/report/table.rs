//! The closing table: what was checked, what only in part, and what was skipped.

use std::collections::BTreeMap;

use indexmap::{IndexMap, IndexSet};

use super::defects::Defect;
use super::document::{Document, TargetEntry};
use crate::campaign::{Cases, Status};
use crate::device::Guards;
use crate::model::error::grouped;

/// More refusals than this would push the defects off the screen.
const SHOWN_REFUSALS: usize = 8;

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

pub fn table(document: &Document) -> String {
    let printable = |text: &String| text.replace(char::is_control, " ");
    let rows: Vec<Vec<String>> = rows(document).iter().map(|row| row.iter().map(printable).collect()).collect();
    // Rows of zeros would push the error that caused them off the screen.
    let has_cases = document.targets.iter().any(|target| target.cases.total() > 0);
    let mut lines = if has_cases { columns(&rows, 1) } else { Vec::new() };
    lines.push(String::new());
    lines.extend(notes(document).iter().map(printable));
    let refusals = refusals(document);
    match refusals.len() {
        0..=SHOWN_REFUSALS => lines.extend(refusals.iter().map(printable)),
        count => lines.push(format!("{count} kinds of case were refused, which states a limit; --report lists them")),
    }
    if !document.defects.is_empty() {
        let rows: Vec<Vec<String>> =
            defect_rows(document).iter().map(|row| row.iter().map(printable).collect()).collect();
        lines.extend([String::new(), format!("{}, the most harmful first:", plural(rows.len() as u64, "defect"))]);
        lines.extend(columns(&rows, usize::MAX));
    }
    lines.push(last_line(document));
    lines.join("\n")
}

/// For each defect: its number, its harm, its kind, its targets, where it is, and the file to start from.
pub(super) fn defect_rows(document: &Document) -> Vec<Vec<String>> {
    let row = |(number, defect): (usize, &Defect)| {
        let (first, others) = (&defect.findings[0].finding, defect.findings.len() - 1);
        let file = first.file.clone().unwrap_or_else(|| "not saved".into());
        let place = defect.source.clone().or(defect.signature.kernel.clone()).unwrap_or_default();
        let file = if others > 0 { format!("{file} and {others} more") } else { file };
        vec![format!("{number}."), defect.label().into(), defect.kind.to_string(), defect.targets(), place, file]
    };
    (1..).zip(&document.defects).map(row).collect()
}

/// The heading, then a row for each target.
pub(super) fn rows(document: &Document) -> Vec<Vec<String>> {
    let has_coverage = document.targets.iter().any(|target| target.coverage.is_some());
    let heading = ["target", "passed", "partial", "failed", "skipped", "over 2^31", "findings"];
    let row = |target: &TargetEntry| {
        let Cases { passed, partial, failed, skipped } = target.cases;
        let counts = [passed, partial, failed, skipped, target.cases_over_2_31, target.findings.len() as u64];
        let branches = target.coverage.as_ref().map(|all| format!("{}/{}", all.branches_reached, all.branches));
        let branches = has_coverage.then(|| branches.unwrap_or_default());
        [target.name.clone()].into_iter().chain(counts.map(grouped)).chain(branches).collect()
    };
    let heading = heading.into_iter().chain(has_coverage.then_some("branches")).map(String::from).collect();
    [heading].into_iter().chain(document.targets.iter().map(row)).collect()
}

/// Each remark once, with the targets that it is about.
fn by_remark(document: &Document, remarks: impl Fn(&TargetEntry) -> Vec<String>) -> Vec<String> {
    let mut subjects: IndexMap<String, Vec<&str>> = IndexMap::new();
    for target in &document.targets {
        remarks(target).into_iter().for_each(|remark| subjects.entry(remark).or_default().push(&target.name));
    }
    let line = |(remark, names): (String, Vec<&str>)| match names.len() {
        count @ 2.. if count == document.targets.len() => format!("all {count} targets: {remark}"),
        _ => format!("{}: {remark}", names.join(", ")),
    };
    subjects.into_iter().map(line).collect()
}

pub(super) fn refusals(document: &Document) -> Vec<String> {
    by_remark(document, |target| {
        let line = |why: &String| {
            let smallest =
                target.smallest_refused.get(why).map_or(String::new(), |case| format!(" (smallest: {case})"));
            format!("refused, which is a stated limit: {why}{smallest}")
        };
        target.refusals.keys().map(line).collect()
    })
}

/// What the table's numbers do not say.
pub(super) fn notes(document: &Document) -> Vec<String> {
    let mut reasons: BTreeMap<(&str, &str), u64> = BTreeMap::new();
    for target in &document.targets {
        for (label, counts) in [("partial", &target.partial_reasons), ("skipped", &target.skip_reasons)] {
            counts.iter().for_each(|(why, count)| *reasons.entry((label, why)).or_default() += count);
        }
    }
    let mut notes: Vec<String> =
        reasons.iter().map(|((label, why), count)| format!("{label} ({}): {why}", grouped(*count))).collect();
    notes.extend(by_remark(document, |target| document.shortfall(target).into_iter().chain(remarks(target)).collect()));
    let emulated: u64 = document.targets.iter().map(|target| target.cases_emulated_beside).sum();
    if emulated > 0 {
        let cases = plural(emulated, "case");
        notes.push(format!("the emulator ran {cases} beside the GPU, for its checkers and the branch counts"));
    }
    let dry_runs: u64 = document.targets.iter().map(|target| target.dry_runs).sum();
    if dry_runs > 0 {
        notes.push(format!("{} without kernels helped to choose the huge cases", plural(dry_runs, "dry run")));
    }
    let launched = || document.targets.iter().flat_map(|target| &target.kernels);
    let all: IndexSet<_> = launched().map(|(kernel, _)| kernel).collect();
    let huge: IndexSet<_> = launched().filter_map(|(kernel, had_huge_case)| had_huge_case.then_some(kernel)).collect();
    notes.extend((!all.is_empty()).then(|| {
        format!("{} ran, {} of them in a case past 2^31 elements", plural(all.len() as u64, "kernel"), huge.len())
    }));
    let fixed = document.files.iter().filter(|file| file.status == Status::Fixed);
    notes.extend(fixed.map(|file| format!("{}: {}", file.file, file.detail)));
    notes
}

fn finding_count(document: &Document) -> String {
    let all = document.findings().count() as u64;
    match document.findings().filter(|(_, finding)| finding.known.is_some()).count() as u64 {
        0 => plural(all, "finding"),
        known => format!("{} and {known} known", plural(all - known, "new finding")),
    }
}

pub(super) fn last_line(document: &Document) -> String {
    let used = |guards| document.targets.iter().any(|target| target.guards.contains(&guards));
    let guards = match (used(Guards::Unmapped), used(Guards::Sink)) {
        (true, true) => ", with unmapped and sink guards",
        (false, true) => ", with sink guards",
        (true, false) => ", with unmapped guards",
        (false, false) if used(Guards::Slack) => ", with slack and no guards",
        (false, false) => "",
    };
    let cases = plural(document.targets.iter().map(|target| target.cases.total()).sum(), "case");
    let findings = finding_count(document);
    let device = document.device_name.as_ref().map_or(String::new(), |name| format!(" on the {name}"));
    format!("{findings} in {cases}, in {:.1} s{device}{guards}", document.seconds)
}

/// Runs of consecutive numbers, as in `3, 7-9`.
fn ranges(lines: &[u32]) -> String {
    let show = |run: &[u32]| if let [first, .., last] = run { format!("{first}-{last}") } else { run[0].to_string() };
    lines.chunk_by(|a, b| b.checked_sub(*a) == Some(1)).map(show).collect::<Vec<_>>().join(", ")
}

/// What a clean row does not mean.
fn remarks(target: &TargetEntry) -> Vec<String> {
    // With no case at all, the shortfall says everything.
    let unchecked = target.unchecked.iter().filter(|_| target.cases.total() > target.cases.skipped);
    let mut remarks: Vec<String> = unchecked.map(|entry| format!("not checked: {entry}")).collect();
    let elsewhere = target.findings.iter().any(|finding| finding.at_own_shape == Some(false));
    remarks.extend(target.own_shape.map(|status| {
        let own = match status {
            Status::Passed => "right at its own shape",
            Status::Partial => "checked only in part at its own shape",
            Status::Skipped => "not checked at its own shape",
            _ => "wrong at its own shape",
        };
        format!("{own}{}", if elsewhere { ", and wrong at another shape, layout or value" } else { "" })
    }));
    remarks.extend((!target.compiles_for.is_empty()).then(|| {
        format!(
            "it compiles again for each {}, so most cases share a few values of that",
            target.compiles_for.join(", ")
        )
    }));
    if !target.built_in {
        remarks.extend((!target.limits.is_empty()).then(|| format!("checked only where {}", target.limits.join(", "))));
        let never = target.coverage.iter().flat_map(|coverage| &coverage.lines_never_reached);
        remarks.extend(never.map(|(file, lines)| format!("never reached {file}:{}", ranges(lines))));
    }
    remarks
}

/// One target's outcome in a line.
pub fn summary_line(document: &Document) -> String {
    let Some(target) = document.targets.first() else { return "not checked".into() };
    let subjects: IndexSet<&str> = target.unchecked.iter().filter_map(|entry| entry.split(':').next()).collect();
    let subjects = Vec::from_iter(subjects).join(", ");
    let seed = document.seed.as_ref().map_or(" on replay".into(), |seed| format!(", seed {seed}"));
    let unchecked = if subjects.is_empty() { subjects } else { format!("; not fully checked: {subjects}") };
    format!("{}, {} ({}{seed}){unchecked}", finding_count(document), target.cases, target.device)
}
