//! The kernels that a target launches, as CUPTI reports them. That covers cuBLAS's, cuDNN's and Triton's too.

use std::ffi::{CStr, c_char, c_void};
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use crate::driver::{Context, Status};

/// `CUPTI_CB_DOMAIN_DRIVER_API` and `CUPTI_API_EXIT`.
const DRIVER_API: u32 = 1;
const EXIT: u32 = 1;
/// The callback IDs of `cuLaunchKernel` and `cuLaunchCooperativeKernel`, and those of `cuLaunchKernelEx`.
const PLAIN: [u32; 4] = [307, 442, 477, 478];
const CONFIGURED: [u32; 2] = [652, 653];
const MAX_KERNELS: usize = 256;
/// On a busy GPU, a wait after each of thousands of launches would use up a pass's timeout.
const MAX_WAITS: u32 = 64;
/// A pass with more launches than this is a loop over samples, whose real run would time out.
const MAX_DRY_LAUNCHES: u32 = 1 << 14;

type Callback = unsafe extern "C" fn(*mut c_void, u32, u32, &CallbackData);
/// `cuptiSubscribe` and `cuptiEnableCallback`.
pub type Subscribe = extern "C" fn(&mut usize, Callback, usize) -> u32;
pub type Enable = extern "C" fn(u32, usize, u32, u32) -> u32;

/// How `CUpti_CallbackData` starts.
#[repr(C)]
pub struct CallbackData {
    site: u32,
    function: *const c_char,
    params: *const Params,
    status: *const i32,
    symbol: *const c_char,
}

/// How the parameters of a plain launch start. In the other sort the first points to the grid, and `grid` is not one.
#[repr(C)]
struct Params {
    first: *const [u32; 3],
    grid: [u32; 3],
}

struct Launch {
    symbol: String,
    /// The largest along each axis, or that of the launch which failed.
    grid: [u32; 3],
    /// The `CUresult` of its rejection or its fault.
    status: i32,
}

/// Which of a pass's launches are waited for, counted from 1.
pub struct Waits(Context, RangeInclusive<u32>);

impl Waits {
    /// A wait shows that a fault is its kernel's own. In a dry run it fails, and so ends the pass.
    pub fn new(context: Context, are_wanted: bool, is_dry: bool) -> Option<Self> {
        let last = is_dry.then_some(MAX_DRY_LAUNCHES..=MAX_DRY_LAUNCHES);
        last.or(are_wanted.then_some(1..=MAX_WAITS)).map(|numbers| Self(context, numbers))
    }
}

struct Watch {
    launches: Vec<Launch>,
    waits: Option<Waits>,
    count: u32,
}

// SAFETY: CUDA's handles are valid on any thread that has entered their context, as one that launches has.
unsafe impl Send for Watch {}

static SUBSCRIBER: OnceLock<(usize, Enable)> = OnceLock::new();
static WATCH: Mutex<Option<Watch>> = Mutex::new(None);

fn watch() -> MutexGuard<'static, Option<Watch>> {
    WATCH.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn subscribe(subscribe: Subscribe, enable: Enable) -> bool {
    let mut subscriber = 0;
    subscribe(&mut subscriber, on_launch, 0) == 0 && SUBSCRIBER.set((subscriber, enable)).is_ok() && listen(true)
}

/// A callback slows each launch, even when nothing is watched. Returns whether CUPTI did as it was told.
pub fn listen(is_on: bool) -> bool {
    static IS_ON: AtomicBool = AtomicBool::new(false);
    let Some(&(subscriber, enable)) = SUBSCRIBER.get() else { return false };
    IS_ON.swap(is_on, Ordering::Relaxed) == is_on
        || PLAIN.into_iter().chain(CONFIGURED).all(|id| enable(is_on.into(), subscriber, DRIVER_API, id) == 0)
}

pub fn start(waits: Option<Waits>) {
    listen(true);
    *watch() = Some(Watch { launches: Vec::new(), waits, count: 0 });
}

/// A line for each kernel since the start: its status, its grid and its symbol.
pub fn stop() -> String {
    let line = |Launch { symbol, grid: [x, y, z], status }| format!("{status} {x} {y} {z} {symbol}\n");
    watch().take().into_iter().flat_map(|watch| watch.launches).map(line).collect()
}

unsafe extern "C" fn on_launch(_: *mut c_void, _: u32, id: u32, data: &CallbackData) {
    // The allocator holds its lock while it launches its own kernels.
    if data.site != EXIT || data.symbol.is_null() || crate::HEAP.try_lock().is_err() {
        return;
    }
    let mut watch = watch();
    let Some(Watch { launches, waits, count }) = watch.as_mut() else { return };
    // SAFETY: during a callback at a call's exit, CUPTI keeps its parameters, its result and the symbol valid.
    let (grid, mut status, symbol) = unsafe {
        let grid = if CONFIGURED.contains(&id) { *(*data.params).first } else { (*data.params).grid };
        (grid, *data.status, CStr::from_ptr(data.symbol).to_string_lossy())
    };
    *count = count.saturating_add(1);
    match waits.as_ref().filter(|Waits(_, numbers)| numbers.contains(count)) {
        Some(Waits(on, _)) if status == 0 => status = on.synchronize().map_or_else(|fault| fault as i32, |()| 0),
        // Any other error may be an earlier kernel's fault.
        None if status != Status::CUDA_ERROR_INVALID_VALUE as i32 => status = 0,
        _ => {}
    }
    let has_failed = launches.iter().any(|launch| launch.status != 0);
    match launches.iter().position(|launch| launch.symbol == symbol) {
        _ if has_failed => {}
        Some(at) if status == 0 => launches[at].grid = [0, 1, 2].map(|axis| launches[at].grid[axis].max(grid[axis])),
        _ if status != 0 || launches.len() < MAX_KERNELS => {
            launches.push(Launch { symbol: symbol.into(), grid, status })
        }
        _ => {}
    }
}
