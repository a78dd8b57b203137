//! What a target can do, and what it costs. Other folders go by these, and never by its sort.

use crate::target::TargetSpec;

/// What runs a target.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Runtime {
    /// The CUDA driver or the emulator, in a worker.
    Ptx,
    /// An interpreter that has PyTorch.
    PyTorch,
}

#[derive(Clone, Copy, Debug)]
pub struct Profile {
    pub runtime: Runtime,
    /// The emulator can run it beside a GPU, and so name the line of a failure.
    pub can_emulate: bool,
    /// It may launch kernels whose PTX is at hand, so the emulator is a device for it.
    pub has_own_kernels: bool,
    /// It allocates its own outputs.
    pub allocates: bool,
    /// It has host code, whose workspaces and grids have to be learnt.
    pub has_host_code: bool,
    /// It may return one buffer from every call, or finish on a stream of its own.
    pub may_reuse_outputs: bool,
    /// It may call cuBLAS or cuDNN, whose launches also fail when another process has filled the GPU.
    pub calls_libraries: bool,
    /// What one case leaves behind in its process may change the next.
    pub keeps_state: bool,
    /// A new shape may make it compile a kernel.
    pub compiles: bool,
    /// Its reference decides which cases are valid.
    pub screens_cases: bool,
    /// The roundings that it may make on the way to one element, beside those of a sum.
    pub roundings: f64,
    /// Its host code is slow, so that several jobs can share one GPU.
    pub is_host_bound: bool,
    /// A campaign has time for only a few of its huge cases, and gives each a short timeout.
    pub is_slow_when_huge: bool,
    /// Its host code can run without its kernels. A user's own may cache what it thinks that they have computed.
    pub has_dry_runs: bool,
    /// A sink doubles the memory that it has to map.
    pub sink_is_costly: bool,
    /// The quarters of a job's memory that a case's own tensors may take. The rest is for copies.
    pub memory_quarters: u64,
    /// The operations that each thread may spend on comparing one output, in a campaign.
    pub comparison_budget: u64,
    /// The share of the usual time that a campaign spends on shrinking and explaining a finding.
    pub triage_share: f64,
}

impl Profile {
    const KERNEL: Self = Self {
        runtime: Runtime::Ptx,
        can_emulate: true,
        has_own_kernels: true,
        allocates: false,
        has_host_code: false,
        may_reuse_outputs: false,
        calls_libraries: false,
        keeps_state: true,
        compiles: false,
        screens_cases: false,
        roundings: 32.0,
        is_host_bound: false,
        is_slow_when_huge: false,
        has_dry_runs: false,
        sink_is_costly: false,
        memory_quarters: 4,
        comparison_budget: 1 << 24,
        triage_share: 1.0,
    };

    const CALLABLE: Self = Self {
        runtime: Runtime::PyTorch,
        can_emulate: false,
        has_own_kernels: true,
        allocates: true,
        has_host_code: true,
        may_reuse_outputs: true,
        calls_libraries: true,
        keeps_state: true,
        compiles: true,
        screens_cases: false,
        // One call may be dozens of kernels.
        roundings: 512.0,
        is_host_bound: true,
        is_slow_when_huge: true,
        has_dry_runs: false,
        sink_is_costly: true,
        memory_quarters: 3,
        // Its outputs come through a socket.
        comparison_budget: 1 << 21,
        triage_share: 1.0,
    };

    /// A campaign over PyTorch finds dozens of bugs that only huge cases show, so each gets little time.
    const STOCK_OP: Self = Self {
        has_own_kernels: false,
        keeps_state: false,
        compiles: false,
        has_dry_runs: true,
        triage_share: 0.3,
        ..Self::CALLABLE
    };

    pub(super) fn of(spec: &TargetSpec) -> Self {
        let screens_cases = spec.valid_if_cpu.as_ref().is_some_and(|valid| *valid.get_ref());
        match (&spec.source, &spec.origin.path) {
            (Some(_), _) => Self { has_host_code: spec.is_launcher(), ..Self::KERNEL },
            (None, Some(_)) => Self { screens_cases, ..Self::CALLABLE },
            (None, None) => Self { screens_cases, ..Self::STOCK_OP },
        }
    }
}
