// As much of CUDA as the kernels use, for a C++ compiler. fibers.cpp runs the threads.
#pragma once

#include <stddef.h>
#include <stdint.h>

#define __CUDA_ARCH__ 900
#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
// One block runs at a time, and the section is poisoned whenever another takes over.
#define __shared__ static __attribute__((section("block_shared")))

struct Dimension {
  unsigned x;
};
extern Dimension threadIdx, blockIdx, gridDim;

// A barrier, which returns whether any thread of the block passed true.
int __syncthreads_or(int vote);
// Lets the other blocks of a cooperative launch run.
void __nanosleep(unsigned);
// Ends the launch with this error.
void fail(const char* message);
// Waits for the whole warp, and returns what each of its lanes passed.
const uint64_t* exchange(unsigned mask, uint64_t value, unsigned* votes = nullptr);
// Returns an error message, or null.
const char* run_grid(void (*thread)(void*), void* argument, unsigned blocks, unsigned threads,
                     bool is_cooperative, uint64_t seed);

#define assert(condition) ((condition) ? (void)0 : fail("device assertion: " #condition))

inline void __syncthreads() { __syncthreads_or(0); }

inline void __threadfence() {}

inline void __syncwarp() { exchange(~0u, 0); }

inline unsigned __ballot_sync(unsigned mask, int vote) {
  unsigned votes;
  exchange(mask, vote != 0, &votes);
  return votes;
}

template <class T>
T __shfl_sync(unsigned mask, T value, unsigned lane) {
  uint64_t bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  __builtin_memcpy(&value, exchange(mask, bits) + lane % 32, sizeof value);
  return value;
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned step) {
  unsigned lane = threadIdx.x % 32;
  return __shfl_sync(mask, value, lane >= step ? lane - step : lane);
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, unsigned flip) {
  return __shfl_sync(mask, value, threadIdx.x % 32 ^ flip);
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }

inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }

inline float __fmul_rn(float a, float b) { return a * b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline float exp(float x) { return __builtin_expf(x); }
inline float sqrt(float x) { return __builtin_sqrtf(x); }
extern "C" double exp(double) noexcept, sqrt(double) noexcept;
extern "C" void* memcpy(void*, const void*, size_t) noexcept;

inline unsigned atomicAdd(unsigned* counter, unsigned amount) {
  return (*counter += amount) - amount;
}

// Both arguments must have one type, so that no conversion can differ from CUDA's overloads.
template <class T>
T min(T a, T b) {
  return b < a ? b : a;
}

template <class T>
T max(T a, T b) {
  return a < b ? b : a;
}

inline void atomicMin(unsigned long long* at, unsigned long long value) { *at = min(*at, value); }
inline void atomicMax(unsigned long long* at, unsigned long long value) { *at = max(*at, value); }

template <class T>
T take(const char*& bytes) {
  T value;
  __builtin_memcpy(&value, bytes, sizeof value);
  bytes += sizeof value;
  return value;
}

// Braces, unlike a call, evaluate their arguments in order.
template <class... Parameters>
struct Call {
  Call(void (*kernel)(Parameters...), const Parameters&... arguments) { kernel(arguments...); }
};

// Reads the arguments from one buffer, in which they follow each other.
template <class... Parameters>
const char* launch(void (*kernel)(Parameters...), const char* bytes, unsigned blocks,
                   bool is_cooperative, uint64_t seed) {
  auto thread = [&] {
    const char* next = bytes;
    Call<Parameters...>{kernel, take<Parameters>(next)...};
  };
  auto run_thread = [](void* call) { (*(decltype(thread)*)call)(); };
  return run_grid(run_thread, &thread, blocks, THREADS, is_cooperative, seed);
}

template <class... Parameters>
const char* signature(void (*)(Parameters...)) {
  return __PRETTY_FUNCTION__;
}
