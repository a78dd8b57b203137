//! Python targets, end to end. They need a Python with PyTorch: `WARPFUZZ_TORCH`, or else `python3`.

use std::process::Command;

use serde_json::Value;

use crate::common::{Project, Ran, repository};

const DOUBLING: &str = "
    cpu = 'planted.py:doubled'
    separable = ['rows', 'cols']
    [op]
    name = 'doubling'
    dims = ['rows', 'cols']
    inputs.x = ['rows', 'cols']
    outputs.y = ['rows', 'cols']";

pub fn python() -> String {
    std::env::var("WARPFUZZ_TORCH").unwrap_or("python3".into())
}

/// A project with a softmax manifest for each of these planted functions.
fn planted(functions: &[&str]) -> Project {
    let project = Project::new();
    project.write("planted.py", std::fs::read(repository("tests/fixtures/user/planted.py")).unwrap());
    for function in functions {
        let manifest = format!(
            "op = 'softmax'
            python = 'planted.py:{function}'
            dtypes = ['f32', 'bf16']
            layouts = ['contiguous', 'strided', 'offset']"
        );
        project.write(&format!("{function}.toml"), manifest);
    }
    project
}

fn run(project: &Project, device: &str, args: &str) -> Ran {
    project.run(&format!("{args} --device {device} --python {} --json", python()))
}

fn fuzz(project: &Project, device: &str, functions: &[&str], cases: u32) -> (Ran, Value) {
    let targets: Vec<String> = functions.iter().map(|function| format!("{function}.toml")).collect();
    let ran = run(project, device, &format!("fuzz {} --cases {cases} --seed 1 --max-memory 1MiB", targets.join(" ")));
    let document = ran.json();
    (ran, document)
}

fn entry<'a>(document: &'a Value, function: &str) -> &'a Value {
    let mut all = document["targets"].as_array().unwrap().iter();
    all.find(|target| target["name"] == format!("{function}.toml")).unwrap()
}

/// The script's exit status.
fn run_exported(project: &Project, finding: &Value) -> i32 {
    let script = project.run(&format!("export {} --to py", finding["file"].as_str().unwrap())).exits(0).out;
    assert!(script.lines().all(|line| line.len() <= 100) && !script.contains("import warpfuzz"), "{script}");
    project.write("repro.py", &script);
    let ran: Ran =
        Command::new(python()).args(["-B", "repro.py"]).current_dir(project.path("")).output().unwrap().into();
    assert!(
        ran.status == 0 || ran.err.contains("AssertionError") || ran.err.contains("CUDA error"),
        "{script}\n{}",
        ran.err
    );
    ran.status
}

fn finds_each_planted_bug(device: &str) {
    let mut bugs = vec![
        ("no_maximum", "mismatch"),
        ("assumes_contiguous", "mismatch"),
        ("skips_a_tail", if device == "cpu" { "mismatch" } else { "unwritten" }),
        ("overruns_its_input", "out-of-bounds"),
        ("changes_its_input", "input-modified"),
        ("wrong_shape", "mismatch"),
        ("wrong_dtype", "mismatch"),
        ("segfaults", "crash"),
    ];
    if device != "cpu" {
        bugs.extend([("overruns_its_output", "out-of-bounds"), ("overruns_a_workspace", "out-of-bounds")]);
    }
    let functions: Vec<&str> = bugs.iter().map(|(function, _)| *function).chain(["sound", "states_a_limit"]).collect();
    let project = planted(&functions);
    let (ran, document) = fuzz(&project, device, &functions, 60);
    let ran = ran.exits(1);
    for (function, kind) in bugs {
        assert_eq!(entry(&document, function)["findings"][0]["kind"], kind, "{function}\n{}", ran.err);
    }
    assert_eq!(entry(&document, "skips_a_tail")["findings"][0]["dims"]["cols"], 33);
    assert_eq!(entry(&document, "segfaults")["findings"][0]["dims"]["rows"], 3);

    let (sound, limited) = (entry(&document, "sound"), entry(&document, "states_a_limit"));
    assert!(sound["cases"]["passed"].as_u64() > Some(40) && sound["device"] == device, "{sound}");
    assert_eq!([&sound["cases"]["failed"], &limited["cases"]["failed"]], [0, 0]);
    assert_eq!(limited["refusals"]["N columns do not fit into 32-bit index math"], limited["cases"]["skipped"]);
    ran.says("`y` is f64 [1, 1], and the op gives f32 [1, 1]").says("the Python process died (SIGSEGV)");
}

#[test]
#[ignore = "needs PyTorch"]
fn finds_each_planted_bug_on_the_cpu() {
    finds_each_planted_bug("cpu");
}

#[test]
#[ignore = "needs a GPU and PyTorch"]
fn gpu_finds_each_planted_bug() {
    finds_each_planted_bug("cuda");
}

#[test]
#[ignore = "needs a GPU and PyTorch"]
fn gpu_script_shows_a_rejected_launch_that_the_target_ignores() {
    let project = planted(&["ignores_a_rejection"]);
    let ran = run(&project, "cuda", "check ignores_a_rejection.toml --set rows=3").exits(1).says("error[launch]");
    assert_eq!(run_exported(&project, &ran.findings()[0]), 1);
}

/// From its 33rd case on, a target's small cases run in groups.
fn groups_hide_nothing_and_invent_nothing(device: &str) {
    let project = planted(&["reuses_its_output", "late_wrong_value", "late_overrun", "late_rejection"]);
    let fuzz = |function: &str| {
        run(
            &project,
            device,
            &format!("fuzz {function}.toml --cases 400 --seed 1 --jobs 1 --max-memory 64KiB --no-shrink"),
        )
    };
    assert!(fuzz("reuses_its_output").exits(0).target()["cases"]["passed"].as_u64() > Some(350));
    assert_eq!(fuzz("late_wrong_value").exits(1).findings()[0]["kind"], "mismatch");
    assert_eq!(fuzz("late_overrun").exits(1).findings()[0]["kind"], "out-of-bounds");
    if device != "cpu" {
        let finding = &fuzz("late_rejection").exits(1).findings()[0];
        assert_eq!((&finding["kind"], &finding["dims"]["rows"]), (&"launch".into(), &3.into()));
    }
}

#[test]
#[ignore = "needs PyTorch"]
fn groups_hide_nothing_and_invent_nothing_on_the_cpu() {
    groups_hide_nothing_and_invent_nothing("cpu");
}

#[test]
#[ignore = "needs a GPU and PyTorch"]
fn gpu_groups_hide_nothing_and_invent_nothing() {
    groups_hide_nothing_and_invent_nothing("cuda");
}

const FAULTS_AT_ONE_SIZE: &str = r#"
import os, pathlib, traceback, triton, triton.language as tl

@triton.jit(do_not_specialize=["at"])
def poke(x, at):
    tl.store(x + at, 1.0)

def softmax(x):
    if any(frame.f_code.co_name == "group" for frame, _ in traceback.walk_stack(None)):
        pathlib.Path(f"in_groups/{os.getpid()}").touch()
    y = x.softmax(1)
    if len(x) == 7:
        poke[(1,)](y, y.numel() + 1024)
    return y
"#;

#[test]
#[ignore = "needs a GPU, PyTorch and Triton"]
fn gpu_groups_go_on_after_one_has_faulted() {
    let project = Project::new();
    project.write("ops.py", FAULTS_AT_ONE_SIZE).write("in_groups/none", "");
    project.write("m.toml", "op = 'softmax'\npython = 'ops.py:softmax'\nrequire = ['rows <= 64', 'cols <= 64']");
    let target = run(&project, "cuda", "fuzz m.toml --cases 1500 --seed 1 --gpu-only --no-shrink").exits(1).target();
    assert!(target["findings"].as_array().unwrap().iter().all(|finding| finding["dims"]["rows"] == 7), "{target:#}");
    let [passed, failed] = ["passed", "failed"].map(|count| target["cases"][count].as_u64().unwrap());
    assert!(passed > 1300 && failed > 10 && project.files("in_groups").len() > 2, "{target:#}");
}

const JUDGED: &str = r#"
import itertools, os, pathlib, time, torch
CALLS, WIDTHS = itertools.count(), set()

def reference(x):
    pathlib.Path(f"judges/{os.getpid()}").touch()
    return x * x

def sound(x):
    return x * x

def overwrites(x):
    y = x.clone().square()
    x.data[:1, :1] = 7
    return y

def late_gradient(x):
    if x.requires_grad and next(CALLS) > 250 and len(x) == 3:
        x.register_hook(lambda gradient: gradient + 1)
    return x * x

def late_overwrite(x):
    return overwrites(x) if next(CALLS) > 250 and len(x) == 3 else x * x

def compiles(x):
    if next(CALLS) % 40 == 39:
        exec("time.sleep(0.1)", {"__name__": "triton.compiler.compiler", "time": time})
    return x * x
"#;

/// Once 100 cases have passed, other processes run the `cpu` function for whole groups.
fn judges_hide_nothing_and_invent_nothing(device: &str) {
    let fuzz = |function: &str, more: &str| {
        let project = Project::new();
        let op = "name = 'square', dims = ['rows', 'cols'], inputs.x = ['rows', 'cols'], outputs.y = ['rows', 'cols']";
        let keys = "cpu = 'ops.py:reference'\nbackward = ['x']\nrequire = ['rows <= 6', 'cols <= 100']";
        project.write("ops.py", JUDGED).write("judges/none", "");
        project.write("m.toml", format!("python = 'ops.py:{function}'\n{keys}\n{more}\nop = {{ {op} }}"));
        let ran = run(&project, device, "fuzz m.toml --cases 500 --seed 1 --jobs 1 --no-shrink");
        let has_spare_core = std::thread::available_parallelism().unwrap().get() > 1;
        assert!(!has_spare_core || project.files("judges").len() > 2, "{function}: no judge ran\n{}", ran.err);
        ran
    };
    let alone = fuzz("sound", "").exits(0).target();
    assert!(alone["cases"]["passed"].as_u64() > Some(450), "{alone}");
    for (function, more) in [("overwrites", "mutates = ['x']"), ("compiles", "")] {
        let target = fuzz(function, more).exits(0).target();
        assert_eq!([&target["cases"], &target["cases_digest"]], [&alone["cases"], &alone["cases_digest"]]);
    }
    assert_eq!(fuzz("late_gradient", "").exits(1).findings()[0]["buffer"], "grad_x");
    assert_eq!(fuzz("late_overwrite", "").exits(1).findings()[0]["kind"], "input-modified");
}

#[test]
#[ignore = "needs PyTorch"]
fn slow_judges_hide_nothing_and_invent_nothing_on_the_cpu() {
    judges_hide_nothing_and_invent_nothing("cpu");
}

#[test]
#[ignore = "needs a GPU and PyTorch"]
fn gpu_judges_hide_nothing_and_invent_nothing() {
    judges_hide_nothing_and_invent_nothing("cuda");
}

fn survives_mistakes(device: &str) {
    let functions = ["misspelt", "no_tensor", "exits", "absent", "needs_too_much", "hangs", "sound"];
    let project = planted(&functions);
    project.write("broken.py", "import torch\nimport no_such_module\n");
    project.write("broken.toml", "op = 'softmax'\npython = 'broken.py:softmax'");
    // Only a small case that times out is a hang.
    let flags = "--cases 1 --seed 1 --max-memory 64KiB --no-shrink";
    let ran = run(&project, device, &format!("fuzz broken.toml {}.toml {flags}", functions.join(".toml ")));
    let document = ran.json();
    assert_eq!(entry(&document, "hangs")["findings"][0]["kind"], "hang");
    assert_eq!(entry(&document, "needs_too_much")["skip_reasons"]["the device ran out of memory"], 1);
    assert_eq!(entry(&document, "sound")["cases"]["skipped"], 0);
    (ran.exits(2).says("broken.py:2:1").says("No module named 'no_such_module'"))
        .says("return x.sofmax(1)")
        .says("`y` is None, and the op gives")
        .says("it raised SystemExit: 3")
        .says("its file has no function `absent`");
}

#[test]
#[ignore = "needs PyTorch"]
fn slow_a_mistake_in_one_target_stops_no_other() {
    survives_mistakes("cpu");
}

#[test]
#[ignore = "needs a GPU and PyTorch"]
fn gpu_a_mistake_in_one_target_stops_no_other() {
    survives_mistakes("cuda");
}

#[test]
#[ignore = "needs PyTorch"]
fn a_process_that_starts_on_a_full_device_costs_a_case_and_not_the_target() {
    let project = planted(&["sound"]);
    project.write("sitecustomize.py", std::fs::read(repository("tests/fixtures/user/full_device.py")).unwrap());
    let fuzz = |starts: usize| -> Ran {
        project.write("failing_starts", "x".repeat(starts));
        let args = "fuzz sound.toml --cases 30 --seed 1 --jobs 1 --max-memory 64KiB --device cpu --json --python";
        project.command(args).arg(python()).env("PYTHONPATH", project.path("")).output().unwrap().into()
    };
    let cases = &fuzz(12).exits(0).says("ran out of memory").target()["cases"];
    assert!(cases["skipped"].as_u64() > Some(0) && cases["passed"].as_u64() > Some(0), "{cases}");
    assert_eq!(fuzz(1000).exits(3).says("ran out of memory").target()["cases"]["passed"], 0);
}

#[test]
#[ignore = "needs PyTorch"]
fn a_wrong_gradient_is_a_finding_only_in_a_listed_type_and_the_other_cases_are_partial() {
    let project = planted(&[]);
    let keys = "call = 'x + x.detach()'\nbackward = ['x']\ndtypes = ['f32', 'bf16']\ngradient_dtypes = ['f32']";
    project.write("m.toml", format!("{keys}\n{DOUBLING}"));
    let check = |dtype| run(&project, "cpu", &format!("check m.toml --set rows=2 cols=3 dtype={dtype}"));
    assert_eq!(check("f32").exits(1).findings()[0]["buffer"], "grad_x");
    check("bf16").says("gradients are not compared in this type");
}

#[test]
#[ignore = "needs PyTorch"]
fn a_search_for_poison_takes_unsigned_outputs_and_says_when_it_fails() {
    let project = planted(&[]);
    let check = |call: &str| {
        let op = "[op]\nname = 'it'\ndims = ['n']\ninputs.x = ['n']\noutputs.y = { shape = ['n'], dtype = 'u32' }";
        project.write("m.toml", format!("call = '{call}x.abs().to(torch.uint32)'\ncpu = true\n{op}"));
        run(&project, "cpu", "check m.toml --set n=30000000").says("no part small enough").out
    };
    assert!(!check("").contains("searched for poison"));
    assert!(check("setattr(torch.Tensor, \"amax\", None) or ").contains("could not be searched for poison"));
}

#[test]
#[ignore = "needs PyTorch"]
fn slow_a_late_gradient_is_found_in_a_part_and_its_script_follows_the_fix() {
    let project = planted(&[]);
    project.write("m.toml", format!("python = 'planted.py:loses_late_gradients'\nbackward = ['x']\n{DOUBLING}"));
    let findings = run(&project, "cpu", "check m.toml --set rows=3 cols=2000000").exits(1).findings();
    assert_eq!(findings[0]["buffer"], "grad_x");
    // On a slow machine the shrinker's time ends in the last steps of its bisection.
    let file = findings[0]["file"].as_str().unwrap();
    let saved = || serde_json::from_str::<Value>(&project.read(file)).unwrap();
    for _ in (0..5).take_while(|_| saved()["explanation"]["unfinished"] == true) {
        run(&project, "cpu", &format!("shrink {file}")).exits(1);
    }
    let dims = &saved()["case"]["dims"];
    assert!(dims["rows"].as_u64().unwrap() * dims["cols"].as_u64().unwrap() <= (1 << 21) + 3, "{dims}");
    assert_eq!(run_exported(&project, &findings[0]), 1);

    project.write("planted.py", project.read("planted.py").replace("[2**21 :] = 0", "[:0] = 0"));
    assert_eq!(run_exported(&project, &findings[0]), 0);
    run(&project, "cpu", "replay").exits(0);
}

#[test]
#[ignore = "needs PyTorch"]
fn slow_a_script_shows_a_stray_read_that_lands_among_equal_values() {
    let project = planted(&[]);
    project.write("m.toml", format!("python = 'planted.py:strays_when_large'\n{DOUBLING}"));
    let finding = &run(&project, "cpu", "check m.toml --set rows=1 cols=3000000 x=1").exits(1).findings()[0];
    assert_eq!(finding["kind"], "out-of-bounds");
    for (read, status) in [("x.roll(1)", 1), ("x", 0)] {
        project
            .write("planted.py", format!("def strays_when_large(x): return 2 * {read}\ndef doubled(x): return 2 * x"));
        assert_eq!(run_exported(&project, finding), status);
    }
}

#[test]
#[ignore = "needs PyTorch"]
fn a_hidden_workspace_is_aimed_at_and_named() {
    let project = planted(&[]);
    project.write("m.toml", format!("python = 'planted.py:outgrows_a_workspace'\n{DOUBLING}"));
    run(&project, "cpu", "fuzz m.toml --cases 300 --seed 1 --max-memory 4MiB --fail-fast")
        .exits(1)
        .says("passes with workspace_1.numel")
        .says("`workspace_1`, of shape [rows, cols, cols], is a scratch buffer");
}

#[test]
#[ignore = "needs PyTorch"]
fn saved_inputs_lead_to_a_small_case_and_a_script() {
    let project = planted(&["no_maximum"]);
    let save = "import numpy, torch; x = torch.randn(40, 50); x[7, 9] = 100; numpy.save('x.npy', x.numpy())";
    assert!(Command::new(python()).args(["-c", save]).current_dir(project.path("")).status().unwrap().success());
    let findings = run(&project, "cpu", "check no_maximum.toml --tensor x=x.npy").exits(1).findings();
    assert_eq!(findings[0]["dims"]["rows"], 1);
    assert_eq!(run_exported(&project, &findings[0]), 1);
    let file = findings[0]["file"].as_str().unwrap();
    project.run(&format!("export {file} --to md")).exits(0).says("repro.py").says("PyTorch: 2");
    project.run(&format!("export {file} --to cu")).exits(2).says("--to py");
}

/// In bf16 the coordinate 3.98 rounds to 4, where the gradient jumps.
#[test]
#[ignore = "needs PyTorch"]
fn a_coordinate_that_rounds_across_a_pixel_is_no_finding() {
    let case = "align_corners=1 dtype=bf16 grad_y=1";
    let values = "x=[[[[1],[1],[1],[1],[1],[3],[1],[1]]]] grid=[[[[0,0.1376953125]]]]";
    let ran = run(&Project::new(), "cpu", &format!("check torch/grid_sample2d --set {case} {values}"));
    ran.exits(0).says("gradients are not compared in this type");
}

/// In f32, 60.5 * (2 / 121) falls just short of 1. CUDA takes the first pixel, and the CPU the second.
fn takes_either_pixel_at_a_border(device: &str) {
    let case = "out_d=1 out_h=121 out_w=1 x=[[[[[1],[2]]]]] grad_y=0";
    run(&Project::new(), device, &format!("check torch/nearest_exact3d --set {case}")).exits(0);
}

#[test]
#[ignore = "needs PyTorch"]
fn takes_either_pixel_at_a_border_on_the_cpu() {
    takes_either_pixel_at_a_border("cpu");
}

#[test]
#[ignore = "needs a GPU and PyTorch"]
fn gpu_takes_either_pixel_at_a_border() {
    takes_either_pixel_at_a_border("cuda");
}

#[test]
#[ignore = "needs a GPU with 48 GiB free, and PyTorch"]
fn gpu_dry_runs_keep_their_process_and_invent_nothing() {
    let ops = ["relu", "silu", "gelu", "mse_loss", "smooth_l1_loss", "triangle"].map(|op| format!("torch/{op}"));
    let ran = run(&Project::new(), "cuda", &format!("fuzz {} --jobs 5 --time 8s --seed 1", ops.join(" "))).exits(0);
    for target in ran.json()["targets"].as_array().unwrap() {
        assert!(target["dry_runs"].as_u64() > Some(50) && target["cases_over_2_31"].as_u64() > Some(0), "{target}");
    }
}

/// In f32 the CPU's coordinate for output 1,000 is nearly exact, and CUDA's is one rounding off.
#[test]
#[ignore = "needs a GPU and PyTorch"]
fn gpu_may_round_a_coordinate_that_the_cpu_has_exactly() {
    let case = format!("out_h=1 out_w=1025 x=[[[[{}0]]]] grad_y=1", "1,".repeat(20));
    run(&Project::new(), "cuda", &format!("check torch/antialias2d --set {case}")).exits(0);
}

#[test]
#[ignore = "needs a GPU and PyTorch"]
fn gpu_may_round_a_small_cubic_weight_otherwise() {
    for align_corners in [0, 1] {
        let case = format!("x.shape=[1,1,73,1] out_h=25 out_w=1 align_corners={align_corners} dtype=f32 x=1 grad_y=1");
        run(&Project::new(), "cuda", &format!("check torch/bicubic2d --set {case}")).exits(0);
    }
}

#[test]
#[ignore = "needs PyTorch"]
fn sums_that_cancel_may_leave_their_rounding_and_no_more() {
    let project = planted(&[]);
    let op = "[op]\nname = 'nothing'\ndims = ['rows', 'cols']\ninputs.x = ['rows', 'cols']\noutputs.y = ['rows']";
    for (function, status) in [("nothing_by_two_sums", 0), ("not_quite_nothing", 1)] {
        project.write("m.toml", format!("python = 'planted.py:{function}'\ncpu = 'planted.py:nothing'\n{op}"));
        run(&project, "cpu", "check m.toml --set rows=1 cols=256 x=1").exits(status);
    }
}

#[test]
#[ignore = "needs PyTorch"]
fn a_long_sum_may_repeat_one_rounding_in_every_term() {
    let project = planted(&[]);
    let op = "[op]\nname = 'centred'\ndims = ['rows', 'cols']\ninputs.x = ['rows', 'cols']\noutputs.y = ['rows']";
    let functions = "python = 'planted.py:centred_sum_with_a_rounded_mean'\ncpu = 'planted.py:centred_sum'";
    project.write("m.toml", format!("{functions}\n{op}"));
    run(&project, "cpu", "check m.toml --set rows=1 cols=4096 x=100").exits(0);
}

#[test]
#[ignore = "needs PyTorch"]
fn a_gradient_may_repeat_the_error_of_a_long_mean_and_no_more() {
    let project = planted(&[]);
    let op = "backward = ['weight']\n[op]\nname = 'norm'\ndims = ['n']\ninputs = { x = ['n'], weight = [1] }\noutputs.y = ['n']";
    let x = Vec::from_iter((0..1027).map(|at| 999 + at * at % 3));
    let case = format!("x={} weight=1 grad_y=1", serde_json::json!(x));
    for (function, status) in [("norm_with_a_rounded_mean", 0), ("norm_with_a_wrong_mean", 1)] {
        project.write("m.toml", format!("python = 'planted.py:{function}'\ncpu = 'planted.py:norm'\n{op}"));
        run(&project, "cpu", &format!("check m.toml --set {case}")).exits(status);
    }
}

#[test]
#[ignore = "needs PyTorch"]
fn a_script_asserts_that_an_output_is_a_tensor() {
    let project = planted(&["no_tensor"]);
    let ran = run(&project, "cpu", "check no_tensor.toml --set rows=1").exits(1);
    assert_eq!(run_exported(&project, &ran.findings()[0]), 1);
    assert!(project.read("repro.py").contains("assert torch.is_tensor(got[0])"));
}

#[test]
#[ignore = "needs PyTorch"]
fn a_library_failure_counts_only_in_a_fresh_process() {
    let project = planted(&["library_fails", "library_fails_until_restarted", "no_engine_until_restarted"]);
    let flags = "--cases 12 --seed 1 --jobs 1 --max-memory 64KiB";
    let ran = run(&project, "cpu", &format!("fuzz library_fails_until_restarted.toml {flags}")).exits(0);
    assert_eq!(ran.target()["cases"]["failed"], 0);
    let ran = run(&project, "cpu", &format!("fuzz library_fails.toml {flags}")).exits(1);
    assert_eq!(ran.findings()[0]["kind"], "launch");
    let ran = run(&project, "cpu", &format!("fuzz no_engine_until_restarted.toml {flags}")).exits(0);
    assert_eq!(ran.target()["cases"]["passed"], 12);
}

#[test]
#[ignore = "needs PyTorch"]
fn an_output_that_there_is_no_memory_to_read_is_skipped() {
    let project = planted(&["too_large_to_read"]);
    // A short output comes with the reply, and a long one is asked for.
    for rows in [1, 1000] {
        let ran = run(&project, "cpu", &format!("check too_large_to_read.toml --set rows={rows} cols=100"));
        assert_eq!(ran.target()["skip_reasons"]["the device ran out of memory"], 1, "{}", ran.out);
    }
}

#[test]
#[ignore = "needs PyTorch"]
fn slow_the_script_of_a_flaky_case_tries_again() {
    let project = planted(&["sometimes_wrong"]);
    let flags = "--cases 8 --seed 1 --jobs 1 --max-memory 64KiB --no-shrink --fail-fast";
    let finding = &run(&project, "cpu", &format!("fuzz sometimes_wrong.toml {flags}")).exits(1).findings()[0];
    assert_eq!(run_exported(&project, finding), 0);
    let file = finding["file"].as_str().unwrap();
    let mut saved: Value = serde_json::from_str(&project.read(file)).unwrap();
    saved["reproduced"] = serde_json::json!([1, 4]);
    project.write(file, saved.to_string());
    assert_eq!(run_exported(&project, finding), 1);
}

#[test]
#[ignore = "needs PyTorch"]
fn a_failure_whose_repeats_are_skipped_keeps_its_kind() {
    let project = planted(&["wrong_and_then_out_of_memory"]);
    let ran = run(&project, "cpu", "check wrong_and_then_out_of_memory.toml --set cols=2").exits(1);
    assert_eq!(ran.findings()[0]["kind"], "mismatch");
}

/// The CPU's kernels have bugs of their own, so this asks only that each declaration fits its op.
#[test]
#[ignore = "needs PyTorch"]
fn every_stock_op_runs_and_has_the_shapes_that_it_declares() {
    let ran = run(&Project::new(), "cpu", "fuzz torch --cases 10 --seed 1 --max-memory 256KiB --no-shrink");
    let document = ran.json();
    assert_eq!(document["errors"], serde_json::json!([]));
    for target in document["targets"].as_array().unwrap() {
        let name = target["name"].as_str().unwrap();
        let needs_gpu = name.starts_with("torch/attention_efficient") || name == "torch/attention_cudnn";
        assert!(needs_gpu || target["cases"]["passed"].as_u64() > Some(0), "{target}");
    }
    assert!(!ran.err.contains("and the op gives"), "{}", ran.err);
    ran.says("device: cpu (CPU, where no CUDA code runs)");
}

#[test]
#[ignore = "needs a GPU, PyTorch and Triton"]
fn gpu_finds_both_bugs_of_the_triton_example_and_none_in_its_twin() {
    let project = Project::new();
    let fuzz = |name: &str| {
        let manifest = repository(&format!("examples/triton/{name}.toml"));
        run(&project, "cuda", &format!("fuzz {} --time 10s --seed 1 --jobs 2 --max-memory 24GiB", manifest.display()))
    };
    let buggy = fuzz("buggy").exits(1).says("likely cause: a 32-bit index");
    // The unmasked read faults or gives a wrong value, by where its input lies.
    assert!(buggy.findings().iter().any(|finding| finding["dims"] == serde_json::json!({"rows": 1, "cols": 1})));
    assert!(
        buggy.findings().iter().any(|finding| finding["source"].as_str().is_some_and(|at| at.contains("rms_norm.py:")))
    );
    assert!(fuzz("fixed").exits(0).target()["cases_over_2_31"].as_u64() > Some(0));
}

#[test]
fn without_pytorch_or_a_device_the_error_says_so_once_and_kernels_go_on() {
    let project = planted(&["sound"]);
    let ran = project.run("fuzz torch/relu sound.toml --device cpu --python ./absent --cases 1").exits(2);
    assert_eq!(ran.err.matches("need Python with PyTorch, and ./absent does not start").count(), 1, "{}", ran.err);
    let ran = project.run("fuzz torch/relu relu --device emu --cases 5 --seed 1 --max-memory 64KiB --json").exits(2);
    assert_eq!(ran.json()["targets"][1]["cases"]["passed"], 5);
    ran.says("a stock op needs a GPU, or `--device cpu`");
    project.run("fuzz relu --device cpu").exits(2).says("`cpu` is for Python targets");
}

#[test]
fn a_run_with_no_case_does_not_bury_its_error() {
    let ran = Project::new().run("fuzz torch --device emu").exits(2);
    assert!(ran.out.lines().count() <= 3 && ran.out.len() < 200, "{}", ran.out);
    ran.says("needs a GPU, or `--device cpu`").says(" targets: no case was checked");
}

#[test]
#[ignore = "needs Python"]
fn an_interpreter_without_pytorch_is_named() {
    let project = planted(&["sound"]);
    project.write("shadow/torch.py", "raise ModuleNotFoundError(\"No module named 'torch'\")");
    let mut command = project.command("check sound.toml --device cpu --python python3");
    let ran: Ran = command.env("PYTHONPATH", project.path("shadow")).output().unwrap().into();
    ran.exits(2).says("python3 says \"ModuleNotFoundError: No module named 'torch'\": `pip install torch`");
}

#[test]
fn a_mistake_in_a_python_manifest_is_pointed_at() {
    for (rest, place, why) in [
        ("python = 'planted.py'", "2:10", "expected a file and a function"),
        ("python = 'lost.py:f'", "2:10", "cannot read lost.py"),
        ("python = 'planted.py:sound'\ncall = 'x'", "3:8", "give `python` or `call`, not both"),
        ("python = 'planted.py:sound'\nsource = 'x.cu'", "3:10", "this key is for kernels"),
        ("source = 'x.cu'\nseparable = ['rows']", "3:14", "this key needs `python` or `call`"),
        ("call = 'x'\nbackward = ['x']", "3:13", "gradients need a reference"),
        ("call = 'x'\ngradient_dtypes = ['f32']", "3:19", "set `backward` too"),
        ("call = 'x'\ncpu = true\nbackward = ['y']", "4:13", "`y` is not an input of floats"),
        ("call = 'x'\nseparable = ['row']", "3:14", "did you mean `rows`?"),
        ("call = 'x'\nuses = ['bias']", "3:9", "unknown parameter or tensor `bias`"),
    ] {
        let project = planted(&[]);
        project.write("m.toml", format!("op = 'softmax'\n{rest}"));
        project.run("list m.toml").exits(2).says(&format!("m.toml:{place}")).says(why);
    }
}
