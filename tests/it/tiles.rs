//! Large cases whose inputs repeat, where every element counts though the reference sees only one tile.

use serde_json::{Value, json};

use crate::common::Project;
use crate::python::python;

/// `y` from `x`, both `[rows, cols]`, where `x` repeats every three rows if it `has_tile`.
fn case(dtype: &str, [rows, cols]: [u64; 2], wrap: u64, has_tile: bool) -> String {
    let y = json!({"dtype": dtype, "layout": {"shape": [rows, cols], "strides": [cols, 1], "offset": 0}});
    let mut x = y.clone();
    x["fill"] = json!({"kind": "real", "seed": "1", "center": 0, "exponent": 0});
    x["tile"] = if has_tile { json!({"axis": 0, "slices": 3}) } else { Value::Null };
    let mut saved: Value = serde_json::from_str(include_str!("../../benches/speed/relu.json")).unwrap();
    saved["target"] = json!("m.toml");
    saved["case"] = json!({
        "op": "twice", "dims": {"rows": rows, "cols": cols}, "params": {"wrap": wrap}, "dtype": dtype,
        "tensors": {"x": x, "y": y}, "placement": {"flush": "end", "poison": "nan"},
    });
    saved.to_string()
}

const OP: &str = "[op]\nname = 'twice'\ndims = ['rows', 'cols']\nparams.wrap = [1, 1099511627776]\n\
                  inputs.x = ['rows', 'cols']\noutputs.y = ['rows', 'cols']\n";
const NO_WRAP: u64 = 1 << 40;

/// In `row` the target's offsets wrap. No sample of the output lies there.
fn only_tiles_show(project: &Project, device: &str, (dtype, shape): (&str, [u64; 2]), row: u64, wraps: &[u64]) {
    let replay = |wrap, has_tile| {
        project.write("case.json", case(dtype, shape, wrap, has_tile)).run(&format!("replay case.json {device} --json"))
    };
    assert_eq!(replay(NO_WRAP, true).exits(0).target()["cases"]["passed"], 1);
    assert_eq!(replay(wraps[0], false).exits(0).target()["cases"]["partial"], 1);
    for &wrap in wraps {
        replay(wrap, true).exits(1).says(&format!("error[mismatch]: `y`[{row}, "));
    }
}

#[test]
#[ignore = "needs PyTorch"]
fn a_python_target_is_checked_in_every_row() {
    let project = Project::new();
    let code = "import torch\ndef f(x, wrap):\n    y, row = 2 * x, min(1789, len(x) - 1)\n    \
                y[row] = 2 * x.flatten()[(row * x.shape[1] + torch.arange(x.shape[1])) % wrap]\n    return y\n\
                def twice(x):\n    return 2 * x\n";
    let manifest = format!("python = 'f.py:f'\ncpu = 'f.py:twice'\nseparable = ['rows']\n{OP}");
    project.write("f.py", code).write("m.toml", manifest);
    only_tiles_show(&project, &format!("--device cpu --python {}", python()), ("f32", [2200, 4097]), 1789, &[1 << 22]);
}

#[test]
#[ignore = "needs a GPU, nvcc and NumPy"]
fn gpu_tiles_show_offsets_that_wrap_in_one_row() {
    let project = Project::new();
    let code = "#include <cuda_fp16.h>\n\
                __global__ void twice(half* y, const half* x, long long cols, long long wrap) {\n\
                for (long long i = blockIdx.x * cols + threadIdx.x; i < (blockIdx.x + 1) * cols; i += 256)\n\
                y[i] = 2 * (float)x[blockIdx.x == 67891 ? i % wrap : i];\n}\n";
    let launch = "{ kernel = 'twice', grid = 'rows', block = 256, args = ['y', 'x', 'i64(cols)', 'i64(wrap)'] }";
    project.write("k.cu", code).write("ref.py", "def f(x):\n    return 2 * x\n");
    project
        .write("m.toml", format!("source = 'k.cu'\ndtypes = ['f16']\nlaunch = [{launch}]\n{OP}reference = 'ref.py:f'"));
    // An f16 takes two bytes, so these are 2^31 and 2^32 both in bytes and in elements.
    let wraps = [1 << 30, 1 << 31, 1 << 32];
    let device = format!("--device cuda --gpu-only --python {}", python());
    only_tiles_show(&project, &device, ("f16", [70_000, 65_537]), 67891, &wraps);
}
