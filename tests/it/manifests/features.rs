//! What a manifest can say, on committed PTX.

use super::{edited, tripwire};

const CHECK: &str = "check m.toml --device emu --set rows=3 cols=40";

#[test]
fn a_built_in_op_checks_a_users_kernel() {
    let target = edited("softmax", &[])
        .run("fuzz m.toml --device emu --cases 25 --seed 1 --max-memory 64KiB --json")
        .exits(0)
        .target();
    assert!(target["cases"]["passed"].as_u64() > Some(15), "{target}");
    edited("softmax", &[("256 * 4", "255 * 4")]).run(CHECK).exits(1).says("softmax.cu:5");
}

#[test]
fn an_op_without_a_reference_gets_the_other_checks() {
    edited("transpose", &[]).run(CHECK).exits(0).says("not checked against a reference");
    edited("transpose", &[("ceil_div(cols, 32)", "1")]).run(CHECK).exits(1).says("never written");
}

#[test]
fn a_manifest_may_have_crlf_and_a_bom() {
    let project = edited("softmax", &[("\"softmax\"", "\"SoftMax\"")]);
    project.write("m.toml", format!("\u{feff}\r\n{}", project.read("m.toml").replace('\n', "\r\n")));
    project.run(CHECK).exits(0).says("120 elements checked");
}

#[test]
fn each_output_has_its_rule() {
    let with = |rule: &str, cols| {
        edited("softmax", &[("\n[[launch]]", &format!("compare.y = {rule}\n[[launch]]")), ("i32(cols)", cols)])
    };
    with("'exact'", "i32(cols)").run(CHECK).exits(1).says("error[mismatch]");
    with("'ignore'", "i32(cols - 1)").run(CHECK).exits(0);

    // The rows of the launch are twice as long as the op's, which halves every value.
    let halved = |rule: &str| {
        let project = with(rule, "i32(2 * cols)");
        project.write("m.toml", project.read("m.toml").replace("grid = \"rows\"", "grid = \"rows / 2\""));
        project.run("check m.toml --device emu --set rows=2 cols=4 x=1")
    };
    halved("{ rtol = 0.51 }").exits(0);
    halved("{ atol = 0.13 }").exits(0);
    halved("{ rtol = 0.25, atol = 0.06 }").exits(1);
}

#[test]
fn a_scalar_may_follow_the_cases_dtype() {
    let project = tripwire("['cols']", "3");
    for dtype in ["f32", "f64", "f16", "bf16", "i32"] {
        project.run(&format!("check m.toml --device emu --set dtype={dtype} x=[1,2]")).exits(0);
        project.run(&format!("check m.toml --device emu --set dtype={dtype} x=[1,3]")).exits(1);
    }
}
