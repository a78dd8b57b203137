//! One suite for every device and guard mode: each faulty kernel in `tests/conformance/kernels.cu`
//! gives its own kind of finding, shrunk to its smallest case, and each correct one stays clean.

use serde_json::{Value, json};

use crate::common::{Project, Ran, repository};

pub const EMULATOR: &str = "--device emu";

/// Pooling with a window of one is a copy, and with a window of everything a maximum.
pub const COPY: &str = "kernel == 1";
pub const MAX: &str = "kernel == length";

/// A project whose `kernel.toml` launches `kernel` with a thread for each element and one to spare.
pub fn project(kernel: &str, rule: &str) -> Project {
    project_from(&format!(
        r#"
        op = "max_pool1d"
        source = "kernels.ptx"
        require = ["batch * channels * stride * dilation == 1", "padding == 0", "length <= 4096", "{rule}"]
        scratch = {{ scratch = [4] }}

        [[launch]]
        kernel = "{kernel}"
        grid = "length / 64 + 1"
        block = 64
        args = ["y", "x", "scratch", "i32(length)"]
        "#
    ))
}

pub fn project_from(manifest: &str) -> Project {
    let project = Project::new();
    project.write("kernel.toml", manifest);
    for file in ["kernels.cu", "kernels.ptx"] {
        project.write(file, std::fs::read(repository("tests/conformance").join(file)).unwrap());
    }
    project
}

pub fn fuzz(project: &Project, device: &str) -> Ran {
    project.run(&format!("fuzz kernel.toml {device} --cases 200 --seed 1 --jobs 1 --max-memory 1GiB --json"))
}

/// The one finding of a campaign, which must fail on replay too.
#[track_caller]
pub fn only_finding(project: &Project, device: &str) -> Value {
    let findings = fuzz(project, &format!("{device} --fail-fast")).exits(1).findings();
    assert_eq!(findings.len(), 1, "{findings:#?}");
    let replayed = project.run(&format!("replay {device} --json")).exits(1).findings();
    assert_eq!(replayed[0]["kind"], findings[0]["kind"]);
    findings[0].clone()
}

/// Where the kernel's `FAULT` comment stands, if it has one.
pub fn fault_line(kernel: &str) -> Option<String> {
    let source = std::fs::read_to_string(repository("tests/conformance/kernels.cu")).unwrap();
    let line = source.lines().position(|line| line.ends_with(&format!("// FAULT: {kernel}")))?;
    Some(format!("kernels.cu:{}", line + 1))
}

#[track_caller]
pub fn finds(device: &str, kernel: &str, rule: &str, kind: &str, length: u64) {
    let finding = only_finding(&project(kernel, rule), device);
    assert_eq!(
        (&finding["kind"], &finding["dims"]["length"], &finding["source"]),
        (&json!(kind), &json!(length), &json!(fault_line(kernel))),
        "{finding:#}"
    );
}

#[track_caller]
pub fn stays_clean(project: &Project, device: &str) {
    let cases = &fuzz(project, device).exits(0).target()["cases"];
    assert!(cases["passed"].as_u64().unwrap() > 150, "{cases}");
}

/// A copy whose launch is wrong by `excess` elements at one length, which the campaign meets only
/// once it runs batches. Its search must end at that very case.
#[track_caller]
pub fn finds_in_a_batch(device: &str, excess: i64, kind: &str) {
    let project = project("copy", COPY);
    let wrong = format!("(length == 130 ? length + {excess} : length)");
    let manifest = project.read("kernel.toml").replace("length / 64", &format!("{wrong} / 64"));
    project.write("kernel.toml", manifest.replace("i32(length)", &format!("i32{wrong}")));
    let fuzz = |cases: u64| {
        project.run(&format!("fuzz kernel.toml {device} --cases {cases} --seed 1 --jobs 1 --fail-fast --json"))
    };

    let target = fuzz(20_000).exits(1).target();
    let (finding, passed) = (&target["findings"][0], target["cases"]["passed"].as_u64().unwrap());
    assert_eq!((&finding["kind"], &finding["dims"]["length"]), (&json!(kind), &json!(130)), "{finding:#}");
    assert_eq!(target["cases"], json!({"passed": passed, "partial": 0, "failed": 1, "skipped": 0}));
    assert!(passed > 100, "{passed}");
    assert_eq!(fuzz(passed).exits(0).target()["cases"]["passed"], passed);
}

/// The kernel runs past its buffers at one length, again and again, and all other cases are still checked.
pub fn goes_on_in_batches_after_a_fault(device: &str) {
    let project = project("copy", COPY);
    let manifest = project.read("kernel.toml").replace("length / 64", "(length + 64) / 64").replace("4096", "512");
    project.write("kernel.toml", manifest.replace("i32(length)", "i32(length == 128 ? length + 64 : length)"));
    let target = project.run(&format!("fuzz kernel.toml {device} --cases 3000 --seed 1 --json")).exits(1).target();
    assert!(
        target["findings"].as_array().unwrap().iter().all(|finding| finding["dims"]["length"] == 128),
        "{target:#}"
    );
    let [passed, failed] = ["passed", "failed"].map(|count| target["cases"][count].as_u64().unwrap());
    assert!(passed + failed == 3000 && failed > 10, "{target:#}");
}

/// Makes a test of each function for the emulator and for both guard modes of a GPU.
macro_rules! on_every_device {
    ($($name:ident: $test:expr;)*) => {$(
        mod $name {
            use super::*;

            const TEST: fn(&str) = $test;

            #[test]
            fn emulator() {
                TEST(EMULATOR);
            }

            #[test]
            #[ignore = "needs a GPU"]
            fn gpu_unmapped() {
                TEST("--device cuda --gpu-only --guards unmapped");
            }

            #[test]
            #[ignore = "needs a GPU"]
            fn gpu_sink() {
                TEST("--device cuda --gpu-only --guards sink");
            }
        }
    )*};
}

on_every_device! {
    correct_copy: |device| stays_clean(&project("copy", COPY), device);
    correct_float4: |device| {
        let project = project("copy_float4", COPY);
        project.run(&format!("check kernel.toml {device} --set length=33 --strict")).exits(0).says("33 elements checked");
        stays_clean(&project, device);
    };

    copy_overrun: |device| finds(device, "copy_overrun", COPY, "out-of-bounds", 1);
    max_overrun: |device| finds(device, "max_overrun", MAX, "out-of-bounds", 1);
    write_before_start: |device| finds(device, "write_before_start", COPY, "out-of-bounds", 41);
    write_far_away: |device| finds(device, "write_far_away", COPY, "out-of-bounds", 41);
    misaligned: |device| finds(device, "misaligned", COPY, "misaligned", 5);
    mismatch: |device| finds(device, "wrong_value", COPY, "mismatch", 41);
    unwritten: |device| finds(device, "skips_last", COPY, "unwritten", 33);
    input_modified: |device| finds(device, "modifies_input", COPY, "input-modified", 41);
    assert: |device| finds(device, "asserts", COPY, "assert", 41);
    crash: |device| finds(device, "traps", COPY, "crash", 41);
    uninitialised_scratch: |device| finds(device, "uninitialised_scratch", COPY, "uninitialized", 1);

    unwritten_in_a_batch: |device| finds_in_a_batch(device, -1, "unwritten");
    dirty_slack_in_a_batch: |device| finds_in_a_batch(device, 1, "out-of-bounds");
    fault_in_a_batch: |device| finds_in_a_batch(device, 1 << 20, "out-of-bounds");

    rejected_launch: |device| {
        let project = project("copy", COPY);
        project.write("kernel.toml", project.read("kernel.toml").replace("block = 64", "block = \"length\""));
        let finding = only_finding(&project, device);
        assert_eq!((&finding["kind"], &finding["dims"]["length"]), (&json!("launch"), &json!(1025)));
    };

    accepted_invalid: |device| {
        let project = project_from(
            r#"
            op = "index_select"
            source = "kernels.ptx"
            indices = ["invalid"]
            require = ["outer * inner == 1", "max(rows, count) <= 4096"]

            [[launch]]
            kernel = "clamps_index"
            grid = "ceil_div(count, 64)"
            block = 64
            args = ["y", "table", "index", "i32(rows)", "i32(count)"]
            "#,
        );
        let finding = only_finding(&project, device);
        assert_eq!(finding["kind"], "accepted-invalid");
        assert!(finding["message"].as_str().unwrap().contains("`index`[0] holds 1"), "{finding:#}");
    };

    two_bugs_give_two_files: |device| {
        let project = project("two_bugs", COPY);
        let findings = fuzz(&project, device).exits(1).findings();
        let mut seen: Vec<_> = findings.iter().map(|f| (f["kind"].as_str(), f["dims"]["length"].as_u64())).collect();
        seen.sort();
        assert_eq!(seen, [(Some("mismatch"), Some(3)), (Some("out-of-bounds"), Some(257))]);
        assert_eq!(project.files("corpus").len(), 2);
    };

    // A GPU has a clock to go by. The emulator calls a hang only what provably never ends.
    finite_spin: |device| {
        let ran = project("spins_five_seconds", COPY).run(&format!("check kernel.toml {device} --json"));
        if device == EMULATOR {
            assert_eq!(ran.exits(3).says("budget ran out").findings().len(), 0);
        } else {
            assert_eq!(ran.exits(1).findings()[0]["kind"], "hang");
        }
    };
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_batches_go_on_after_a_fault() {
    goes_on_in_batches_after_a_fault("--device cuda --gpu-only");
}

#[test]
fn endless_kernel_on_the_emulator() {
    finds(EMULATOR, "never_ends", COPY, "hang", 41);
}
