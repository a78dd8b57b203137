//! The walk-through, the manifests for candle, and the reports on it and on PyTorch.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::Value;

use crate::common::{Project, Ran, repository};

impl Project {
    fn shell(&self, line: &str) -> Ran {
        Command::new("sh").args(["-c", line]).current_dir(self.path("")).output().unwrap().into()
    }
}

#[test]
#[ignore = "needs nvcc"]
fn slow_the_walkthrough_goes_as_its_readme_says() {
    let project = Project::new();
    let readme = project.copy("examples/walkthrough", ".").read("README.md");
    let sessions = readme.split("```console").skip(1).map(|rest| rest.split("```").next().unwrap());
    let mut statuses = Vec::new();
    for step in sessions.flat_map(|session| session.split("\n$ ").skip(1)) {
        let mut lines = step.lines();
        let command = lines.next().unwrap();
        let ran = command.strip_prefix("warpfuzz ").map_or_else(|| project.shell(command), |args| project.run(args));
        statuses.push(lines.fold(ran, Ran::says).status);
    }
    assert_eq!(statuses, [0, 1, 1, 0, 0, 0], "init, fuzz, replay, patch, replay, fuzz");
}

/// The folder of `reports/candle` that explains a finding, if one does.
fn reported_defect(manifest: &str, finding: &Value) -> Option<&'static str> {
    let dim = |name: &str| finding["dims"][name].as_u64().unwrap();
    let says = |text: &str| finding["explanation"].to_string().contains(text);
    Some(match (manifest, finding["kind"].as_str().unwrap()) {
        ("index_select", "launch") if dim("outer") * dim("count") * dim("inner") == 0 => "empty-launch",
        ("index_select", _) if says("`index` sliced") || says("`index` broadcast") => "strided-indices",
        ("gather", "mismatch") if dim("index_inner") < dim("inner") => "gather-narrow-index",
        ("rope", "mismatch") if dim("batch") > 1 && dim("table_length") > dim("length") => "rope-long-table",
        // Only a defect that needs certain values can be the cancellation.
        ("layer_norm", "mismatch") if !says("values") => "layer-norm-variance",
        ("argsort", "launch") if dim("cols") > 8192 => "sort-row-length",
        _ => return None,
    })
}

fn targets(ran: &Ran) -> Vec<Value> {
    assert_eq!(ran.json()["errors"], Value::Array(Vec::new()));
    ran.json()["targets"].as_array().unwrap().clone()
}

fn findings(target: &Value) -> &[Value] {
    target["findings"].as_array().unwrap()
}

/// The defects that need 2^31 elements take long to shrink, so the campaign leaves them to the replay.
fn small_cases_show_only_reported_defects(project: &Project) {
    let manifests: Vec<_> = project.files("examples/candle").into_iter().filter(|f| f.ends_with(".toml")).collect();
    let flags = "--device emu --cases 40 --seed 1 --max-memory 256KiB --json";
    let targets = targets(&project.run(&format!("fuzz {} {flags}", manifests.join(" "))).exits(1));
    assert_eq!(targets.len(), 18);

    let mut found = BTreeSet::new();
    for target in &targets {
        let name = target["name"].as_str().unwrap().trim_start_matches("examples/candle/").trim_end_matches(".toml");
        assert!(target["has_reference"] == true && target["cases"]["passed"].as_u64() >= Some(10), "{target:#}");
        for finding in findings(target) {
            found.insert(reported_defect(name, finding).unwrap_or_else(|| panic!("unreported in {name}: {finding:#}")));
        }
    }
    // These fail in a large share of the cases, so any generator must find them.
    for common in ["empty-launch", "strided-indices", "gather-narrow-index", "rope-long-table"] {
        assert!(found.contains(common), "{common} is not among {found:?}");
    }
}

fn every_reported_case_still_fails(project: &Project) {
    let saved_kind = |file: String| {
        let saved: Value = serde_json::from_str(&project.read(&file)).unwrap();
        (Value::from(file).to_string(), saved["finding"]["kind"].to_string())
    };
    let files = project.files("reports/candle").into_iter().filter(|file| file.ends_with(".json"));
    let saved: BTreeSet<_> = files.map(saved_kind).collect();

    let targets = targets(&project.run("replay reports/candle --device emu --max-memory 18GiB --json").exits(1));
    let seen = targets.iter().flat_map(findings).map(|f| (f["file"].to_string(), f["kind"].to_string()));
    assert_eq!(seen.collect::<BTreeSet<_>>(), saved);
}

/// One test, so that the sources are fetched and compiled once.
#[test]
#[ignore = "needs nvcc, NumPy and the crate registry"]
fn slow_candle_has_exactly_the_reported_defects() {
    let project = Project::new();
    project.copy("examples/candle", "examples/candle").copy("reports/candle", "reports/candle");
    project.shell("bash examples/candle/fetch.sh").exits(0);
    small_cases_show_only_reported_defects(&project);
    every_reported_case_still_fails(&project);
}

#[test]
fn a_script_poisons_the_memory_that_its_defect_reads() {
    let project = Project::new();
    project.copy("reports/torch", "reports");
    let script = |case: &str| project.run(&format!("export reports/{case}.json --to py")).exits(0);
    script("cudnn-attention-strides/offset").says("k.data.as_strided([1], [1], 0).fill_(torch.nan)");
    // The output, its gradient, and room for indices.
    script("cummin-rows/case").says(&format!("torch.full([{}], 255", 65537u64 * 65550 * 12 + 1024));
    assert!(!script("nll-loss2d-classes/case").out.contains("255"));
}

/// Exports a stored finding of a small wrong value, after `edit` has changed its file.
fn script_of_a_wrong_value(edit: impl FnOnce(&mut serde_json::Value)) -> Ran {
    let case = std::fs::read(repository("reports/torch/avg-pool2d-padding/case.json")).unwrap();
    let mut saved = serde_json::from_slice(&case).unwrap();
    edit(&mut saved);
    Project::new().write("case.json", saved.to_string()).run("export case.json --to py").exits(0)
}

#[test]
fn a_script_allows_no_more_error_than_its_finding_did() {
    for (tolerance, written) in [(0.49999, "atol=4.99e-1,"), (0.0, "atol=0.00e0,")] {
        script_of_a_wrong_value(|saved| saved["finding"]["elements"][0]["tolerance"] = tolerance.into()).says(written);
    }
}

#[test]
fn a_script_repeats_a_small_wrong_value_that_had_few_runs() {
    for (reproduced, repeats) in [([2, 2], true), ([2, 5], true), ([5, 5], false)] {
        let script = script_of_a_wrong_value(|saved| saved["reproduced"] = reproduced.into()).out;
        assert_eq!(script.contains("for _ in range(5000):"), repeats, "{script}");
    }
}

#[test]
fn a_script_shows_a_kernels_crash_though_a_library_raises_its_own_error_first() {
    let project = Project::new();
    project.copy("reports/torch/conv3d-illegal-instruction", ".");
    project.run("export case.json --to py").exits(0).says("finally:\n    torch.cuda.synchronize()");
}

#[test]
fn a_script_turns_tf32_off_for_any_finding_in_an_f32_convolution() {
    let project = Project::new();
    let case = std::fs::read_to_string(repository("reports/torch/cudnn-long-axis/case.json")).unwrap();
    for (dtype, is_off) in [("f32", true), ("f16", false)] {
        project.write("case.json", case.replace("\"bf16\"", &format!("\"{dtype}\"")));
        assert_eq!(project.run("export case.json --to py").exits(0).out.contains("allow_tf32 = False"), is_off);
    }
}

#[test]
fn each_pytorch_report_is_listed_and_its_case_still_opens() {
    let project = Project::new();
    project.copy("reports/torch", "reports");
    let (index, files) = (project.read("reports/README.md"), project.files("reports"));
    let folders: Vec<&str> = files.iter().filter_map(|file| file.strip_suffix("/case.json")).collect();
    assert_eq!(folders.len(), index.lines().filter(|line| line.starts_with("| [")).count());
    for folder in folders {
        assert!(index.contains(&format!("({})", &folder["reports/".len()..])), "{folder}");
        assert!(project.read(&format!("{folder}/report.md")).contains(&project.read(&format!("{folder}/repro.py"))));
    }
    for case in files.iter().filter(|file| file.ends_with(".json")) {
        let script = project.run(&format!("export {case} --to py")).exits(0).out;
        assert!(script.lines().all(|line| line.len() <= 100) && !script.contains("__import__"), "{script}");
    }
}
