//! What the emulator sees and a GPU hides, what a kernel is checked against when it has no
//! reference, and the coverage that guides the search.

use serde_json::json;

use crate::common::Project;
use crate::conformance::{
    COPY, EMULATOR, MAX, fault_line, finds, fuzz, only_finding, project, project_from, stays_clean,
};

#[test]
fn a_shared_race_shows_both_sites() {
    finds(EMULATOR, "shared_race", COPY, "race", 1);
    let ran = project("shared_race", COPY).run("check kernel.toml --device emu --set length=64").exits(1);
    ran.says("race on `tile`").says("tile[63 - t] = x[mirrored];").says("((volatile float*)tile)[t]");
}

#[test]
fn a_race_between_blocks() {
    let project = project("race_between_blocks", MAX);
    project.write("kernel.toml", project.read("kernel.toml") + "[init]\ny = \"-inf\"\n");
    let finding = only_finding(&project, EMULATOR);
    assert_eq!((&finding["kind"], &finding["source"]), (&json!("race"), &json!(fault_line("race_between_blocks"))));
    assert!(finding["message"].as_str().unwrap().contains("another block"));
}

#[test]
fn an_uninitialised_shared_read_that_reaches_an_output() {
    let project = project("uninitialised_shared", MAX);
    project.write("kernel.toml", project.read("kernel.toml").replace("4096", "63"));
    let finding = only_finding(&project, EMULATOR);
    assert_eq!(finding["kind"], "uninitialized");
    assert_eq!(finding["source"], json!(fault_line("uninitialised_shared")));
}

#[test]
fn a_barrier_that_some_threads_skip() {
    finds(EMULATOR, "divergent_barrier", COPY, "barrier", 41);
}

#[test]
fn harmless_idioms_are_no_finding() {
    stays_clean(&project("stores_same_value", COPY), EMULATOR);
    stays_clean(&project("drops_a_racing_load", COPY), EMULATOR);
    stays_clean(&project("returns_before_barrier", COPY), EMULATOR);
    let project = project("masks_off_a_load", MAX);
    stays_clean(project.write("kernel.toml", project.read("kernel.toml").replace("4096", "63")), EMULATOR);
}

#[test]
#[ignore = "needs a GPU"]
fn beside_a_gpu_the_checkers_find_what_it_hides() {
    let project = project("divergent_barrier", COPY);
    stays_clean(&project, "--device cuda --gpu-only");
    let finding = only_finding(&project, "--device cuda");
    assert_eq!(finding["kind"], "barrier");
    assert!(finding["notes"].to_string().contains("it did not show on the GPU"), "{finding:#}");
}

fn strided_copy(faulty: u32) -> Project {
    project_from(&format!(
        r#"
        source = "kernels.ptx"
        layouts = ["strided"]
        require = ["rows * cols <= 4096"]
        op = {{ name = "copy", dims = ["rows", "cols"], inputs.x = ["rows", "cols"], outputs.y = ["rows", "cols"] }}

        [[launch]]
        kernel = "ignores_a_stride"
        grid = "ceil_div(rows * cols, 64)"
        block = 64
        args = ["y", "x", "i32(rows)", "i32(cols)", "i64(x.stride[0])", "i64(x.stride[1])", "i32({faulty})"]
        "#
    ))
}

fn layouts_must_agree(device: &str) {
    stays_clean(&strided_copy(0), device);
    let finding = only_finding(&strided_copy(1), device);
    assert_eq!((&finding["kind"], &finding["dims"]), (&json!("mismatch"), &json!({"rows": 2, "cols": 2})));
    assert!(finding["explanation"].to_string().contains("`x` permuted"), "{finding:#}");
}

#[test]
fn without_a_reference_layouts_must_agree() {
    layouts_must_agree(EMULATOR);
    strided_copy(0).run("check kernel.toml --device emu").exits(0).says("not checked against a reference");
}

#[test]
#[ignore = "needs a GPU"]
fn without_a_reference_gpu_runs_must_agree_up_to_rounding() {
    let unreferenced = |kernel: &str, shape: &str| {
        project_from(&format!(
            r#"
            source = "kernels.ptx"
            require = ["n <= 200000"]
            op = {{ name = "own", dims = ["n"], inputs.x = ["n"], outputs.y = [{shape}] }}
            init.y = 0
            launch = [{{ kernel = "{kernel}", grid = "ceil_div(n, 64)", block = 64, args = ["y", "x", "null", "i32(n)"] }}]
            "#
        ))
    };
    let device = "--device cuda --gpu-only";
    layouts_must_agree(device);
    unreferenced("sums_atomically", "1").run(&format!("fuzz kernel.toml {device} --cases 3000 --seed 1")).exits(0);
    let findings =
        fuzz(&unreferenced("reads_the_clock", "\"n\""), &format!("{device} --fail-fast")).exits(1).findings();
    assert_eq!(findings[0]["kind"], "nondeterministic");
}

#[test]
fn coverage_names_the_lines_never_reached() {
    let project = project("misaligned", COPY);
    project.write("kernel.toml", project.read("kernel.toml").replace("4096", "4"));
    let ran = fuzz(&project, EMULATOR).exits(0);
    let (coverage, line) = (&ran.target()["coverage"], fault_line("misaligned").unwrap());
    assert_eq!(format!("kernels.cu:{}", coverage["lines_never_reached"]["kernels.cu"][0]), line);
    assert_eq!(coverage["branches_reached"].as_u64().unwrap() + 1, coverage["branches"].as_u64().unwrap());
    assert!(coverage["warp_instructions"].as_u64().unwrap() > ran.target()["cases"]["passed"].as_u64().unwrap());
    project.run("fuzz kernel.toml --device emu --seed 1 --cases 50").exits(0).says(&format!("never reached {line}"));
}

#[test]
fn the_constants_in_the_kernel_are_tried() {
    let finding = |kernel| {
        let args = "fuzz kernel.toml --device emu --cases 3000 --seed 1 --fail-fast --json";
        project(kernel, COPY).run(args).exits(1).findings()[0].clone()
    };
    assert_eq!(finding("wrong_at_one_size")["dims"]["length"], 2731);
    assert!(finding("wrong_at_one_value")["message"].as_str().unwrap().contains("expected 17.375"));
}

#[test]
fn a_limit_is_suggested_as_a_require_line() {
    let project = project("copy", COPY);
    let manifest = project.read("kernel.toml").replace("\"length / 64 + 1\"", "4");
    project.write("kernel.toml", &manifest);
    project.run("check kernel.toml --device emu --set length=999").exits(1).says("require = [\"length <= 256\"]");
    stays_clean(project.write("kernel.toml", manifest.replace("4096", "256")), EMULATOR);
}

/// One block of 64 threads, each of which runs `code` and then stores `sum`.
fn with_ptx(code: &str) -> Project {
    let project = project_from(
        r#"
        source = "own.ptx"
        op = { name = "own", dims = ["n"], inputs.x = ["n"], outputs.y = [64] }
        launch = [{ kernel = "own", grid = 1, block = 64, args = ["y", "x", "i64(n)"] }]
        "#,
    );
    let ptx = format!(
        ".version 8.0 .target sm_70 .address_size 64
        .visible .entry own(.param .u64 py, .param .u64 px, .param .u64 pn) {{
            .reg .pred p; .reg .b32 t, r, s; .reg .f32 v, sum; .reg .b64 y, x, n, i, j, at;
            ld.param.u64 y, [py]; ld.param.u64 x, [px]; ld.param.u64 n, [pn];
            mov.u32 t, %tid.x; cvt.u64.u32 i, t; mov.f32 sum, 0f3F800000;
            {code}
            mad.wide.u32 at, t, 4, y; st.global.f32 [at], sum; ret;
        }}"
    );
    project.write("own.ptx", ptx);
    project
}

#[test]
fn a_lane_must_be_in_its_own_mask() {
    let check = |code| with_ptx(code).run("check kernel.toml --device emu --set n=1");
    check("shfl.sync.bfly.b32 r, t, 1, 31, 0xffff;").exits(1).says("mask leaves it out").says("lane 16");
    check("and.b32 s, t, 16; shl.b32 s, 0xffff, s; shfl.sync.bfly.b32 r, t, 1, 31, s;").exits(0);
}

/// Sums `x` with a block-stride loop. `step` comes after the counter's own step.
fn long_loop(step: &str) -> Project {
    with_ptx(&format!(
        "mov.u64 j, 0;
        TURN: mad.lo.s64 at, i, 4, x; ld.global.f32 v, [at]; add.f32 sum, sum, v;
            setp.lt.f32 p, sum, 0f00000000; @p bra KEEP; mul.f32 sum, sum, 0f3F000000;
        KEEP: add.s64 i, i, 64; {step} setp.lt.s64 p, i, n; @p bra TURN;"
    ))
}

#[test]
fn a_long_loop_leaps_to_where_its_counter_wraps_and_to_its_end() {
    let check = |step, n: u64| long_loop(step).run(&format!("check kernel.toml --device emu --set n={n}"));
    let narrowed = "cvt.s32.s64 r, i; cvt.s64.s32 i, r;";
    check(narrowed, 3 << 30).exits(1).says("out-of-bounds read of `x`, 8.0 GiB before its start");
    check("", 3 << 30).exits(3).says("budget");
    let reads_on = with_ptx(
        "TURN: mad.lo.s64 at, i, 4, x; ld.global.f32 v, [at]; add.s64 i, i, 64; setp.le.s64 p, i, n; @p bra TURN;",
    );
    reads_on.run("check kernel.toml --device emu --set n=3221225472").exits(1).says("just past its end");
}

#[test]
fn a_leap_never_extends_what_is_no_straight_line() {
    // Each `j` starts out rising by 1, and stays below 1,000. Carried on, it would leave `x`.
    for wrap in [
        "rem.s64 j, j, 1000;",
        "and.b64 j, j, 511;",
        "min.s64 j, j, 999;",
        "setp.eq.s64 p, j, 1000; selp.b64 j, 0, j, p;",
        "setp.eq.s64 p, j, 1000; @p mov.u64 j, 0;",
        "setp.lt.s64 p, j, 1000; @p bra SAME; mov.u64 j, 0; SAME:",
        "cvt.u8.u64 r, j; cvt.u64.u32 j, r;",
        "shl.b64 j, j, 55; shr.u64 j, j, 55;",
    ] {
        let project =
            long_loop(&format!("add.s64 j, j, 1; {wrap} mad.lo.s64 at, j, 4000000, x; ld.global.f32 v, [at];"));
        let ran = project.run("check kernel.toml --device emu --set n=3221225472 --json");
        assert_eq!((&ran.target()["cases"]["failed"], ran.findings().len()), (&json!(0), 0), "{wrap}");
    }
}

#[test]
fn a_sampled_grid_that_provably_stops_short_leaves_the_output_unwritten() {
    let project = with_ptx(
        "mov.u32 r, %ctaid.x; mad.wide.u32 i, r, 64, i; cvt.s32.s64 r, n; cvt.s64.s32 j, r; setp.ge.s64 p, i, j; @p ret;
        mad.lo.s64 at, i, 4, y; st.global.f32 [at], sum; ret;",
    );
    let manifest = project.read("kernel.toml").replace("[64]", "[\"n\"]").replace("grid = 1", "grid = \"n / 64 + 1\"");
    project.write("kernel.toml", manifest);
    let check = |n: u64| project.run(&format!("check kernel.toml --device emu --set n={n}"));
    check((1 << 31) + 5).exits(1).says("never written");
    check((1 << 31) - 5).exits(0).says("sample");

    project.write("kernel.toml", project.read("kernel.toml").replace("n / 64 + 1", "min(n / 64 + 1, 1 << 22)"));
    check((1 << 28) + 1).exits(1).says("`y`[268435456] was never written");
    // With a grid-stride loop, a block outside the sample writes the end.
    let looping = project.read("own.ptx").replace("mad.lo.s64 at, i, 4, y; st.global.f32 [at], sum; ret;",
        "TURN: mad.lo.s64 at, i, 4, y; st.global.f32 [at], sum; add.s64 i, i, 268435456; setp.lt.s64 p, i, j; @p bra TURN; ret;");
    project.write("own.ptx", looping);
    check((1 << 28) + 1234567).exits(0).says("sample");
}

#[test]
fn lanes_meet_from_different_instructions() {
    // Odd and even lanes swap values of their own, and trap unless they get the other's.
    let project = with_ptx(
        "and.b32 r, t, 1; setp.eq.u32 p, r, 0; @p bra EVEN;
        add.u32 s, t, 100; shfl.sync.bfly.b32 r, s, 1, 31, -1; add.u32 r, r, 1; bra BOTH;
        EVEN: shfl.sync.bfly.b32 r, t, 1, 31, -1; sub.u32 r, r, 101;
        BOTH: setp.ne.u32 p, r, t; @p trap;",
    );
    project.run("check kernel.toml --device emu --set n=1").exits(0);
}
