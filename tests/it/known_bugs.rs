//! The five reported bugs: each is found and shrunk, and the correct kernels stay clean.
//! `benches/known_bugs.rs` times the search over many seeds.

use serde_json::{Value, json};

use crate::common::{Project, Ran};

/// The first finding, which must be small, fail on replay and pass on the correct kernel.
fn found(bug: &str, op: &str) -> Value {
    let project = Project::new();
    let fuzz = format!("fuzz known-bugs/{bug} --device emu --seed 1 --cases 5000 --jobs 1 --fail-fast --json");
    let finding = project.run(&fuzz).exits(1).findings()[0].clone();
    assert!(project.read(finding["file"].as_str().unwrap()).len() < 4096);
    project.run("replay --device emu").exits(1);
    project.run(&format!("replay --device emu --target {op}")).exits(0);
    finding
}

#[test]
fn convolution_names_its_scratch_buffer() {
    let explanation = found("conv-transpose3d-int32", "conv_transpose3d")["explanation"].to_string();
    for part in ["columns.numel", "`columns` is a scratch buffer", "2^31 lies between", "a 32-bit index"] {
        assert!(explanation.contains(part), "{explanation}");
    }
}

#[test]
fn pooling_ends_just_past_the_grid_limit() {
    let finding = found("max-pool1d-grid-loop", "max_pool1d_backward");
    assert_eq!(finding["dims"], json!({"batch": 1, "channels": 65537, "length": 1}));
    assert_eq!(finding["params"], json!({"kernel": 1, "stride": 1, "dilation": 1, "padding": 0}));
}

#[test]
fn farthest_points_ends_with_one_point() {
    assert_eq!(found("farthest-points-batch2", "farthest_points")["dims"]["points"], 1);
}

#[test]
fn index_select_needs_an_invalid_index() {
    let finding = found("index-select-unchecked", "index_select");
    assert!(finding["explanation"].to_string().contains("an invalid index"), "{finding:#}");
}

#[test]
fn kernel_map_ends_with_one_point() {
    assert_eq!(found("sparse-kernel-map-key32", "sparse_kernel_map")["dims"]["points"], 1);
}

#[test]
fn correct_kernels_stay_clean() {
    let project = Project::new();
    let document = project.run("fuzz --device emu --seed 1 --cases 60 --max-memory 256KiB --json").exits(0).json();
    let targets = document["targets"].as_array().unwrap();
    assert!(targets.len() >= 26);
    for target in targets {
        assert!(target["cases"]["passed"].as_u64().unwrap() > 15, "{target:#}");
    }
    assert_eq!(project.files("."), [""; 0]);
}

/// The shape from the public report fails on the known-bug target, and passes on the correct kernel.
fn reported(device: &str, bug: &str, op: &str, set: &str) {
    let project = Project::new();
    let check = |target: &str| {
        let mut command = project.command(&format!("check {target} --device {device} --gpu-only --json --set {set}"));
        // How much is compared follows the number of threads, and all of the convolution takes eleven.
        Ran::from(command.envs((device == "cuda").then_some(("RAYON_NUM_THREADS", "16"))).output().unwrap())
    };
    assert!(!check(&format!("known-bugs/{bug}")).exits(1).findings().is_empty());
    // The emulator's sample of a huge case may hold no value that it can compare.
    let ran = check(op);
    let status =
        if device == "emu" && ran.target()["compared_values"] == false && op != "index_select" { 3 } else { 0 };
    let cases = &ran.exits(status).target()["cases"];
    assert!(cases["passed"] == 1 || (device == "emu" && cases["partial"] == 1), "{cases}");
}

macro_rules! reports {
    ($($name:ident: $bug:literal, $op:literal, $set:literal;)*) => {$(
        mod $name {
            #[test]
            fn emulator() {
                super::reported("emu", $bug, $op, $set);
            }

            #[test]
            #[ignore = "needs a GPU"]
            fn gpu() {
                super::reported("cuda", $bug, $op, $set);
            }
        }
    )*};
}

reports! {
    video_layer: "conv-transpose3d-int32", "conv_transpose3d",
        "x.shape=[1,64,8,128,172] out_channels=128 kernel=5 stride=2 padding=2 output_padding=1";
    million_channels: "max-pool1d-grid-loop", "max_pool1d_backward", "x.shape=[1,1000000,4] kernel=4 stride=4";
    two_clouds: "farthest-points-batch2", "farthest_points", "batch=2 points=4";
    index_past_the_table: "index-select-unchecked", "index_select", "rows=2 inner=512 index=[1,5]";
    far_apart_coordinates: "sparse-kernel-map-key32", "sparse_kernel_map",
        "batch=2 size=3000 kernel=2 stride=2 coords=[[0,0,0,0],[1,2999,2999,2999]]";
}

#[test]
fn a_rejected_index_is_named_in_one_line() {
    let ran = Project::new().run("check index_select --device emu --set rows=2 index=[1,5]").exits(0);
    ran.says("both sides reject the input, for `index`[1] holds 5, outside the valid range -2 <= i < 2");
}

#[test]
fn an_unshrunk_case_replays_and_says_how_to_shrink_it() {
    let project = Project::new();
    let fuzz = "fuzz known-bugs/index-select-unchecked --device emu --seed 1 --cases 5000 --fail-fast --no-shrink";
    project.run(fuzz).exits(1).says("`warpfuzz shrink` goes on from here");
    project.run("replay --device emu").exits(1);
}
