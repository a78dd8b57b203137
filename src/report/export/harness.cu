// The host's side: guarded buffers, launches and checks.

struct Fill {
    u64 kind, a, b, c;
    std::vector<u64> table;
    u64 period;
};

inline Fill no_fill() { return {NO_FILL}; }
inline Fill uniform(u64 seed, i64 low, i64 high) { return {UNIFORM, seed, (u64)low, (u64)high - (u64)low + 1}; }
inline Fill real(u64 seed, i64 center, i64 exponent) { return {REAL, seed, (u64)center, (u64)exponent}; }
inline Fill ramp(i64 low, i64 high, u64 run) { return {RAMP, run, (u64)low, (u64)high - (u64)low}; }
inline Fill repeated_bits(std::vector<u64> bits) { return {LITERAL, bits.size(), 0, 0, bits}; }
inline Fill with_period(Fill fill, u64 period) { return fill.period = period, fill; }

inline Fill distinct_rows(std::vector<i64> origin, std::vector<u64> extent, std::vector<u64> pitch, u64 step) {
    Fill fill = {ROWS, extent.size(), 1, step};
    for (size_t c = extent.size(); c-- > 0; fill.b *= extent[c]) {
        fill.table.insert(fill.table.begin(), {(u64)origin[c], extent[c], pitch[c], fill.b});
    }
    return fill;
}

struct Type {
    u64 code, size;
    bool is_signed;
};

[[maybe_unused]] constexpr Type f16_t{0, 2}, bf16_t{1, 2}, f32_t{2, 4}, f64_t{3, 8}, i8_t{4, 1, true}, i16_t{5, 2, true},
    i32_t{6, 4, true}, i64_t{7, 8, true}, u8_t{8, 1}, u16_t{9, 2}, u32_t{10, 4}, u64_t{11, 8}, bool_t{12, 1};

enum Role { INPUT, WRITABLE };

struct Tensor {
    Role role;
    Type type;
    std::vector<u64> shape, strides;
    u64 misalignment, alignment;  // in bytes
    Fill fill;
    std::vector<u64> patches;  // pairs of an offset and its bits
    Region region;
    std::vector<double> first_round;

    u64 count() const { return std::accumulate(shape.begin(), shape.end(), 1ull, std::multiplies<u64>()); }
    u64 address() const { return region.address + region.first * type.size; }
};

std::map<std::string, Tensor> tensors;

// Status 1 means that the bug is there, and 2 that this program could not tell.
template <typename... Values>
[[noreturn]] void stop(int status, const char* format, Values... values) {
    std::printf(status == 0 ? "PASS: " : status == 1 ? "FAIL: " : "ERROR: ");
    std::printf(format, values...);
    std::printf("\n");
    std::fflush(stdout);
    _exit(status);  // The exit handlers would wait for a kernel that never ends.
}

// Looking the driver up at run time saves linking with it.
inline void* driver_function(const char* name) {
    static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
    void* const function = library ? dlsym(library, name) : nullptr;
    if (!function) stop(2, "the NVIDIA driver has no %s", name);
    return function;
}

#define WARPFUZZ_DRIVER(name) reinterpret_cast<decltype(&name)>(driver_function(#name))
#define WARPFUZZ_MUST(call) \
    if (const int status = (call)) stop(2, "%s gave error %d%s", #call, status, status == 2 ? " (out of memory)" : "")

// Maps the tensor alone in a wide range of addresses, so that a stray access faults.
inline void map_guarded(Tensor& t, u64 bytes) {
    CUmemAllocationProp properties = {};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    size_t granule;
    WARPFUZZ_MUST(WARPFUZZ_DRIVER(cuMemGetAllocationGranularity)(&granule, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    bytes = ((bytes + 2 * t.alignment) / granule + 1) * granule;
    const u64 guard = 32ull << 30;
    CUdeviceptr start;
    CUmemGenericAllocationHandle memory;
    const CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    WARPFUZZ_MUST(WARPFUZZ_DRIVER(cuMemAddressReserve)(&start, bytes + 2 * guard, 0, 0, 0));
    WARPFUZZ_MUST(WARPFUZZ_DRIVER(cuMemCreate)(&memory, bytes, &properties, 0));
    WARPFUZZ_MUST(WARPFUZZ_DRIVER(cuMemMap)(start + guard, bytes, 0, memory, 0));
    WARPFUZZ_MUST(WARPFUZZ_DRIVER(cuMemSetAccess)(start + guard, bytes, &access, 1));
    t.region.address = start + guard;
    t.region.bytes = bytes;
}

u64* device_words;

inline void run_sweep(Damage* damage) {
    sweep<<<dim3(2048, tensors.size()), 256>>>(device_words, damage);
    WARPFUZZ_MUST(cudaDeviceSynchronize());
}

// Fills the tensors. Rounds differ in the poison around them, and in which end meets its guard.
inline void prepare(int round) {
    WARPFUZZ_MUST(cudaFree(device_words));
    std::vector<u64> words(tensors.size() * (sizeof(Region) + sizeof(Damage)) / 8, ~0ull);
    u64 number = 0;
    for (auto& [name, t] : tensors) {
        Region& r = t.region;
        std::multimap<u64, u64, std::greater<u64>> axes;
        r.span = t.count() > 0;
        for (size_t axis = 0; axis < t.shape.size() && r.span; ++axis) {
            r.span += (t.shape[axis] - 1) * t.strides[axis];
            if (t.shape[axis] > 1 && t.strides[axis] > 0) axes.insert({t.strides[axis], t.shape[axis]});
        }
        u64 stored = 1;
        r.nesting.rank = 0;
        for (auto [stride, extent] : axes) {
            r.nesting.stride[r.nesting.rank] = stride;
            stored *= r.nesting.extent[r.nesting.rank++] = extent;
        }
        if (stored == r.span) r.nesting.rank = 0;
        if (!r.address) map_guarded(t, r.span * t.type.size);
        const u64 last_start = (r.bytes - r.span * t.type.size - t.misalignment) / t.alignment * t.alignment;
        r.first = ((round / 3 % 2 ? 0 : last_start) + t.misalignment) / t.type.size;
        const u64 patterns[] = {0x7ff0, 0x7a50, 0xfa50}, pattern = patterns[round % 3] | t.role << 3 | (number + round) % 8;
        r.poison = t.type.size == 1 ? (pattern & 0xff) * 0x0101010101010101 : pattern * 0x0001000100010001;
        r.size = t.type.size, r.dtype = t.type.code, r.guard_elements = t.role == INPUT;
        r.kind = t.fill.kind, r.a = t.fill.a, r.b = t.fill.b, r.c = t.fill.c, r.period = t.fill.period;
        r.table = words.size();
        words.insert(words.end(), t.fill.table.begin(), t.fill.table.end());
        r.patches = words.size(), r.patch_count = t.patches.size() / 2;
        words.insert(words.end(), t.patches.begin(), t.patches.end());
        std::memcpy(&words[number++ * sizeof(Region) / 8], &r, sizeof r);
    }
    WARPFUZZ_MUST(cudaMalloc(&device_words, 8 * words.size()));
    WARPFUZZ_MUST(cudaMemcpy(device_words, words.data(), 8 * words.size(), cudaMemcpyHostToDevice));
    run_sweep(nullptr);
}

// A kernel argument: a number, a tensor's address, or a struct of these.
struct Arg {
    std::vector<char> bytes;
    size_t alignment = 1;

    Arg() = default;
    Arg(const Tensor& t) : Arg(t.address()) {}
    template <typename T, typename = std::enable_if_t<std::is_arithmetic<T>::value>>
    Arg(T value) : bytes((char*)&value, (char*)&value + sizeof value), alignment(sizeof value) {}
};

inline Arg fields(std::vector<Arg> parts) {
    Arg whole;
    const auto pad = [&](size_t to) { whole.bytes.resize((whole.bytes.size() + to - 1) / to * to); };
    for (const Arg& part : parts) {
        pad(part.alignment);
        whole.bytes.insert(whole.bytes.end(), part.bytes.begin(), part.bytes.end());
        whole.alignment = std::max(whole.alignment, part.alignment);
    }
    pad(whole.alignment);
    return whole;
}

inline CUfunction compiled(const void* kernel) {
    cudaFunction_t function;
    WARPFUZZ_MUST(cudaGetFuncBySymbol(&function, kernel));
    return function;
}

inline CUfunction from_ptx(const char* ptx, const char* name) {
    static CUmodule module;
    CUfunction function;
    if (!module) WARPFUZZ_MUST(WARPFUZZ_DRIVER(cuModuleLoadData)(&module, ptx));
    WARPFUZZ_MUST(WARPFUZZ_DRIVER(cuModuleGetFunction)(&function, module, name));
    return function;
}

inline void launch(CUfunction kernel, dim3 grid, dim3 block, unsigned shared, bool shared_opt_in, std::vector<Arg> args,
                   bool cooperative = false) {
    std::vector<void*> pointers;
    for (Arg& arg : args) pointers.push_back(arg.bytes.data());
    const auto limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    if (shared_opt_in) WARPFUZZ_DRIVER(cuFuncSetAttribute)(kernel, limit, shared);
    const CUresult status =
        cooperative ? WARPFUZZ_DRIVER(cuLaunchCooperativeKernel)(kernel, grid.x, grid.y, grid.z, block.x, block.y, block.z,
                                                                 shared, nullptr, pointers.data())
                    : WARPFUZZ_DRIVER(cuLaunchKernel)(kernel, grid.x, grid.y, grid.z, block.x, block.y, block.z, shared,
                                                      nullptr, pointers.data(), nullptr);
    if (status == CUDA_ERROR_INVALID_VALUE || status == CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES ||
        status == CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE) {
        stop(1, "the launch was rejected (error %d)", status);
    }
}

// Waits for the kernels, then looks for writes outside the outputs. A slow kernel confirms only a hang.
inline void finish(int seconds, bool is_a_hang, bool input_is_invalid) {
    cudaError_t status;
    for (int waited = 0; (status = cudaStreamQuery(0)) == cudaErrorNotReady; ++waited, usleep(1000)) {
        if (waited > 1000 * seconds) stop(is_a_hang ? 1 : 2, "still running after %d s", seconds);
    }
    const bool aborted = status == cudaErrorAssert || status == cudaErrorLaunchFailure || status == cudaErrorIllegalInstruction;
    if (status) stop(aborted && input_is_invalid ? 0 : 1, "%s", cudaGetErrorString(status));
    Damage* next = (Damage*)((Region*)device_words + tensors.size());
    run_sweep(next);
    for (const auto& [name, t] : tensors) {
        Damage damage;
        WARPFUZZ_MUST(cudaMemcpy(&damage, next++, sizeof damage, cudaMemcpyDeviceToHost));
        const i64 outside = damage.outside - t.region.first, inside = damage.inside - t.region.first;
        if (~damage.outside) stop(1, "out-of-bounds write of %s, at offset %lld", name.c_str(), outside);
        if (~damage.inside) stop(1, "the input %s was changed, at offset %lld", name.c_str(), inside);
    }
}

// Element `flat` of a tensor, in row-major order.
inline long double element(const Tensor& t, u64 flat) {
    u64 offset = 0, bits = 0;
    for (size_t axis = t.shape.size(); axis-- > 0; flat /= t.shape[axis]) offset += flat % t.shape[axis] * t.strides[axis];
    WARPFUZZ_MUST(cudaMemcpy(&bits, (void*)(t.address() + offset * t.type.size), t.type.size, cudaMemcpyDeviceToHost));
    const int unused = 64 - 8 * t.type.size;
    if (t.type.code > F64) return t.type.is_signed ? (long double)((i64)(bits << unused) >> unused) : bits;
    const int fraction_bits[] = {10, 7, 23, 52}, fraction = fraction_bits[t.type.code];
    const int top = (1 << (63 - unused - fraction)) - 1, exponent = bits >> fraction & top;
    const u64 digits = bits & ((1ull << fraction) - 1);
    const long double sign = bits >> (63 - unused) ? -1 : 1;
    if (exponent == top) return digits ? NAN : sign * INFINITY;
    return sign * std::ldexp((long double)(digits | (u64)(exponent > 0) << fraction), std::max(exponent, 1) - top / 2 - fraction);
}

inline bool is_near(long double a, long double b, long double tolerance) {
    return a == b || (std::isnan(a) && std::isnan(b)) || std::abs(a - b) <= tolerance;
}

inline void expect(const char* name, u64 flat, const char* value, double tolerance) {
    const long double seen = element(tensors[name], flat), due = std::strtold(value, nullptr);
    if (!is_near(seen, tensors[name].type.code <= F64 ? (double)due : due, tolerance)) {
        stop(1, "element %llu of %s is %.9Lg, expected %s", flat, name, seen, value);
    }
}

inline void expect_in_any_order(const char* name, std::multiset<i64> due) {
    for (u64 flat = 0, count = due.size(); flat < count; ++flat) {
        const i64 seen = element(tensors[name], flat);
        if (!due.count(seen)) stop(1, "element %llu of %s is %lld, which does not belong there", flat, name, seen);
        due.erase(due.find(seen));
    }
}

// An element that is never written, or that comes from a stray read, changes with the poison.
inline void expect_same_in_every_round(const char* name, double relative_tolerance) {
    Tensor& t = tensors[name];
    const u64 sampled = std::min(t.count(), 4096ull);
    double largest = 0;
    for (double value : t.first_round) largest = std::max(largest, std::isfinite(value) ? std::abs(value) : 0);
    for (u64 i = 0; i < sampled; ++i) {
        const u64 flat = i < sampled / 2 ? i : t.count() - sampled + i;
        const double seen = element(t, flat);
        if (t.first_round.size() < sampled) t.first_round.push_back(seen);
        if (!is_near(seen, t.first_round[i], largest * relative_tolerance)) {
            stop(1, "element %llu of %s is %.9g, and was %.9g in the first run", flat, name, seen, t.first_round[i]);
        }
    }
}

inline bool is_raised(const char* flag) {
    for (u64 flat = 0; flat < tensors[flag].count(); ++flat) {
        if (element(tensors[flag], flat) != 0) return true;
    }
    return false;
}
