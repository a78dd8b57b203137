//! What the repository and its users store: built PTX, and case files of every format.

use std::path::Path;

use sha2::{Digest, Sha256};

use crate::common::{Project, repository};

/// The sources that differ from what `ci/build-ptx.sh` recorded in the PTX beside `source`.
fn stale_inputs(source: &Path) -> Vec<String> {
    let ptx = std::fs::read_to_string(source.with_extension("ptx")).unwrap();
    // Any CUDA 12 driver loads this version.
    assert!(ptx.contains("\n.version 8.0\n"), "{source:?}");
    let recorded: Vec<_> = ptx.lines().filter_map(|line| line.strip_prefix("// source ")?.split_once("  ")).collect();
    assert!(recorded.iter().any(|(_, file)| source.ends_with(file)), "{source:?}");
    let hash = |file: &str| -> String {
        let digest = Sha256::digest(std::fs::read(source.with_file_name(file)).unwrap());
        digest.iter().map(|byte| format!("{byte:02x}")).collect()
    };
    recorded.into_iter().filter(|(then, file)| hash(file) != *then).map(|(_, file)| file.into()).collect()
}

#[test]
fn committed_ptx_is_fresh() {
    let files = ["kernels", "src", "tests", "examples"]
        .into_iter()
        .flat_map(|folder| walkdir::WalkDir::new(repository(folder)));
    let sources: Vec<_> = files
        .map(|entry| entry.unwrap().into_path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "cu"))
        .filter(|path| path.starts_with(repository("kernels")) || path.with_extension("ptx").exists())
        .collect();
    assert!(sources.len() > 10);
    for source in sources {
        assert_eq!(stale_inputs(&source), [""; 0], "run ci/build-ptx.sh {}", source.display());
    }
}

#[test]
fn an_edited_source_makes_its_ptx_stale() {
    let project = crate::conformance::project("copy", "");
    project.write("kernels.cu", project.read("kernels.cu") + "\n");
    assert_eq!(stale_inputs(&project.path("kernels.cu")), ["kernels.cu"]);
}

/// Fixtures are never edited. Each must fail with the very message that it recorded, which for a
/// mismatch also pins its fill.
#[test]
fn files_of_every_format_still_replay() {
    let files: Vec<_> = walkdir::WalkDir::new(repository("tests/fixtures")).into_iter().flatten().collect();
    let files: Vec<_> = files
        .iter()
        .map(|entry| entry.path())
        .filter(|path| path.is_file() && path.to_string_lossy().contains("/format-"))
        .collect();
    assert!(files.len() >= 4);
    for file in files {
        let (project, text) = (Project::new(), std::fs::read_to_string(file).unwrap());
        let stored: serde_json::Value = serde_json::from_str(&text).unwrap();
        let found = project.write("case.json", &text).run("replay case.json --device emu --json").exits(1).findings();
        assert_eq!((&found[0]["message"], &found[0]["dims"]), (&stored["finding"]["message"], &stored["case"]["dims"]));
        assert_eq!(project.read("case.json"), text);
    }
}
