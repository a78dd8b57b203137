//! `warpfuzz init`.

use super::project_with;
use crate::common::Project;

const KERNELS: [&str; 6] = ["saxpy", "add", "gather", "total", "negate_image", "trip<__half>"];

/// Starts a manifest, which must then run as it is.
#[track_caller]
fn runs_clean(project: &Project, args: &str) -> String {
    let manifest = project.run(&format!("init {args} --json")).exits(0).json()["manifest"].as_str().unwrap().to_owned();
    let target = project.run(&format!("fuzz '{manifest}' --device emu --cases 12 --seed 1 --json")).exits(0).target();
    assert!(target["cases"]["passed"].as_u64() > Some(6), "{target}");
    project.read(&manifest)
}

#[test]
fn manifests_from_ptx_run_as_they_are() {
    let project = project_with(&["elementwise.ptx", "softmax.ptx", "transpose.ptx"]);
    for kernel in ["saxpy", "add", "total", "negate_image"] {
        runs_clean(&project, &format!("elementwise.ptx --kernel {kernel}"));
    }
    assert!(runs_clean(&project, "softmax.ptx").contains("shared = \"256 * 4\""));
    assert!(project.read("saxpy.toml").contains("arg4 = \"arg4_in\""));
}

#[test]
fn several_kernels_need_a_choice() {
    let project = project_with(&["elementwise.ptx"]);
    KERNELS.into_iter().fold(project.run("init elementwise.ptx").exits(2).says("--kernel"), |ran, name| ran.says(name));
    project.run("init elementwise.ptx --kernel saxpi").exits(2).says("did you mean `saxpy`?");
    project.run("init elementwise.ptx --kernel trip").exits(2).says("could be `trip<float>`");
    assert_eq!(project.files(""), ["elementwise.ptx"]);
}

#[test]
fn no_file_is_overwritten() {
    let project = project_with(&["softmax.ptx"]);
    project.write("softmax.toml", "mine").run("init softmax.ptx").exits(2).says("softmax.toml exists already");
    assert_eq!(project.read("softmax.toml"), "mine");
    project.write("other place/keep", "");
    assert!(runs_clean(&project, "softmax.ptx -o 'other place/m.toml'").contains("source = \"../softmax.ptx\""));
}

#[test]
fn an_odd_file_name_stays_text() {
    let project = Project::new();
    project.write("a \"b\" \\.PTX", super::fixture("softmax.ptx"));
    runs_clean(&project, "'a \"b\" \\.PTX'");
}

#[test]
#[ignore = "needs nvcc"]
fn nvcc_supplies_names_and_types() {
    let project = project_with(&["elementwise.cu"]);
    for (kernel, lines) in [
        ("saxpy", &["y = \"y_in\"", "\"i32(n)\"", "# float alpha; GUESS", "# const float* __restrict__ x"][..]),
        ("add", &["[op.outputs]\nsum = [\"count\"]", "\"u64(count)\""]),
        ("gather", &["index = { shape = [\"n\"], dtype = \"i32\", range = [0, \"n\"] }"]),
        ("total", &["result = [1]", "result = 0"]),
        ("negate_image", &["dtypes = [\"f64\"]", "block = [16, 16, 1]"]),
    ] {
        let manifest = runs_clean(&project, &format!("elementwise.cu --kernel {kernel}"));
        lines.iter().for_each(|line| assert!(manifest.contains(line), "no {line} in\n{manifest}"));
    }
}

#[test]
#[ignore = "needs nvcc"]
fn nvcc_expands_macros_and_instantiates_templates() {
    let project = Project::new();
    project.write(
        "headers/define.h",
        "#define KERNEL(name) template <typename T> __global__ void name(T* out, const T* in, int n)\n",
    );
    project.write(
        "twice.cu",
        "#include <cuda_fp16.h>\n#include \"define.h\"\nKERNEL(twice) {\n\
         int i = blockIdx.x * blockDim.x + threadIdx.x;\nif (i < n) out[i] = FACTOR * float(in[i]);\n}\n",
    );
    assert!(runs_clean(&project, "twice.cu -I headers -D FACTOR=2").contains("kernel = \"twice<float>\""));
    let half = runs_clean(&project, "twice.cu -I headers -D FACTOR=2 --kernel 'twice<__half>' -o half.toml");
    assert!(half.contains("dtypes = [\"f16\"]") && half.contains("# const T* in"), "{half}");
}
