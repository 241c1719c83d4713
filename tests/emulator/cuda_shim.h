// As much of CUDA as the kernels use, for a C++ compiler. fibers.cpp runs the threads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <tuple>

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
// Blocks run one after the other, and the section is poisoned before each.
#define __shared__ static __attribute__((section("block_shared")))

struct Index {
  unsigned x;
};
extern Index threadIdx, blockIdx, gridDim;

void __syncthreads();
// Waits for the whole warp, and returns what each of its lanes passed.
const uint64_t* exchange(unsigned mask, uint64_t value, unsigned* votes = nullptr);
// Returns an error message, or null.
const char* run_grid(void (*thread)(void*), void* argument, unsigned blocks, unsigned threads,
                     uint64_t seed);

inline void __syncwarp() { exchange(~0u, 0); }

inline unsigned __ballot_sync(unsigned mask, int vote) {
  unsigned votes;
  exchange(mask, vote != 0, &votes);
  return votes;
}

template <class T>
T __shfl_sync(unsigned mask, T value, unsigned lane) {
  return (T)exchange(mask, value)[lane % 32];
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

inline unsigned atomicAdd(unsigned* counter, unsigned amount) { return (*counter += amount) - amount; }

// Both arguments must have one type, so that no conversion can differ from CUDA's overloads.
template <class T>
T min(T a, T b) {
  return b < a ? b : a;
}

template <class T>
T max(T a, T b) {
  return a < b ? b : a;
}

// Reads the arguments from one buffer, in which they follow each other.
template <class... Parameters>
const char* launch(void (*kernel)(Parameters...), const char* bytes, unsigned blocks, uint64_t seed) {
  std::tuple<Parameters...> arguments;
  std::apply([&](auto&... each) { ((std::memcpy(&each, bytes, sizeof each), bytes += sizeof each), ...); },
             arguments);
  auto thread = [&] { std::apply(kernel, arguments); };
  return run_grid([](void* call) { (*(decltype(thread)*)call)(); }, &thread, blocks, THREADS, seed);
}

template <class... Parameters>
const char* signature(void (*)(Parameters...)) {
  return __PRETTY_FUNCTION__;
}
