// What the confirmations share. They use the CUDA runtime and candle's sources, and nothing of warpfuzz.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cassert>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cuda/std/limits>
#include <vector>

// candle compiles its sources to PTX only, and they take the host pass for an old GPU.
#ifdef __CUDA_ARCH__
#include CANDLE_SOURCE
#else
#define __CUDA_ARCH__ __CUDA_ARCH_LIST__
#include CANDLE_SOURCE
#undef __CUDA_ARCH__
#endif

constexpr size_t TWO_31 = size_t(1) << 31, TWO_32 = size_t(1) << 32;
enum Status { RIGHT = 0, WRONG = 1, COULD_NOT_CHECK = 2 };

inline void must(cudaError_t error) {
    if (error == cudaSuccess) return;
    printf("could not check: %s\n", cudaGetErrorName(error));
    exit(COULD_NOT_CHECK);
}

template <typename T>
T* filled(size_t count, int byte) {
    T* buffer;
    must(cudaMalloc(&buffer, count * sizeof(T)));
    must(cudaMemset(buffer, byte, count * sizeof(T)));
    return buffer;
}

template <typename T>
T* zeros(size_t count) { return filled<T>(count, 0); }

// All bits set, which is NaN in a float, so an element that is never written shows.
template <typename T>
T* output(size_t count) { return filled<T>(count, 0xff); }

template <typename T>
void store(T* at, T value) { must(cudaMemcpy(at, &value, sizeof(T), cudaMemcpyHostToDevice)); }

template <typename T>
T* upload(const std::vector<T>& values) {
    T* buffer = zeros<T>(values.size());
    must(cudaMemcpy(buffer, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
    return buffer;
}

// The grid of candle's `LaunchConfig::for_num_elems(count as u32)`, whose blocks have 1024 threads.
inline unsigned blocks_for(size_t count) { return (size_t(uint32_t(count)) + 1023) / 1024; }

// Whether the last launch ran to its end.
inline bool finished() {
    cudaError_t error = cudaGetLastError();
    if (error == cudaSuccess) error = cudaDeviceSynchronize();
    printf("%s", error == cudaSuccess ? "ran" : cudaGetErrorName(error));
    return error == cudaSuccess;
}

// Whether the last launch ran to its end and left `expected` at `at`.
template <typename T>
bool gives(const T* at, float expected, float tolerance = 0) {
    if (!finished()) return false;
    T value;
    must(cudaMemcpy(&value, at, sizeof(T), cudaMemcpyDeviceToHost));
    printf(", got %g, expected %g", float(value), expected);
    return fabsf(float(value) - expected) <= tolerance;
}

// A fault ends a process's use of CUDA, so each launch gets a process of its own.
template <typename Run, typename Input>
int apart(Run run, Input input) {
    fflush(stdout);
    if (fork() == 0) exit(run(input) ? RIGHT : WRONG);
    int status;
    wait(&status);
    return WIFEXITED(status) ? WEXITSTATUS(status) : COULD_NOT_CHECK;
}

// The control is a nearby input that must come out right, which shows that the launch here is sound.
template <typename Run, typename Input>
int confirm(const char* name, Run run, Input control, Input failing) {
    printf("%s\n  control: ", name);
    const int of_control = apart(run, control);
    printf("\n  case:    ");
    const int of_case = apart(run, failing);
    const int status = of_control == RIGHT ? of_case : COULD_NOT_CHECK;
    printf("\n  %s\n", status == RIGHT ? "right" : status == WRONG ? "WRONG" : "COULD NOT CHECK");
    return status;
}
