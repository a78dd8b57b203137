//! The README's commands, run in order in an empty folder.

use crate::common::{Project, repository};

/// The `warpfuzz` arguments in a line of shell, without its comment.
fn arguments(line: &str) -> Option<&str> {
    let line = line.trim_start_matches("$ ");
    line.strip_prefix("warpfuzz ").or(line.strip_prefix("cargo run --release -- "))?.split(" #").next()
}

#[test]
fn every_command_works_and_prints_what_is_shown() {
    let (readme, project) = (std::fs::read_to_string(repository("README.md")).unwrap(), Project::new());
    let mut statuses = Vec::new();
    for block in readme.split("```").skip(1).step_by(2) {
        for args in block.lines().filter_map(arguments) {
            // A search gets a fixed seed, and the default campaign less than its 30 s.
            let repeatable = match args.trim() {
                "fuzz" => "--seed 1 --time 3s",
                args if args.starts_with("fuzz") => "--seed 1 --cases 5000 --jobs 1",
                _ => "",
            };
            let ran = project.run(&format!("{args} {repeatable}"));
            let shown = block.lines().skip(2).filter(|_| block.starts_with("console"));
            // How many probes it takes depends on where the search starts.
            statuses.push(shown.fold(ran, |ran, line| ran.says(line.split(" lies between").next().unwrap())).status);
        }
    }
    assert_eq!(statuses, [0, 1, 0, 0, 0, 1, 0, 0]);
}

#[test]
fn asking_for_a_gpu_that_is_not_there_is_no_fallback() {
    Project::new().run("fuzz softmax --device cuda:99").exits(3).says("--device emu needs no GPU");
}
