//! The `--json` document. Scripts depend on it: add fields, and never rename or remove one.

use std::time::Duration;

use serde_json::{Value, json};

use crate::campaign::{Finding, Summary, TargetSummary};
use crate::error::Error;
use crate::oracle::Backend;

pub fn document(summary: &Summary, backend: Option<&Backend>, seed: Option<u64>, elapsed: Duration) -> Value {
    let device = backend.map(Backend::label);
    json!({
        "seconds": elapsed.as_secs_f64(),
        "seed": seed.map(|seed| seed.to_string()),
        "device_name": backend.map(|backend| &backend.info.name),
        "max_memory": backend.map(|backend| backend.max_memory),
        "interrupted": backend.is_some_and(Backend::is_interrupted),
        "targets": summary.targets.iter().map(|summary| target(summary, device.as_deref())).collect::<Value>(),
        "errors": summary.errors.iter().map(error).collect::<Value>(),
    })
}

fn target(summary: &TargetSummary, device: Option<&str>) -> Value {
    json!({
        "name": summary.target.name(),
        "device": device,
        "cases": {"passed": summary.passed, "partial": summary.partial, "failed": summary.failed, "skipped": summary.skipped},
        "partial_reasons": summary.partial_reasons,
        "skip_reasons": summary.skip_reasons,
        "cases_over_2_31": summary.huge,
        "cases_digest": format!("{:016x}", summary.digest),
        "guards": summary.guards,
        "cases_emulated_beside": summary.emulated,
        "coverage": summary.covered.report(&summary.target),
        "has_reference": summary.target.manifest().op.reference.is_some(),
        "limits": summary.target.limits(),
        "findings": summary.findings.iter().map(finding).collect::<Value>(),
    })
}

fn finding(finding: &Finding) -> Value {
    let (saved, failure) = (&finding.saved, &finding.saved.finding);
    json!({
        "kind": failure.kind,
        "file": finding.file.as_ref().map(|file| file.to_string_lossy()),
        "dims": saved.case.dims,
        "params": saved.case.params,
        "source": failure.source(),
        "buffer": failure.buffer,
        "message": failure.message,
        "notes": failure.notes,
        "explanation": saved.explanation.lines(failure.kind),
        "found_after_seconds": finding.found_after.map(|time| time.as_secs_f64()),
        "shrink_seconds": finding.shrunk_in.map(|time| time.as_secs_f64()),
    })
}

fn error(error: &Error) -> Value {
    json!({"kind": if matches!(error, Error::Harness(_)) { "harness" } else { "input" }, "message": error.to_string()})
}
