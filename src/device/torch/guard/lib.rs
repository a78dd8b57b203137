//! The guard allocator, as a shared library that PyTorch takes for its own. `build.rs` builds it,
//! and `torch_memory.py`, `launches.py` and `program/guards.py` call it.
//!
//! PyTorch frees memory while a Python exception is on its way, so this cannot be Python.

#![allow(unsafe_code, reason = "the CUDA driver, and a C interface")]

#[allow(dead_code, reason = "the executable uses the rest")]
#[path = "../../cuda/allocator.rs"]
mod allocator;
#[allow(dead_code, reason = "the executable uses the rest")]
#[path = "../../cuda/driver.rs"]
mod driver;
mod dry;
mod heap;
mod launches;

use std::ffi::{CString, c_char};
use std::sync::{Mutex, PoisonError};

use driver::{Cuda, Status};
use heap::{Damage, Heap, Input, Settings};
use launches::Waits;

static HEAP: Mutex<Option<Heap>> = Mutex::new(None);

unsafe extern "C-unwind" {
    /// libstdc++'s `std::__throw_bad_alloc`.
    #[link_name = "_ZSt17__throw_bad_allocv"]
    safe fn throw_bad_alloc() -> !;
}

fn with_heap<T>(work: impl FnOnce(&mut Heap) -> Cuda<T>) -> Cuda<T> {
    let mut heap = HEAP.lock().unwrap_or_else(PoisonError::into_inner);
    let heap = heap.as_mut().ok_or(Status::CUDA_ERROR_NOT_INITIALIZED)?;
    heap.context.enter().and_then(|()| work(heap))
}

fn status(result: Cuda) -> Status {
    result.err().unwrap_or(Status::CUDA_SUCCESS)
}

#[unsafe(no_mangle)]
pub extern "C" fn guard_start(ordinal: i32, guard_width: u64) -> Status {
    let heap = Heap::new(ordinal, guard_width);
    status(heap.map(|heap| *HEAP.lock().unwrap_or_else(PoisonError::into_inner) = Some(heap)))
}

/// A program calls no `guard_start`, since only its first allocation shows which GPU it uses.
fn start_on(device: i32) -> Cuda {
    match &mut *HEAP.lock().unwrap_or_else(PoisonError::into_inner) {
        Some(heap) if heap.ordinal != device => {
            eprintln!("warpfuzz: the guard allocator serves one GPU in each process, and this one uses a second");
            Err(Status::CUDA_ERROR_INVALID_DEVICE)
        }
        Some(_) => Ok(()),
        none => Heap::for_program(device).map(|heap| *none = Some(heap)),
    }
}

/// PyTorch does not check for null, so a failure is a C++ exception, as in its own allocator.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn guard_allocate(bytes: u64, device: i32, stream: usize) -> u64 {
    if bytes == 0 {
        return 0;
    } else if start_on(device).is_err() {
        throw_bad_alloc();
    }
    let allocated = with_heap(|heap| {
        heap.allocate(bytes, stream).inspect_err(|status| {
            // All that a program is told is `bad_alloc`.
            if heap.touched.is_some() && !heap.out_of_memory && *status == Status::CUDA_ERROR_OUT_OF_MEMORY {
                eprintln!("warpfuzz: the GPU is out of memory; guards need more of it, so try a smaller batch");
            }
            heap.out_of_memory = true;
        })
    });
    allocated.unwrap_or_else(|_| throw_bad_alloc())
}

#[unsafe(no_mangle)]
pub extern "C" fn guard_free(address: u64, _bytes: u64, _device: i32, _stream: usize) {
    let free = |heap: &mut Heap| {
        heap.free(address);
        Ok(())
    };
    // There is nobody to tell, and the next check meets the same dead context.
    with_heap(free).ok();
}

/// Starts a case. What is allocated until `guard_seal` is an input.
#[unsafe(no_mangle)]
pub extern "C" fn guard_begin(settings: &Settings) -> Status {
    status(with_heap(|heap| heap.begin(*settings)))
}

/// The stream that a dry run's launches must go to.
#[unsafe(no_mangle)]
pub extern "C" fn guard_dry_stream(stream: &mut usize) -> Status {
    status(with_heap(|heap| heap.dry_runs().map(|dry| *stream = dry.stream)))
}

/// Ends a case, and returns the tiles that no buffer has to the GPU.
#[unsafe(no_mangle)]
pub extern "C" fn guard_release() -> Status {
    status(with_heap(Heap::release))
}

/// Starts a further case of a group, with no sinks and no wait for the GPU.
#[unsafe(no_mangle)]
pub extern "C" fn guard_add(settings: &Settings) -> Status {
    status(with_heap(|heap| {
        heap.add(*settings);
        Ok(())
    }))
}

#[unsafe(no_mangle)]
pub extern "C" fn guard_fill(input: &Input, is_checked: bool) -> Status {
    status(with_heap(|heap| heap.fill(*input, is_checked)))
}

#[unsafe(no_mangle)]
pub extern "C" fn guard_seal() -> Status {
    status(with_heap(|heap| {
        heap.preparing = false;
        Ok(())
    }))
}

#[unsafe(no_mangle)]
pub extern "C" fn guard_check(with_inputs: bool) -> Status {
    status(with_heap(|heap| heap.check(with_inputs)))
}

/// Has the next `guard_check_touched` cover the buffer that starts at this address.
#[unsafe(no_mangle)]
pub extern "C" fn guard_touch(address: u64) {
    let mut heap = HEAP.lock().unwrap_or_else(PoisonError::into_inner);
    heap.iter_mut().flat_map(|heap| &mut heap.touched).for_each(|touched| touched.push(address));
}

#[unsafe(no_mangle)]
pub extern "C" fn guard_check_touched() -> Status {
    match status(with_heap(Heap::check_touched)) {
        // Nothing has been allocated yet.
        Status::CUDA_ERROR_NOT_INITIALIZED => Status::CUDA_SUCCESS,
        other => other,
    }
}

/// Returns whether CUPTI will report launches.
#[unsafe(no_mangle)]
pub extern "C" fn guard_subscribe(subscribe: launches::Subscribe, enable: launches::Enable) -> bool {
    launches::subscribe(subscribe, enable)
}

#[unsafe(no_mangle)]
pub extern "C" fn guard_watch(waits: bool) {
    let waits = with_heap(|heap| Ok(Waits::new(heap.context, waits, heap.dry_run().is_some())));
    launches::start(waits.ok().flatten());
}

/// Has CUPTI report nothing until the next watch.
#[unsafe(no_mangle)]
pub extern "C" fn guard_rest() {
    launches::listen(false);
}

/// Ends the watch. The text lasts until the next call.
#[unsafe(no_mangle)]
pub extern "C" fn guard_launches() -> *const c_char {
    static TEXT: Mutex<Option<CString>> = Mutex::new(None);
    let text = CString::new(launches::stop()).unwrap_or_default();
    TEXT.lock().unwrap_or_else(PoisonError::into_inner).insert(text).as_ptr()
}

/// Takes the next thing that the checks have found. Returns whether there was one.
#[unsafe(no_mangle)]
pub extern "C" fn guard_damage(damage: &mut Damage) -> bool {
    with_heap(|heap| Ok(heap.damage.pop_front())).ok().flatten().map(|found| *damage = found).is_some()
}

/// Whether a buffer of this case got no guards.
#[unsafe(no_mangle)]
pub extern "C" fn guard_has_lapsed() -> bool {
    with_heap(|heap| Ok(heap.lapsed)).unwrap_or(false)
}

/// Whether an allocation of this case has failed.
#[unsafe(no_mangle)]
pub extern "C" fn guard_is_exhausted() -> bool {
    with_heap(|heap| Ok(heap.out_of_memory)).unwrap_or(false)
}

/// The size of the target's `number`th allocation in this case, or 0 past the last.
#[unsafe(no_mangle)]
pub extern "C" fn guard_size(number: usize) -> u64 {
    with_heap(|heap| Ok(heap.sizes.get(number).copied().unwrap_or(0))).unwrap_or(0)
}
