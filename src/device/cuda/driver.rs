//! The CUDA driver calls that we make, behind safe functions. Everything runs on the null stream.
//! PyTorch's guard library is built from this file too.
//!
//! Contexts, modules and the address ranges in use last as long as the worker process, and are never freed.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_void};
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use cudarc::driver::sys;
pub use cudarc::driver::sys::CUdevice_attribute as Attribute;
pub use cudarc::driver::sys::CUresult as Status;

pub type Cuda<T = ()> = Result<T, Status>;

fn ok(status: Status) -> Cuda {
    if status == Status::CUDA_SUCCESS { Ok(()) } else { Err(status) }
}

/// Calls a driver function that writes its result through its first argument.
fn get<T>(mut value: T, call: impl FnOnce(*mut T) -> Status) -> Cuda<T> {
    ok(call(&raw mut value)).map(|()| value)
}

pub fn is_installed() -> bool {
    // SAFETY: this loads the system's driver library, whose initialisers we trust.
    unsafe { sys::is_culib_present() }
}

/// It needs no context, but the driver must be installed.
pub fn attribute(ordinal: i32, attribute: Attribute) -> Cuda<i32> {
    // SAFETY: each call gets a valid out-pointer, and the handle that the one before returned.
    unsafe {
        ok(sys::cuInit(0))?;
        let device = get(0, |device| sys::cuDeviceGet(device, ordinal))?;
        get(0, |value| sys::cuDeviceGetAttribute(value, attribute, device))
    }
}

/// A device's primary context, current on this thread. Nothing else here works without one.
#[derive(Clone, Copy)]
pub struct Context {
    handle: sys::CUcontext,
    device: sys::CUdevice,
}

#[derive(Clone, Copy)]
pub struct Module(sys::CUmodule);

#[derive(Clone, Copy)]
pub struct Kernel(sys::CUfunction);

/// Physical memory, which has no address until it is mapped.
#[derive(Clone, Copy, PartialEq)]
pub struct Physical(sys::CUmemGenericAllocationHandle);

impl Context {
    /// The driver must be installed.
    pub fn new(ordinal: i32) -> Cuda<Self> {
        // SAFETY: each call gets a valid out-pointer, and handles that the one before returned.
        unsafe {
            ok(sys::cuInit(0))?;
            let device = get(0, |device| sys::cuDeviceGet(device, ordinal))?;
            let context =
                Self { handle: get(null_mut(), |context| sys::cuDevicePrimaryCtxRetain(context, device))?, device };
            context.enter().map(|()| context)
        }
    }

    /// Makes it current on this thread.
    pub fn enter(&self) -> Cuda {
        // SAFETY: contexts are never released.
        ok(unsafe { sys::cuCtxSetCurrent(self.handle) })
    }

    pub fn name(&self) -> Cuda<String> {
        let mut name = [0u8; 256];
        // SAFETY: the driver writes at most the length that it is given.
        ok(unsafe { sys::cuDeviceGetName(name.as_mut_ptr().cast(), 255, self.device) })?;
        Ok(text(&name))
    }

    /// As in "12.4".
    pub fn driver_version(&self) -> Cuda<String> {
        // SAFETY: the out-pointer is valid.
        let version = get(0, |version| unsafe { sys::cuDriverGetVersion(version) })?;
        Ok(format!("{}.{}", version / 1000, version % 1000 / 10))
    }

    /// Free and total bytes.
    pub fn memory(&self) -> Cuda<(u64, u64)> {
        let mut total = 0;
        // SAFETY: both out-pointers are valid.
        let free = get(0, |free| unsafe { sys::cuMemGetInfo_v2(free, &raw mut total) })?;
        Ok((free as u64, total as u64))
    }

    /// `code` is PTX, or what ptxas has made of it. On failure, also returns the compiler's log.
    pub fn load(&self, code: &[u8]) -> Result<Module, (Status, String)> {
        let code = [code, &[0]].concat();
        let mut log = [0u8; 4096];
        let mut options =
            [sys::CUjit_option::CU_JIT_ERROR_LOG_BUFFER, sys::CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr().cast(), std::ptr::without_provenance_mut::<c_void>(log.len() - 1)];
        // SAFETY: text ends in NUL and machine code states its own size. The two options describe `log`,
        // which outlives the call.
        let module = get(null_mut(), |module| unsafe {
            sys::cuModuleLoadDataEx(module, code.as_ptr().cast(), 2, options.as_mut_ptr(), values.as_mut_ptr())
        });
        module.map(Module).map_err(|status| (status, text(&log)))
    }

    pub fn allocate(&self, bytes: u64) -> Cuda<u64> {
        // SAFETY: the out-pointer is valid.
        get(0, |address| unsafe { sys::cuMemAlloc_v2(address, bytes as usize) })
    }

    pub fn free(&self, address: u64) -> Cuda {
        // SAFETY: the host never dereferences device addresses, and the driver checks this one.
        ok(unsafe { sys::cuMemFree_v2(address) })
    }

    fn location(&self) -> sys::CUmemLocation {
        sys::CUmemLocation { type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: self.device }
    }

    fn properties(&self) -> sys::CUmemAllocationProp {
        sys::CUmemAllocationProp {
            type_: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            requestedHandleTypes: sys::CUmemAllocationHandleType_enum(0),
            location: self.location(),
            win32HandleMetaData: null_mut(),
            allocFlags: sys::CUmemAllocationProp_st__bindgen_ty_1 {
                compressionType: 0,
                gpuDirectRDMACapable: 0,
                usage: 0,
                reserved: [0; 4],
            },
        }
    }

    /// The smallest mapping.
    pub fn granule(&self) -> Cuda<u64> {
        let least = sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
        // SAFETY: both pointers are valid for the call.
        get(0, |bytes| unsafe { sys::cuMemGetAllocationGranularity(bytes, &self.properties(), least) })
            .map(|bytes| bytes as u64)
    }

    pub fn reserve(&self, bytes: u64) -> Cuda<u64> {
        // SAFETY: the out-pointer is valid.
        get(0, |address| unsafe { sys::cuMemAddressReserve(address, bytes as usize, 0, 0, 0) })
    }

    /// Nothing may be mapped in the range.
    pub fn unreserve(&self, address: u64, bytes: u64) -> Cuda {
        // SAFETY: the host never dereferences device addresses, and the driver checks these.
        ok(unsafe { sys::cuMemAddressFree(address, bytes as usize) })
    }

    pub fn create(&self, bytes: u64) -> Cuda<Physical> {
        // SAFETY: both pointers are valid for the call.
        get(0, |handle| unsafe { sys::cuMemCreate(handle, bytes as usize, &self.properties(), 0) }).map(Physical)
    }

    pub fn release(&self, memory: Physical) -> Cuda {
        // SAFETY: the handle came from `create`, and the driver keeps memory alive while it is mapped.
        ok(unsafe { sys::cuMemRelease(memory.0) })
    }

    /// Maps `pieces`, each of `bytes`, one after another from `address`.
    pub fn map(&self, address: u64, bytes: u64, pieces: &[Physical]) -> Cuda {
        if pieces.is_empty() {
            return Ok(());
        }
        let access = sys::CUmemAccessDesc {
            location: self.location(),
            flags: sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
        };
        // SAFETY: this changes only device mappings, within a reservation, which the driver checks.
        unsafe {
            for (i, piece) in pieces.iter().enumerate() {
                ok(sys::cuMemMap(address + i as u64 * bytes, bytes as usize, 0, piece.0, 0))?;
            }
            ok(sys::cuMemSetAccess(address, bytes as usize * pieces.len(), &access, 1))
        }
    }

    pub fn unmap(&self, address: u64, bytes: u64) -> Cuda {
        // SAFETY: as for `map`.
        if bytes == 0 { Ok(()) } else { ok(unsafe { sys::cuMemUnmap(address, bytes as usize) }) }
    }

    pub fn upload(&self, address: u64, words: &[u64]) -> Cuda {
        // SAFETY: the driver has read pageable memory by the time that this call returns.
        ok(unsafe { sys::cuMemcpyHtoD_v2(address, words.as_ptr().cast(), size_of_val(words)) })
    }

    /// Whether all queued work finished in time.
    pub fn wait(&self, timeout: Duration) -> Cuda<bool> {
        let start = Instant::now();
        loop {
            // SAFETY: the null stream always exists.
            match unsafe { sys::cuStreamQuery(null_mut()) } {
                Status::CUDA_ERROR_NOT_READY if start.elapsed() > timeout => return Ok(false),
                Status::CUDA_ERROR_NOT_READY if start.elapsed() > Duration::from_millis(2) => {
                    std::thread::sleep(Duration::from_micros(200))
                }
                Status::CUDA_ERROR_NOT_READY => std::hint::spin_loop(),
                status => return ok(status).map(|()| true),
            }
        }
    }
}

#[allow(dead_code, reason = "the guard library uses these")]
impl Context {
    /// Waits for every stream, for as long as it takes.
    pub fn synchronize(&self) -> Cuda {
        // SAFETY: it takes no arguments.
        ok(unsafe { sys::cuCtxSynchronize() })
    }

    /// Queues the filling of a range with a pattern. `stream` is a `CUstream`, or 0.
    pub fn set(&self, address: u64, bytes: u64, pattern: u16, stream: usize) -> Cuda {
        // SAFETY: this writes only device memory, and the driver checks the stream.
        ok(unsafe { sys::cuMemsetD16Async(address, pattern, bytes as usize / 2, stream as sys::CUstream) })
    }

    /// A `CUstream` that is ordered with the null stream.
    pub fn stream(&self) -> Cuda<usize> {
        // SAFETY: the out-pointer is valid.
        get(null_mut(), |stream| unsafe { sys::cuStreamCreate(stream, 0) }).map(|stream| stream as usize)
    }

    /// What is queued on the stream from now on does not run. Libraries may still load their kernels.
    pub fn begin_capture(&self, stream: usize) -> Cuda {
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: streams are never destroyed.
        ok(unsafe { sys::cuStreamBeginCapture_v2(stream as sys::CUstream, mode) })
    }

    pub fn discard_capture(&self, stream: usize) -> Cuda {
        // SAFETY: streams are never destroyed, the out-pointer is valid, and nothing else has the graph.
        unsafe {
            let graph = get(null_mut(), |graph| sys::cuStreamEndCapture(stream as sys::CUstream, graph))?;
            ok(sys::cuGraphDestroy(graph))
        }
    }

    /// Waits for the null stream.
    pub fn read(&self, address: u64) -> Cuda<u64> {
        // SAFETY: it writes the eight bytes of a `u64`.
        get(0u64, |word| unsafe { sys::cuMemcpyDtoH_v2(word.cast(), address, 8) })
    }
}

/// A kernel's argument that is made of 64-bit words.
pub fn argument(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn text(bytes: &[u8]) -> String {
    CStr::from_bytes_until_nul(bytes).map(|text| text.to_string_lossy().trim().into()).unwrap_or_default()
}

impl Module {
    pub fn kernel(self, name: &str) -> Cuda<Kernel> {
        let name = CString::new(name).map_err(|_| Status::CUDA_ERROR_NOT_FOUND)?;
        // SAFETY: modules are never unloaded, and the name ends in NUL.
        get(null_mut(), |kernel| unsafe { sys::cuModuleGetFunction(kernel, self.0, name.as_ptr()) }).map(Kernel)
    }
}

impl Kernel {
    pub fn static_shared(self) -> Cuda<u64> {
        let attribute = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES;
        // SAFETY: the handle and the out-pointer are valid.
        get(0, |bytes| unsafe { sys::cuFuncGetAttribute(bytes, attribute, self.0) }).map(|bytes| bytes as u64)
    }

    pub fn allow_shared(self, bytes: u32) -> Cuda {
        let attribute = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the handle is valid.
        ok(unsafe { sys::cuFuncSetAttribute(self.0, attribute, bytes as i32) })
    }

    /// `args` must match the kernel's signature in number and size.
    pub fn launch(self, [gx, gy, gz]: [u32; 3], [bx, by, bz]: [u32; 3], shared: u32, args: &[Vec<u8>]) -> Cuda {
        let mut pointers: Vec<*mut c_void> = args.iter().map(|arg| arg.as_ptr().cast_mut().cast()).collect();
        // SAFETY: the driver copies each argument before it returns. A target's arguments were checked
        // against its PTX when it was loaded, and the harness's own are fixed.
        ok(unsafe {
            sys::cuLaunchKernel(self.0, gx, gy, gz, bx, by, bz, shared, null_mut(), pointers.as_mut_ptr(), null_mut())
        })
    }

    pub fn launch_cooperative(
        self,
        [gx, gy, gz]: [u32; 3],
        [bx, by, bz]: [u32; 3],
        shared: u32,
        args: &[Vec<u8>],
    ) -> Cuda {
        let mut pointers: Vec<*mut c_void> = args.iter().map(|arg| arg.as_ptr().cast_mut().cast()).collect();
        // SAFETY: as in `launch`.
        ok(unsafe {
            sys::cuLaunchCooperativeKernel(self.0, gx, gy, gz, bx, by, bz, shared, null_mut(), pointers.as_mut_ptr())
        })
    }
}

/// Page-locked host memory, which the device can fill while the CPU does other work.
pub struct Pinned {
    memory: *mut u8,
    capacity: usize,
    /// The length of the last download, and whether it may still be under way.
    len: usize,
    pending: bool,
}

impl Pinned {
    pub fn new(_: &Context) -> Self {
        Self { memory: null_mut(), capacity: 0, len: 0, pending: false }
    }

    /// Drops the last download, and makes room for one of `len` bytes. That may wait for the device.
    pub fn reserve(&mut self, len: usize) -> Cuda {
        self.finish()?;
        self.len = 0;
        if len <= self.capacity {
            return Ok(());
        }
        // SAFETY: `finish` has ended every copy into the old memory, and `&mut self` every borrow of it.
        unsafe {
            let larger = get(null_mut(), |memory| sys::cuMemHostAlloc(memory, len.next_power_of_two(), 0))?;
            let old = std::mem::replace(&mut self.memory, larger.cast());
            self.capacity = len.next_power_of_two();
            if old.is_null() { Ok(()) } else { ok(sys::cuMemFreeHost(old.cast())) }
        }
    }

    /// Starts a download, which [`Self::finish`] waits for.
    pub fn fetch(&mut self, address: u64, len: usize) -> Cuda {
        self.reserve(len)?;
        // SAFETY: the copy stays within the capacity, and `&mut self` has ended every borrow of the memory.
        ok(unsafe { sys::cuMemcpyDtoHAsync_v2(self.memory.cast(), address, len, null_mut()) })?;
        (self.len, self.pending) = (len, true);
        Ok(())
    }

    pub fn finish(&mut self) -> Cuda<&[u8]> {
        if self.pending {
            // SAFETY: the null stream always exists.
            ok(unsafe { sys::cuStreamSynchronize(null_mut()) })?;
            self.pending = false;
        }
        // SAFETY: a finished download initialised `len` bytes, and only `fetch` starts another.
        Ok(if self.len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(self.memory, self.len) } })
    }
}
