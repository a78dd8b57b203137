//! C++ launchers, on the emulator and on a GPU.

use crate::common::{Project, Ran};

const KERNELS: &str = "#include <cassert>\n#include <cstdio>\n#include <stdexcept>\n#include <unistd.h>\n\
    __global__ void twice(float* y, const float* x, int n) {\n\
    const long long i = blockIdx.x * 256ll + threadIdx.x;\n    if (i < n) y[i] = 2 * x[i];\n}\n\
    void cpu(float* y, const float* x, int n) { for (int i = 0; i < n; ++i) y[i] = 2 * x[i]; }\n";

/// `code` defines `launch`, which doubles `x`.
fn doubling(code: &str, keys: &str) -> Project {
    let project = Project::new();
    let op = "op = { name = 'twice', dims = ['n'], inputs.x = ['n'], outputs.y = ['n'] }";
    project.write("k.cu", format!("{KERNELS}{code}"));
    project.write("m.toml", format!("source = 'k.cu'\ncall = 'launch(y, x, n)'\ncpu = 'cpu(y, x, n)'\n{op}\n{keys}"));
    project
}

/// A launcher that runs `body`, and then its kernel.
fn before_the_launch(body: &str, keys: &str) -> Project {
    let launch = "twice<<<(n + 255ll) / 256, 256>>>(y, x, n);";
    doubling(&format!("void launch(float* y, const float* x, int n) {{\n{body}\n{launch}\n}}\n"), keys)
}

fn check(project: &Project, n: u64) -> Ran {
    project.run(&format!("check m.toml --device emu --set n={n}"))
}

fn the_examples_do_as_documented(device: &str) {
    let project = Project::new();
    project.copy("examples/launchers", ".");
    let fuzz = |name: &str| project.run(&format!("fuzz {name}.toml --device {device} --seed 1 --cases 150 --json"));
    for sound in ["total", "damp"] {
        let target = fuzz(sound).exits(0).target();
        assert!(target["cases"]["passed"].as_u64() >= Some(50), "{target:#}");
    }
    fuzz("small_scratch").exits(1).says("out-of-bounds").says("cudaMalloc at bugs.cu:16");
    fuzz("tall_grid").exits(1).says("grid.y is 65,536");
    // The saved case follows the launcher, and not a copy of its formula.
    let replay = format!("replay --device {device}");
    project.run(&replay).exits(1);
    let fixed = project.read("bugs.cu").replace("max(n / 256, 1ll) * 256", "n");
    let fixed = fixed.replace(
        "relu_by_rows<<<dim3((cols + 255ll) / 256, rows), 256>>>(y, x, cols)",
        "small_scratch(y, x, 1ll * rows * cols)",
    );
    project.write("bugs.cu", fixed).run(&replay).exits(0);
    let wrapped = format!("check wrapped_count.toml --device {device} --max-memory 40GiB --set rows=65536 cols=65536");
    project.run(&wrapped).exits(1).says("never written");
}

#[test]
#[ignore = "needs nvcc"]
fn the_examples_do_as_documented_on_the_emulator() {
    the_examples_do_as_documented("emu");
}

#[test]
#[ignore = "needs nvcc and a GPU"]
fn the_examples_do_as_documented_on_a_gpu() {
    the_examples_do_as_documented("cuda");
}

#[test]
#[ignore = "needs nvcc"]
fn slow_host_code_that_dies_or_never_ends_is_a_finding() {
    let project = before_the_launch("if (n == 3) *(volatile int*)0 = 1;\nfor (volatile int i = n; i == 1;) {}", "");
    check(&project, 2).exits(0);
    check(&project, 3).exits(1).says("error[crash]").says("SIGSEGV");
    check(&project, 1).exits(1).says("error[hang]").says("host code");
}

#[test]
#[ignore = "needs nvcc"]
fn a_check_that_the_launcher_makes_is_a_limit_unless_others_are_listed() {
    let body = "assert(n != 2);\nif (n == 3) { puts(\"three is odd\"); exit(1); }\n\
        if (n == 4) throw std::invalid_argument(\"four is even\");";
    let project = before_the_launch(body, "");
    let fuzz = || project.run("fuzz m.toml --device emu --seed 1 --cases 150 --max-memory 1MiB");
    fuzz().exits(0).says("n != ").says("three is odd").says("four is even");
    project.write("m.toml", project.read("m.toml") + "refuses = ['is odd']");
    check(&project, 2).exits(1).says("error[exception]").says("n != 2");
    check(&project, 4).exits(1).says("error[exception]").says("four is even");
    assert!(!check(&project, 3).out.contains("error["));
}

#[test]
#[ignore = "needs nvcc"]
fn a_missing_runtime_call_is_named_when_it_is_made() {
    let project = before_the_launch("cudaGraph_t graph;\nif (n == 2) cudaGraphCreate(&graph, 0);", "");
    check(&project, 1).exits(0);
    check(&project, 2).exits(3).says("cudaGraphCreate");
}

#[test]
#[ignore = "needs nvcc"]
fn copies_and_allocations_are_guarded() {
    let body = "float* spare;\ncudaMalloc(&spare, 40);\n\
        if (n == 11) cudaMemcpy(spare, x, n * 4, cudaMemcpyDeviceToDevice);\n\
        if (n == 12) cudaMemsetAsync(y, 0, n * 4 + 1);\nif (n == 13) cudaMalloc(&spare, -n);";
    let project = before_the_launch(body, "");
    check(&project, 10).exits(0);
    check(&project, 11).exits(1).says("write of `cudaMalloc at k.cu:12`").says("a copy or a memset");
    check(&project, 12).exits(1).says("write of `y`");
    check(&project, 13).exits(1).says("-13 as a signed count");
}

#[test]
#[ignore = "needs nvcc"]
fn pointers_reach_a_kernel_in_a_struct_and_in_uploaded_memory() {
    let code = "struct Ends { const float* x; float* y; };\n\
        __global__ void through(Ends given, const Ends* stored, int n) {\n\
        for (int i = 0; i < n; ++i) stored->y[i] = given.x[i] + stored->x[i] + (i == 7);\n}\n\
        void launch(float* y, const float* x, int n) {\nEnds ends = {x, y}, *stored;\ncudaMalloc(&stored, sizeof ends);\n\
        cudaMemcpy(stored, &ends, sizeof ends, cudaMemcpyHostToDevice);\nthrough<<<1, 1>>>(ends, stored, n);\n}\n";
    let project = doubling(code, "");
    check(&project, 7).exits(0);
    check(&project, 8).exits(1).says("error[mismatch]").says("`y`[7]");
}

#[test]
#[ignore = "needs nvcc"]
fn symbols_are_written_and_read_within_their_bounds() {
    let code = "__constant__ float factors[2];\n__device__ int done = 7;\n\
        __global__ void scale(float* y, const float* x, int n) {\n\
        for (int i = 0; i < n; ++i) y[i] = factors[1] * x[i], ++done;\n}\n\
        void launch(float* y, const float* x, int n) {\nconst float two[] = {2, 2};\nint count;\nvoid* counter;\n\
        cudaMemcpyToSymbol(factors, two, n == 3 ? 8 : 4, n == 4 ? 0 : 4);\n\
        cudaGetSymbolAddress(&counter, done), cudaMemset(counter, 0, 4);\nscale<<<1, 1>>>(y, x, n);\n\
        cudaMemcpyFromSymbol(&count, done, 4);\nassert(count == n);\n}\n";
    let project = doubling(code, "refuses = []");
    check(&project, 5).exits(0).says("passed (5 elements");
    check(&project, 3).exits(1).says("out-of-bounds access to `factors`, reaching 4 bytes past its end");
    check(&project, 4).exits(1).says("error[mismatch]");
}

/// Its tensors have three dims between them, and only the launcher multiplies all three.
fn with_hidden_product(body: &str) -> Project {
    let project = Project::new();
    let kernel = "__global__ void touch(float* y, char* all, long long last) {\n\
        if (blockIdx.x + blockIdx.y == 0) all[(int)last] = 1, *y = 0;\n}\n";
    let launcher =
        "void launch(float* y, const float* u, const float* v, const float* w, long long a, long long b, long long c)";
    project.write("k.cu", format!("{kernel}{launcher} {{\nchar* all;\n{body}\n}}\n"));
    let op =
        "{ name = 'hidden', dims = ['a', 'b', 'c'], inputs = { u = ['a'], v = ['b'], w = ['c'] }, outputs.y = [1] }";
    let limits = "require = ['a <= 9000', 'b <= 9000', 'c <= 9000']";
    project.write("m.toml", format!("source = 'k.cu'\ncall = 'launch(y, u, v, w, a, b, c)'\nop = {op}\n{limits}"));
    project
}

#[test]
#[ignore = "needs nvcc"]
fn a_launcher_s_allocations_and_grids_are_learnt_and_driven_to_their_limits() {
    let fuzz =
        |body| with_hidden_product(body).run("fuzz m.toml --device emu --seed 1 --cases 400 --fail-fast").exits(1);
    fuzz("cudaMalloc(&all, a * b * c);\ntouch<<<1, 1>>>(y, all, a * b * c - 1);")
        .says("passes with workspace_1.numel = 2,1")
        .says("of shape [a, b, c]");
    fuzz("cudaMalloc(&all, 1);\ntouch<<<dim3(1, (a * b * c + 47) / 48), 1>>>(y, all, 0);")
        .says("passes with ceil_div(a * b * c, 48) = 6");
}

#[test]
#[ignore = "needs nvcc"]
fn list_and_init_take_nvcc_s_options_from_the_command_line_or_the_build() {
    let project = Project::new();
    project.write("include/name.h", "#define KERNEL(name) __global__ void name(float* y) { *y = VALUE; }\n");
    project.write("src/k.cu", "#include <name.h>\nKERNEL(fill)\n").run("list src/k.cu").exits(2).says("name.h");
    project.run("list src/k.cu -I include -- -DVALUE=1").exits(0).says("fill");
    let command = "nvcc -I../include -DVALUE=2 -arch=sm_90 -c ../src/k.cu -o k.o";
    let entry = serde_json::json!([{"directory": project.path("build"), "file": "../src/k.cu", "command": command}]);
    project.write("build/compile_commands.json", entry.to_string());
    project.run("list src/k.cu").exits(0).says("fill").says("options come from");
    project.run("init src/k.cu").exits(0);
    assert!(project.read("src/k.toml").contains("\"../include\""), "{}", project.read("src/k.toml"));
    project.run("list src/k.toml").exits(0);
    project
        .write("build/compile_commands.json", "[{")
        .run("list src/k.cu -p build")
        .exits(2)
        .says("compile_commands.json:1");
}

#[test]
#[ignore = "needs nvcc"]
fn a_launcher_is_built_again_only_once_it_changes() {
    let project = before_the_launch("", "");
    check(&project, 5).exits(0);
    let built = project.files("cache");
    // From the 33rd on, a launcher makes many plans in one fork.
    let ran = project.run("fuzz m.toml --device emu --cases 150 --seed 1 --max-memory 8KiB --json").exits(0);
    assert!(project.files("cache") == built && ran.target()["cases"]["passed"].as_u64() > Some(140));
    project.write("k.cu", project.read("k.cu").replace("(y, x, n);", "(y, x, n - (n == 64));"));
    project.run("fuzz m.toml --device emu --cases 600 --seed 1 --max-memory 8KiB").exits(1).says("n=64");
}

#[test]
#[ignore = "needs nvcc"]
fn repeat_finds_a_counter_that_is_never_reset() {
    let code = "__global__ void take(float* y, const float* x, int n, int* next) {\n\
        for (int i = 0; i < n; ++i) y[(*next)++] = 2 * x[i];\n}\n\
        void launch(float* y, const float* x, int n) {\nstatic int* next;\n\
        if (!next) cudaMalloc(&next, 4), cudaMemset(next, 0, 4);\ntake<<<1, 1>>>(y, x, n, next);\n}\n";
    let project = doubling(code, "");
    check(&project, 5).exits(0);
    project.write("m.toml", project.read("m.toml") + "repeat = 2");
    check(&project, 5).exits(1).says("out-of-bounds write of `y`");
}

#[test]
#[ignore = "needs nvcc"]
fn a_cpu_function_over_floats_judges_a_launcher_over_16_bits() {
    let code = "#include <cuda_bf16.h>\nusing Real = __nv_bfloat16;\n\
        __global__ void narrow(Real* y, const Real* x, int n) {\n\
        for (int i = 0; i < n; ++i) y[i] = float(x[i]) * (n == 40 ? 2.1f : 2);\n}\n\
        void launch(Real* y, const Real* x, int n) { narrow<<<1, 1>>>(y, x, n); }\n";
    let project = doubling(code, "dtypes = ['bf16']");
    check(&project, 39).exits(0);
    check(&project, 40).exits(1).says("error[mismatch]");
}

#[test]
#[ignore = "needs nvcc"]
fn slow_thrust_runs() {
    let code = "#include <thrust/device_vector.h>\n#include <thrust/transform.h>\n\
        void launch(float* y, const float* x, int n) {\n\
        thrust::device_vector<float> copy(thrust::device_pointer_cast(x), thrust::device_pointer_cast(x + n));\n\
        thrust::transform(copy.begin(), copy.end(), copy.begin(), thrust::device_pointer_cast(y), thrust::plus<float>());\n}\n";
    check(&doubling(code, ""), 1000).exits(0).says("1,000 elements checked");
}

#[test]
#[ignore = "needs nvcc"]
fn init_takes_a_launcher_and_guesses_no_grid() {
    let code = "namespace ops { void run(const float* x, float* y, int n, int block_size, cudaStream_t on) {\n\
        twice<<<(n + 255ll) / 256, block_size, 0, on>>>(y, x, n + EXTRA);\n} }\n";
    let project = doubling(code, "");
    project.run("init k.cu -- -DEXTRA=1").exits(0).says("`ops::run`");
    let manifest = project.read("k.toml");
    assert!(manifest.contains("ops::run(x, y, n, 256, stream)") && !manifest.contains("grid"), "{manifest}");
    project.run("check k.toml --device emu --set n=5").exits(1).says("out-of-bounds read of `x`");
    project.run("init k.cu -D EXTRA=0 --kernel twice -o kernel.toml").exits(0).says("threads in a block");

    project.copy("examples/launchers", ".").run("init bugs.cu").exits(2).says("--launcher:\nsmall_scratch");
    project.run("init bugs.cu --launcher tall").exits(2).says("tall_grid");
    project.run("init bugs.cu --launcher tall_grid -o tall.toml").exits(0);
    project.run("check tall.toml --device emu --set rows=65536 cols=1").exits(1).says("grid.y");
}

#[test]
fn keys_that_do_not_go_together_are_refused_before_nvcc_runs() {
    for (keys, why) in [
        ("repeat = 0", "`repeat` is from 1 to 16"),
        ("align = 4", "`call` launches its own"),
        ("launch = [{ kernel = 'twice', grid = 1, block = 1, args = [] }]", "`call` launches its own"),
    ] {
        check(&before_the_launch("", keys), 1).exits(2).says("m.toml:5:").says(why);
    }
}
