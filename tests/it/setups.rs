//! The GPU set-ups that people have, as the mock driver plays them: a planted overrun is still caught, or
//! the loss is stated. None of this is a real GPU's word.

use serde_json::{Value, json};

use crate::common::{Project, Ran, mock};
use crate::conformance::{COPY, MAX, finds, finds_in_a_batch, fuzz, only_finding, project, stays_clean};
use crate::python::python;

/// The emulator would find what the guards miss.
const ALONE: &str = "--device cuda --gpu-only";
/// The mock takes a third of a second to poison and scan the sinks, so most tests do without them.
const UNMAPPED: &str = "--device cuda --gpu-only --guards unmapped";
const ORDINARY: &str = "MOCK_MIB=81920";
const SMALL: &str = "MOCK_MIB=8192";
const WSL: &str = "MOCK_MIB=24576 MOCK_ADDRESS_GIB=1000";
const NO_MAPPING: &str = "MOCK_ADDRESS_GIB=0";
const EXCLUSIVE: &str = "MOCK_EXCLUSIVE=lock";

fn unchecked(ran: &Ran, check: &str) -> String {
    let all = ran.target()["unchecked"].as_array().unwrap().clone();
    all.iter().filter_map(Value::as_str).filter(|entry| entry.starts_with(check)).collect()
}

fn limits(setup: &str) -> String {
    let document = Project::new().run(&format!("doctor --json --python /bin/false {setup}")).exits(0).json();
    assert_eq!(document["gpu"]["name"], "mock GPU", "{document:#}");
    document["limits"].to_string()
}

/// Returns what the sound kernel's run says of the guards.
fn catches_overruns(device: &str) -> String {
    finds(device, "copy_overrun", COPY, "out-of-bounds", 1);
    finds(device, "write_before_start", COPY, "out-of-bounds", 41);
    let ran = fuzz(&project("copy", COPY), device).exits(0);
    assert_eq!(ran.target()["cases"]["passed"], 200);
    unchecked(&ran, "guards")
}

#[test]
#[ignore = "needs a C++ compiler"]
fn an_ordinary_set_up_has_full_guards_and_shows_each_kind() {
    let device = &format!("{UNMAPPED} {ORDINARY}");
    assert_eq!((catches_overruns(device).as_str(), limits(ORDINARY).as_str()), ("", "[]"));
    finds(device, "max_overrun", MAX, "out-of-bounds", 1);
    finds(device, "write_far_away", COPY, "out-of-bounds", 41);
    finds(device, "misaligned", COPY, "misaligned", 5);
    finds(device, "wrong_value", COPY, "mismatch", 41);
    finds(device, "skips_last", COPY, "unwritten", 33);
    finds(device, "modifies_input", COPY, "input-modified", 41);
    finds(device, "asserts", COPY, "assert", 41);
    finds_in_a_batch(device, 1 << 20, "out-of-bounds");

    let check = format!("check kernel.toml {ALONE} {SMALL} --guards sink --set length=41");
    project("write_far_away", COPY).run(&check).exits(1).says("the guard around an output");
}

#[test]
#[ignore = "needs a C++ compiler"]
fn slow_batches_go_on_after_a_fault() {
    crate::conformance::goes_on_in_batches_after_a_fault(&format!("{ALONE} {SMALL}"));
}

#[test]
#[ignore = "needs a C++ compiler"]
fn little_address_space_narrows_the_guards() {
    assert!(catches_overruns(&format!("{UNMAPPED} {WSL}")).contains("a guard is 256.0 MiB"));
    assert!(limits(WSL).contains("little address space"));
    // A group takes the most buffers at once.
    finds_in_a_batch(&format!("{UNMAPPED} {WSL}"), 1 << 20, "out-of-bounds");

    let forced = &format!("{ALONE} {ORDINARY} --address-space 64GiB");
    assert!(unchecked(&fuzz(&project("copy", COPY), forced).exits(0), "guards").contains("a guard is 32.0 MiB"));
    fuzz(&project("copy", COPY), &format!("{forced} --require-checks guards")).exits(3);
    // A buffer that needs tiles grows within its narrow guards, with a sink or without.
    for guards in ["unmapped", "sink"] {
        let check = format!("check relu {forced} --guards {guards} --strict --set dtype=f64 rows=1 cols=4300000");
        Project::new().run(&check).exits(0);
    }
}

#[test]
#[ignore = "needs a C++ compiler"]
fn with_no_virtual_memory_calls_slack_catches_what_is_near_and_the_emulator_the_rest() {
    let device = &format!("{ALONE} {NO_MAPPING}");
    assert!(catches_overruns(device).contains("256.0 KiB of poisoned slack"));
    assert!(limits(NO_MAPPING).contains("no virtual memory calls"));
    fuzz(&project("copy", COPY), &format!("{device} --guards unmapped")).exits(3).says("only `slack` works");

    let far = project("write_far_away", COPY);
    for device in [device, &format!("{ALONE} {ORDINARY} --guards slack")] {
        let missed = fuzz(&far, device).exits(0);
        assert!(unchecked(&missed, "guards").contains("misses a stray access past that"));
        assert_eq!(missed.target()["guards"], json!(["slack"]));
    }
    finds(&format!("--device cuda {NO_MAPPING}"), "write_far_away", COPY, "out-of-bounds", 41);
}

#[test]
#[ignore = "needs a C++ compiler"]
fn a_case_that_does_not_fit_goes_to_the_emulator() {
    let project = Project::new();
    let sizes = "batch=1 in_channels=1 out_channels=1 depth=1 height=1 width=2147483649 kernel=1 stride=1 padding=0";
    let check = |device: &str| project.run(&format!("check known-bugs/conv-transpose3d-int32 {device} --set {sizes}"));
    check(&format!("{ALONE} {SMALL}")).exits(3);
    assert!(limits(SMALL).contains("do not fit"));

    let fuzz = "fuzz known-bugs/conv-transpose3d-int32 --seed 1 --cases 5000 --fail-fast --json MOCK_MIB=128";
    let finding = project.run(fuzz).exits(1).findings()[0].clone();
    assert_eq!(finding["source"], "fold_int32.cu:6");
    assert!(project.read(finding["file"].as_str().unwrap()).contains("PTX emulator"));
    // The first is too large by its sizes, and the second only when it is allocated.
    for device in [SMALL, "MOCK_MIB=8192 --max-memory 60GiB", "MOCK_MIB=81920 --gpu-memory 8GiB"] {
        project.run(&format!("replay {device}")).exits(1).says("the GPU had too little memory, so the emulator ran it");
    }
    let sound = project.run(&format!("check relu {SMALL} --json --set dtype=f32 rows=1 cols=2147483649")).exits(0);
    assert_eq!(sound.target()["cases"]["partial"], 1);
    assert!(unchecked(&sound, "sizes").contains("too little memory"));
}

#[test]
#[ignore = "needs a C++ compiler"]
fn the_five_known_bugs_are_found_in_each_poor_set_up() {
    let bugs = [
        "conv-transpose3d-int32",
        "max-pool1d-grid-loop",
        "farthest-points-batch2",
        "index-select-unchecked",
        "sparse-kernel-map-key32",
    ];
    // The mock is too slow for large cases, so the emulator gets them.
    for setup in ["--address-space 1TiB", "--guards slack"] {
        for bug in bugs {
            let fuzz =
                format!("fuzz known-bugs/{bug} --seed 1 --cases 5000 --fail-fast --no-shrink --gpu-memory 64KiB");
            Project::new().run(&format!("{fuzz} {setup} {ORDINARY}")).exits(1).says("mock GPU");
        }
    }
}

#[test]
#[ignore = "needs a C++ compiler"]
fn in_exclusive_process_mode_jobs_take_turns() {
    assert_eq!(catches_overruns(&format!("{UNMAPPED} {EXCLUSIVE}")), "");
    assert!(limits(EXCLUSIVE).contains("exclusive-process mode"));
    // Each job, and the checkers beside them, would otherwise start a worker on the GPU.
    let fuzz = format!("fuzz kernel.toml --seed 1 --cases 30 --jobs 3 --guards unmapped --json {EXCLUSIVE}");
    let ran = project("write_far_away", COPY).run(&fuzz).exits(1);
    assert_eq!((ran.findings().len(), &ran.json()["errors"]), (1, &json!([])));

    let project = Project::new();
    let mut held = std::process::Command::new("flock");
    let ours = project.command(&format!("fuzz relu {EXCLUSIVE}"));
    held.arg(project.path("lock")).arg(ours.get_program()).args(ours.get_args()).current_dir(project.path(""));
    held.envs(ours.get_envs().filter_map(|(name, value)| Some((name, value?))));
    Ran::from(held.output().unwrap()).exits(3).says("another process holds it");
}

#[test]
#[ignore = "needs a C++ compiler"]
fn a_watchdog_hides_no_hang() {
    let device = format!("{ALONE} MOCK_WATCHDOG_MS=300");
    let ran = project("never_ends", COPY)
        .run(&format!("fuzz kernel.toml {device} --seed 1 --cases 20 --fail-fast --no-shrink"));
    ran.exits(1).says("error[hang]");
    assert!(limits("MOCK_WATCHDOG_MS=300").contains("watchdog"));
}

#[test]
#[ignore = "needs a C++ compiler"]
fn a_stub_on_the_library_path_does_not_hide_the_driver() {
    let project = project("copy_overrun", COPY);
    project.write("lib/stub.cpp", r#"extern "C" int cuInit() { return 34; }"#);
    mock::compile(&project.path("lib/libcuda.so"), &[project.path("lib/stub.cpp").to_str().unwrap()]);
    // Images often link the driver's own name to the stub as well.
    std::fs::create_dir(project.path("stubs")).unwrap();
    for name in ["stubs/libcuda.so", "stubs/libcuda.so.1"] {
        std::os::unix::fs::symlink(project.path("lib/libcuda.so"), project.path(name)).unwrap();
    }
    for stubs in ["lib", "stubs"] {
        let mut command = project.command(&format!("check kernel.toml {ALONE} {ORDINARY}"));
        command.env("LD_LIBRARY_PATH", std::env::join_paths([&project.path(stubs), &mock::FOLDER]).unwrap());
        Ran::from(command.output().unwrap()).exits(1).says("error[out-of-bounds]");
    }
}

#[test]
#[ignore = "needs nvcc"]
fn a_driver_that_refuses_newer_ptx_gets_machine_code_or_advice() {
    let with_newer_ptx = |kernel| {
        let project = project(kernel, COPY);
        project.write("kernels.ptx", project.read("kernels.ptx").replace(".version 8.0", ".version 8.4"));
        project
    };
    let device = &format!("{UNMAPPED} MOCK_PTX=80 MOCK_MACHINE_CODE=1");
    stays_clean(&with_newer_ptx("copy"), device);
    assert_eq!(only_finding(&with_newer_ptx("wrong_value"), device)["kind"], "mismatch");
    fuzz(&with_newer_ptx("copy"), &format!("{ALONE} MOCK_PTX=80")).exits(3).says("cuda-nvcc<12.1");
}

/// PyTorch cannot use the mock, so a script drives the guard library as the workers do. Returns what it prints.
fn with_the_guard_library(script: &str) -> String {
    let mut python = std::process::Command::new(python());
    python.args(["-B", &format!("tests/mock_driver/{script}"), concat!(env!("OUT_DIR"), "/libguard.so")]);
    Ran::from(python.env("PYTHONPATH", "python").envs(mock::environment()).output().unwrap()).exits(0).out
}

#[test]
#[ignore = "needs a C++ compiler and PyTorch"]
fn the_guard_library_lists_each_kernel_up_to_the_first_that_is_known_to_fail() {
    let lines = ["0 9 5 1 twice", "0 3 1 1 faulty", "1 1 70000 1 tall", "0 9 5 1 twice", "700 3 1 1 faulty"];
    assert_eq!(Vec::from_iter(with_the_guard_library("launches.py").lines()), lines);
}

#[test]
#[ignore = "needs a C++ compiler and PyTorch"]
fn the_guard_allocator_sees_an_overrun_in_each_set_up() {
    let printed = with_the_guard_library("guard_allocator.py");
    assert_eq!(printed, "a program\nfull guards\nnarrow guards\nnarrow sinks\nslack by choice\nno guards\n");
}
