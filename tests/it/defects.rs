//! Findings that have one cause are one defect, and the most harmful comes first.

use serde_json::Value;

use crate::common::Project;
use crate::conformance::{COPY, project};

const FUZZ: &str = "--device emu --seed 3 --cases 203 --max-memory 1MiB";

/// Each defect's harm and kind, and its findings' targets.
fn outline(document: &Value) -> Vec<String> {
    let line = |defect: &Value| {
        let targets = defect["findings"].as_array().unwrap().iter().map(|finding| finding["target"].to_string());
        format!("{} {} {}", defect["harm"], defect["kind"], Vec::from_iter(targets).join(" ")).replace('"', "")
    };
    document["defects"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn two_ops_that_share_a_kernel_share_its_defects_in_one_run_and_across_runs() {
    let project = project("two_bugs", COPY);
    project.write("other.toml", project.read("kernel.toml"));
    let expected = ["silently-wrong mismatch kernel.toml other.toml", "crash out-of-bounds kernel.toml other.toml"];
    let together = project.run(&format!("fuzz kernel.toml other.toml {FUZZ} --json")).exits(1).json();
    assert_eq!(outline(&together), expected);

    for name in ["kernel", "other"] {
        project.run(&format!("fuzz {name}.toml {FUZZ} --corpus {name}/corpus --report {name}")).exits(1);
    }
    let merged = project.run("merge other kernel --json --report all").exits(1).json();
    assert_eq!((outline(&merged), &merged["defects"][0]["id"]), (outline(&together), &together["defects"][0]["id"]));
    let page = project.read("all/report.html");
    assert!(page.find("Defects, the most harmful first") < page.find("<h2>Cases") && page.contains("only-can-crash"));

    let out = project.run("merge other kernel").exits(1).out;
    let last: Vec<&str> = out.lines().rev().take(4).collect();
    assert!(last[3].starts_with("2 defects") && last[2].starts_with("1.  silently wrong"), "{out}");
}

#[test]
fn a_report_from_standard_output_keeps_its_defects_when_it_is_merged_with_its_corpus() {
    let project = project("two_bugs", COPY);
    let ran = project.run(&format!("fuzz kernel.toml {FUZZ} --corpus run/corpus --json")).exits(1);
    project.write("run/report.json", &ran.out);
    let merged = outline(&project.run("merge run --json").exits(1).json());
    assert_eq!((merged.len(), merged), (2, outline(&ran.json())));
}

#[test]
fn what_needs_an_extreme_shape_comes_after_what_does_not_and_known_bugs_come_last() {
    let project = Project::new();
    project.copy("corpus", "corpus");
    let marked = |file: &String| project.read(file).contains("\"known\":");
    let files: Vec<String> = project.files("corpus").into_iter().filter(marked).collect();
    let batch = files.iter().find(|file| project.read(file).contains("farthest-points-batch2")).unwrap();
    let defects = || project.run("replay --device emu --json").exits(1).json()["defects"].as_array().unwrap().clone();

    project.run(&format!("mark --clear {}", files.join(" "))).exits(0);
    let all = defects();
    let harms: Vec<&str> = all.iter().map(|defect| defect["harm"].as_str().unwrap()).collect();
    let first_extreme = harms.iter().position(|harm| *harm == "extreme-shape").unwrap();
    assert!(first_extreme > 0 && harms[first_extreme..].iter().all(|harm| *harm == "extreme-shape"), "{harms:?}");

    project.run(&format!("mark {batch} --known later")).exits(0);
    let known = defects().into_iter().skip_while(|defect| defect["known"] == false).collect::<Vec<_>>();
    assert!(known.len() == 1 && known[0]["findings"][0]["file"] == **batch, "{known:#?}");
}
