//! What `ci/confirm.sh` takes for a defect. Stand-ins for Python and the sanitizer print a prepared text.

use std::process::Command;

use crate::common::{Project, Ran, repository};

const ILLEGAL: &str = "torch.AcceleratorError: CUDA error: an illegal memory access was encountered";
const NO_CUBLAS: &str = "RuntimeError: CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`";

fn confirm(plain: &str, sanitized: &str) -> Ran {
    let project = Project::new();
    for (program, said) in [("python3", plain), ("compute-sanitizer", sanitized)] {
        project.script(program, &format!("cat <<'END'\n{said}\nEND"));
    }
    let path = format!("{}:{}", project.path("").display(), std::env::var("PATH").unwrap());
    Command::new(repository("ci/confirm.sh")).env("PATH", path).arg("repro.py").output().unwrap().into()
}

#[test]
fn a_defect_is_shown_with_the_way_that_found_it() {
    confirm(ILLEGAL, "").exits(0).says("repro.py: plain: torch.AcceleratorError");
    confirm("AssertionError: Scalars are not close!\n\nExpected 2 but got 1.", "").exits(0).says("but got 1");
    let overrun = "========= Invalid __global__ write of size 4 bytes\n=========     at copy_kernel";
    confirm("", overrun).exits(0).says("repro.py: sanitizer:").says("at copy_kernel");
    confirm("", "========= Illegal instruction\n=========     at gemm+0x1a0").exits(0).says("at gemm");
    confirm(&format!("{NO_CUBLAS}\n\n{ILLEGAL}"), "").exits(0).says("an illegal memory access");
}

#[test]
fn a_failure_that_is_not_the_ops_confirms_nothing() {
    for said in [
        "",
        NO_CUBLAS,
        "torch.AcceleratorError: CUDA error: out of memory",
        "AssertionError: Torch not compiled with CUDA enabled",
        "Fatal Python error: Aborted",
        "ModuleNotFoundError: No module named 'torch'",
    ] {
        confirm(said, said).exits(1).says("repro.py: not confirmed");
    }
}
