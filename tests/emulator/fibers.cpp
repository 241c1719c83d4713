// Runs each CUDA thread as a fiber, in an order that is as unkind as the hardware may be.
//
// Blocks run in random order. One warp runs all the way to the next barrier before another starts,
// and within it one lane runs all the way to the next warp operation. So a missing barrier shows
// as a wrong result. A missing atomic cannot show, since no fiber is ever interrupted.
//
// Compiled without sanitizers, which cannot follow __builtin_longjmp.

#include <ucontext.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <random>
#include <vector>

#include "cuda_shim.h"

Index threadIdx, blockIdx, gridDim;
extern char __start_block_shared[] __attribute__((weak)), __stop_block_shared[] __attribute__((weak));

namespace {

constexpr size_t STACK_BYTES = 64 * 1024;

enum Waiting { IN_WARP, AT_BARRIER, AT_EXIT, WITH_PARTIAL_MASK };

struct Fiber {
  void* registers[5];
  Waiting waiting;
  uint64_t passed;
};

Fiber fibers[1024];
unsigned created;
void* scheduler[5];
void (*body)(void*);
void* body_argument;
uint64_t exchanged[32];
unsigned exchanged_votes;

// noipa: callers must not assume that any register survives these calls.
__attribute__((noipa)) void jump(void** to) { __builtin_longjmp(to, 1); }

__attribute__((noipa)) void swap_to(void** from, void** to) {
  if (!__builtin_setjmp(from)) jump(to);
}

void wait(Waiting reason) {
  fibers[threadIdx.x].waiting = reason;
  swap_to(fibers[threadIdx.x].registers, scheduler);
}

void fiber_main() {
  for (;;) {
    wait(AT_EXIT);
    body(body_argument);
  }
}

__attribute__((noipa)) void create_fiber(unsigned thread) {
  ucontext_t context;
  getcontext(&context);
  // The odd stride keeps the stacks from sharing a few cache sets.
  context.uc_stack = {.ss_sp = std::malloc(STACK_BYTES + 1024), .ss_size = STACK_BYTES + thread % 16 * 64};
  makecontext(&context, fiber_main, 0);
  threadIdx.x = thread;
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

std::vector<unsigned> shuffled(unsigned count, std::mt19937_64& random) {
  std::vector<unsigned> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random);
  return order;
}

// Runs a warp up to a barrier or its exit.
const char* run_warp(unsigned warp, std::mt19937_64& random) {
  Fiber* lanes = fibers + 32 * warp;
  for (;;) {
    uint64_t draw = random();
    unsigned first = draw % 32, odd_step = draw / 32 % 32 | 1;
    for (unsigned turn = 0; turn < 32; turn++) {
      threadIdx.x = 32 * warp + (first + turn * odd_step) % 32;
      swap_to(scheduler, fibers[threadIdx.x].registers);
    }
    exchanged_votes = 0;
    for (unsigned lane = 0; lane < 32; lane++) {
      if (lanes[lane].waiting == WITH_PARTIAL_MASK) return "only full masks are emulated";
      if (lanes[lane].waiting != lanes[0].waiting) return "the lanes of a warp diverged";
      exchanged[lane] = lanes[lane].passed;
      exchanged_votes |= (unsigned)(lanes[lane].passed & 1) << lane;
    }
    if (lanes[0].waiting != IN_WARP) return nullptr;
  }
}

const char* run_block(unsigned warps, std::mt19937_64& random) {
  std::fill(__start_block_shared, __stop_block_shared, (char)0xa5);
  do {
    for (unsigned warp : shuffled(warps, random)) {
      if (const char* error = run_warp(warp, random)) return error;
    }
    for (unsigned warp = 0; warp < warps; warp++) {
      if (fibers[32 * warp].waiting != fibers[0].waiting) return "some warps missed a barrier";
    }
  } while (fibers[0].waiting == AT_BARRIER);
  return nullptr;
}

}  // namespace

void __syncthreads() { wait(AT_BARRIER); }

const uint64_t* exchange(unsigned mask, uint64_t value, unsigned* votes) {
  fibers[threadIdx.x].passed = value;
  wait(mask == ~0u ? IN_WARP : WITH_PARTIAL_MASK);
  if (votes) *votes = exchanged_votes;
  return exchanged;
}

const char* run_grid(void (*thread)(void*), void* argument, unsigned blocks, unsigned threads,
                     uint64_t seed) {
  while (created < threads) create_fiber(created++);
  body = thread;
  body_argument = argument;
  gridDim.x = blocks;
  std::mt19937_64 random(seed);
  for (unsigned block : shuffled(blocks, random)) {
    blockIdx.x = block;
    if (const char* error = run_block(threads / 32, random)) {
      created = 0;  // These fibers are stuck in the middle of a kernel.
      return error;
    }
  }
  return nullptr;
}
