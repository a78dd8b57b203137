//! Mistakes in a manifest give exit status 2, and a message that points at the place.

use super::{edited, fixture};

const FUZZ: &str = "fuzz m.toml --device emu --cases 30 --seed 1";

#[track_caller]
fn refuses(stem: &str, old: &str, new: &str, place: &str, message: &str) {
    let project = edited(stem, &[(old, new)]);
    project.run(FUZZ).exits(2).says(&format!("m.toml:{place}")).says(message);
    assert_eq!(project.files("corpus"), [""; 0]);
}

#[test]
fn a_misspelt_key() {
    refuses("softmax", "require", "requires", "3:1", "unknown field `requires`");
    refuses("softmax", "shared", "shraed", "9:1", "unknown field `shraed`");
    refuses("transpose", "inputs", "input", "6:1", "unknown field `input`");
    refuses("transpose", "[\"cols\", \"rows\"]", "{ shap = [1] }", "7:19", "unknown field `shap`");
}

#[test]
fn an_unknown_name() {
    refuses("softmax", "\"softmax\"", "\"softmx\"", "1:6", "did you mean `softmax`?");
    refuses("softmax", "softmax_rows", "softmax_row", "6:10", "did you mean `softmax_rows`?");
    refuses("softmax", "i32(cols)", "i32(colz)", "10:37", "did you mean `cols`?");
    refuses("softmax", "\"x\"", "\"x2\"", "10:14", "unknown tensor `x2`");
    refuses("transpose", "ceil_div", "ceildiv", "12:10", "did you mean `ceil_div`?");
    refuses("softmax", "softmax.ptx", "other.ptx", "2:10", "cannot read other.ptx");
}

#[test]
fn a_wrong_argument_count_or_width() {
    refuses("softmax", ", \"i32(cols)\"", "", "10:8", "takes 4 arguments, not 3");
    refuses("softmax", "i32(rows)", "i64(rows)", "10:19", "argument 3 of `softmax_rows` is a 32-bit");
    refuses("softmax", "i32(rows)", "f32(rows)", "10:19", "but this is f32");
    refuses("softmax", "i32(rows)", "rows", "10:19", "needs its type");
    refuses("softmax", "\"i32(rows)\"", "1.5", "10:19", "needs its type");
}

#[test]
fn an_impossible_require() {
    refuses("softmax", "cols <= 8192", "cols < 0", "3:12", "found no sizes that satisfy `cols < 0`");
    refuses("softmax", "cols <= 8192", "cols > 9\", \"cols < 5", "3:", "found no sizes");
}

#[test]
fn a_division_by_zero() {
    refuses("softmax", "grid = \"rows\"", "grid = \"rows / 0\"", "7:8", "division by zero");
    refuses("softmax", "256 * 4", "1024 + 0 / (cols - 1)", "9:10", "division by zero");
    refuses("softmax", "cols <= 8192", "8 % (cols - 1) < 8", "3:12", "division by zero");
}

#[test]
fn a_bad_rule_or_accumulator() {
    let line = "require = [\"cols <= 8192\"]";
    refuses("softmax", line, "compare.y = 'exakt'", "3:13", "did you mean `exact`?");
    refuses("softmax", line, "compare.x = 'exact'", "3:9", "`x` is not an output");
    refuses("softmax", line, "compare.y = { rtol = -1 }", "3:13", "not negative");
    refuses("softmax", line, "accumulator = { f16 = 'i32' }", "3:15", "an accumulator is");
}

#[test]
fn a_reference_that_is_not_there() {
    let line = "# reference = \"refs.py:transpose\"";
    refuses("transpose", line, "reference = 'refs.py' #", "8:13", "expected a file and a function");
    refuses("transpose", line, "reference = 'refs.py:f' #", "8:13", "cannot read refs.py");
}

#[test]
fn a_missing_interpreter() {
    let project = edited("transpose", &[("# reference = \"refs.py:transpose\"", "reference = 'refs.py:f' #")]);
    let check = "check m.toml --device emu";
    project.write("refs.py", "").run(&format!("{check} --python ./absent")).exits(2).says("./absent does not start");
    let ran: crate::common::Ran = project.command(check).env("PATH", project.path("")).output().unwrap().into();
    ran.exits(3).says("python3 does not start").says("--python");
}

#[test]
fn truncated_ptx() {
    let (project, ptx) = (edited("softmax", &[]), fixture("softmax.ptx"));
    for cut in [ptx.find(".param").unwrap() + 3, ptx.len() / 2, ptx.rfind("ret;").unwrap()] {
        let lines = ptx[..cut].trim_end().lines().count();
        project.write("softmax.ptx", &ptx[..cut]).run(FUZZ).exits(2).says(&format!("softmax.ptx:{lines}:"));
    }
}
