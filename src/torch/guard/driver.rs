//! The CUDA driver calls that the allocator needs. The process loads libcuda before this library.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::{null_mut, without_provenance_mut};

/// A `CUresult`.
pub type Status = i32;
pub type Cuda<T = ()> = Result<T, Status>;

pub const OUT_OF_MEMORY: Status = 2;

/// A context, a module, a kernel or a stream.
pub type Handle = usize;

/// Device memory with no address of its own.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Physical(u64);

/// A `CUmemLocation` on a device.
#[repr(C)]
struct Location(i32, i32);

#[repr(C)]
struct Properties {
    kind: i32,
    handle_types: i32,
    location: Location,
    unused: [u64; 2],
}

#[repr(C)]
struct Access(Location, i32);

unsafe extern "C" {
    safe fn cuInit(flags: u32) -> Status;
    safe fn cuDeviceGet(device: &mut i32, ordinal: i32) -> Status;
    safe fn cuDevicePrimaryCtxRetain(context: &mut Handle, device: i32) -> Status;
    safe fn cuCtxSetCurrent(context: Handle) -> Status;
    safe fn cuCtxSynchronize() -> Status;
    safe fn cuMemGetInfo_v2(free: &mut u64, total: &mut u64) -> Status;
    safe fn cuMemAlloc_v2(address: &mut u64, bytes: u64) -> Status;
    safe fn cuMemFree_v2(address: u64) -> Status;
    safe fn cuMemAddressReserve(address: &mut u64, bytes: u64, align: u64, near: u64, flags: u64) -> Status;
    safe fn cuMemCreate(memory: &mut Physical, bytes: u64, properties: &Properties, flags: u64) -> Status;
    safe fn cuMemMap(address: u64, bytes: u64, offset: u64, memory: Physical, flags: u64) -> Status;
    safe fn cuMemUnmap(address: u64, bytes: u64) -> Status;
    safe fn cuMemsetD16Async(address: u64, value: u16, count: u64, stream: Handle) -> Status;
    fn cuMemSetAccess(address: u64, bytes: u64, access: &Access, count: u64) -> Status;
    fn cuMemcpyDtoH_v2(to: &mut u64, from: u64, bytes: u64) -> Status;
    fn cuModuleLoadData(module: &mut Handle, image: *const c_char) -> Status;
    fn cuModuleGetFunction(kernel: &mut Handle, module: Handle, name: *const c_char) -> Status;
    fn cuLaunchKernel(
        kernel: Handle,
        grid_x: u32,
        grid_y: u32,
        grid_z: u32,
        block_x: u32,
        block_y: u32,
        block_z: u32,
        shared: u32,
        stream: *mut c_void,
        arguments: *const *const c_void,
        extra: *mut c_void,
    ) -> Status;
}

fn ok(status: Status) -> Cuda {
    if status == 0 { Ok(()) } else { Err(status) }
}

fn get<T>(mut value: T, call: impl FnOnce(&mut T) -> Status) -> Cuda<T> {
    ok(call(&mut value)).map(|()| value)
}

#[derive(Clone, Copy)]
pub struct Context {
    handle: Handle,
    device: i32,
}

impl Context {
    /// The primary context, which is also PyTorch's.
    pub fn new(ordinal: i32) -> Cuda<Self> {
        ok(cuInit(0))?;
        let device = get(0, |device| cuDeviceGet(device, ordinal))?;
        let context = Self { handle: get(0, |handle| cuDevicePrimaryCtxRetain(handle, device))?, device };
        context.enter().map(|()| context)
    }

    pub fn enter(self) -> Cuda {
        ok(cuCtxSetCurrent(self.handle))
    }

    pub fn wait(self) -> Cuda {
        ok(cuCtxSynchronize())
    }

    pub fn total_memory(self) -> Cuda<u64> {
        get(0, |total| cuMemGetInfo_v2(&mut 0, total))
    }

    pub fn allocate(self, bytes: u64) -> Cuda<u64> {
        get(0, |address| cuMemAlloc_v2(address, bytes))
    }

    pub fn free(self, address: u64) -> Cuda {
        ok(cuMemFree_v2(address))
    }

    pub fn reserve(self, bytes: u64) -> Cuda<u64> {
        get(0, |address| cuMemAddressReserve(address, bytes, 0, 0, 0))
    }

    pub fn create(self, bytes: u64) -> Cuda<Physical> {
        let pinned = Properties { kind: 1, handle_types: 0, location: Location(1, self.device), unused: [0; 2] };
        get(Physical(0), |memory| cuMemCreate(memory, bytes, &pinned, 0))
    }

    /// Maps the pieces, each `bytes` long, one after another.
    pub fn map(self, address: u64, bytes: u64, pieces: &[Physical]) -> Cuda {
        for (at, &piece) in (0..).zip(pieces) {
            ok(cuMemMap(address + at * bytes, bytes, 0, piece, 0))?;
        }
        let (all, read_write) = (bytes * pieces.len() as u64, Access(Location(1, self.device), 3));
        // SAFETY: it reads one descriptor, and is given one.
        if all == 0 { Ok(()) } else { ok(unsafe { cuMemSetAccess(address, all, &read_write, 1) }) }
    }

    pub fn unmap(self, address: u64, bytes: u64) -> Cuda {
        if bytes == 0 { Ok(()) } else { ok(cuMemUnmap(address, bytes)) }
    }

    pub fn set(self, address: u64, bytes: u64, pattern: u16, stream: Handle) -> Cuda {
        ok(cuMemsetD16Async(address, pattern, bytes / 2, stream))
    }

    /// Waits for the default stream.
    pub fn read(self, address: u64) -> Cuda<u64> {
        // SAFETY: it writes the eight bytes of a `u64`.
        get(0, |word| unsafe { cuMemcpyDtoH_v2(word, address, 8) })
    }

    pub fn load(self, ptx: &CStr) -> Cuda<Handle> {
        // SAFETY: the text ends in a zero.
        get(0, |module| unsafe { cuModuleLoadData(module, ptx.as_ptr()) })
    }

    pub fn kernel(self, module: Handle, name: &CStr) -> Cuda<Handle> {
        // SAFETY: the name ends in a zero.
        get(0, |kernel| unsafe { cuModuleGetFunction(kernel, module, name.as_ptr()) })
    }

    /// Launches on the default stream, with 256 threads in a block.
    ///
    /// # Safety
    /// The kernel's parameters must be a `T` and a pointer.
    pub unsafe fn launch<T>(self, kernel: Handle, [x, y]: [u32; 2], first: &T, second: u64) -> Cuda {
        let arguments = [std::ptr::from_ref(first).cast(), (&raw const second).cast()];
        let stream = without_provenance_mut(0);
        // SAFETY: the caller vouches for the arguments, which the driver copies before it returns.
        ok(unsafe { cuLaunchKernel(kernel, x, y, 1, 256, 1, 1, 0, stream, arguments.as_ptr(), null_mut()) })
    }
}
