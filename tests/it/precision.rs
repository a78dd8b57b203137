//! The bounds tell unsound arithmetic from sound, with no tolerance given.

use serde_json::{Value, json};

use crate::common::{Project, Ran, repository};

/// A manifest for one of the kernels in tests/precision. `more` holds further top-level keys.
fn project(op: &str, kernel: &str, more: &str) -> Project {
    let (require, grid, args) = match op {
        "softmax" | "layer_norm" => ("true", "rows", r#""y", "x", "i32(cols)""#),
        "sum" => ("inner == 1", "outer", r#""y", "x", "i32(length)""#),
        "matmul" => ("batch == 1 && m == 1", "n", r#""c", "a", "b", "i32(k)""#),
        "gelu" => ("approximate == 1", "y.numel", r#""y", "x""#),
        _ => ("true", "y.numel", r#""y", "x""#),
    };
    let project = Project::new();
    project.write("kernels.ptx", std::fs::read(repository("tests/precision/kernels.ptx")).unwrap());
    project.write(
        "target.toml",
        format!(
            "op = '{op}'\nsource = 'kernels.ptx'\nrequire = ['{require}']\n{more}\n\
             [[launch]]\nkernel = '{kernel}'\ngrid = '{grid}'\nblock = 1\nargs = [{args}]\n"
        ),
    );
    project
}

fn fuzz(project: &Project) -> Ran {
    project.run("fuzz target.toml --device emu --seed 1 --cases 300 --jobs 1 --max-memory 16KiB --fail-fast --json")
}

/// The mismatch that a campaign finds. Its file is small.
#[track_caller]
fn found(op: &str, kernel: &str, more: &str) -> Value {
    let project = project(op, kernel, more);
    let finding = fuzz(&project).exits(1).findings()[0].clone();
    assert_eq!(finding["kind"], "mismatch", "{finding:#}");
    assert!(project.read(finding["file"].as_str().unwrap()).len() < 4096);
    finding
}

#[track_caller]
fn clean(op: &str, kernel: &str, more: &str) {
    let target = fuzz(&project(op, kernel, more)).exits(0).target();
    assert!(target["cases"]["passed"].as_u64().unwrap() > 150, "{target:#}");
}

#[test]
fn a_softmax_that_skips_its_maximum_is_found() {
    found("softmax", "softmax_without_maximum", "");
    clean("softmax", "softmax_online", "");
}

#[test]
fn a_variance_from_the_mean_square_is_found() {
    found("layer_norm", "norm_by_squares", "");
    clean("layer_norm", "norm_by_welford", "");
}

#[test]
fn an_f16_sum_accumulated_in_f16_is_found_unless_declared() {
    found("sum", "sum_in_f16", "dtypes = ['f16']");
    clean("sum", "sum_in_f32", "dtypes = ['f16']");
    clean("sum", "sum_in_f16", "dtypes = ['f16']\naccumulator = 'f16'");
}

#[test]
fn shortcuts_pass_only_when_declared() {
    let shortcuts = [
        ("matmul", "product_in_tf32", "tf32"),
        ("matmul", "product_by_transform", "inexact"),
        ("gelu", "gelu_by_hardware", "fast-math"),
    ];
    for (op, kernel, shortcut) in shortcuts {
        found(op, kernel, "");
        clean(op, kernel, &format!("precision = ['{shortcut}']"));
    }
}

#[test]
fn a_shortcut_for_one_type_holds_for_no_other() {
    clean("matmul", "product_in_tf32", "precision = { f32 = ['tf32'] }");
    found("matmul", "product_in_tf32", "precision = { f16 = ['tf32'] }");
}

#[test]
fn special_values_come_only_when_asked_for() {
    let careless = [
        ("relu", "relu_by_fmax", "nan"),
        ("softmax", "softmax_online", "infinity"),
        ("strided_copy", "copy_by_adding", "negative-zero"),
        ("strided_copy", "copy_by_flushing", "subnormal"),
    ];
    for (op, kernel, class) in careless {
        clean(op, kernel, "");
        found(op, kernel, &format!("values = ['{class}']"));
    }
}

#[test]
fn an_unknown_class_or_shortcut_is_refused() {
    project("relu", "relu_by_fmax", "values = ['nans']").run("list target.toml").exits(2).says("`nan`");
    for typo in ["precision = ['tf23']", "precision.f16 = ['tf23']"] {
        project("relu", "relu_by_fmax", typo).run("list target.toml").exits(2).says("tf32");
    }
}

#[test]
fn a_parameter_that_the_manifest_never_mentions_keeps_its_default() {
    project("layer_norm", "norm_by_welford", "").run("list target.toml").exits(0).says("eps_digits == 5");
}

#[test]
fn a_bound_that_lets_zeros_pass_makes_the_case_partial() {
    let project = project("sum", "sum_in_f16", "dtypes = ['f16']\naccumulator = 'f16'");
    let check = |length| project.run(&format!("check target.toml --device emu --json --set length={length}")).exits(0);
    assert_eq!(check(2).target()["cases"]["passed"], 1);
    assert_eq!(check(4000).target()["cases"]["partial"], 1);
}

/// A row this long is too costly for the reference, so its output is only searched for poison.
#[test]
fn a_right_value_that_equals_the_poison_is_no_finding() {
    let cols = (1 << 22) + 1;
    let layout = json!({"shape": [1, cols], "strides": [cols, 1], "offset": 0});
    let mut saved: Value =
        serde_json::from_slice(&std::fs::read(repository("benches/speed/relu.json")).unwrap()).unwrap();
    saved["target"] = "cumsum".into();
    saved["case"] = json!({
        "op": "cumsum", "dims": {"rows": 1, "cols": cols}, "params": {}, "dtype": "f16",
        "tensors": {
            "x": {"dtype": "f16", "layout": layout, "fill": {"kind": "integers", "values": [1]}},
            "y": {"dtype": "f16", "layout": layout},
        },
        "placement": {"flush": "start", "poison": "large"},
    });
    let project = Project::new();
    project.write("case.json", saved.to_string());
    let ran = project.run("replay case.json --device emu --json");
    assert_eq!(ran.target()["skip_reasons"]["an output value equals the poison"], 1, "{}", ran.err);
}
