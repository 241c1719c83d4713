// Runs each CUDA thread as a fiber, in an order that is as unkind as the hardware may be.
//
// Blocks run in random order, each until it ends or sleeps for another. One warp runs all the way
// to the next barrier before another starts, and within it one lane runs all the way to the next
// warp operation. So a missing barrier shows as a wrong result. A missing atomic or fence cannot
// show, since no fiber is ever interrupted.
//
// Compiled without sanitizers, which cannot follow __builtin_longjmp.

#include <ucontext.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <random>
#include <vector>

#include "cuda_shim.h"

Dimension threadIdx, blockIdx, gridDim;
extern char __start_block_shared[] __attribute__((weak));
extern char __stop_block_shared[] __attribute__((weak));
// Of the last launch.
uint64_t tallied_bytes, most_loads_of_a_thread;

namespace {

constexpr size_t STACK_BYTES = 64 * 1024;
constexpr unsigned MOST_FIBERS = 132 * 768;  // A cooperative launch on an H100.

enum Waiting { IN_WARP, AT_BARRIER, ASLEEP, AT_EXIT };

struct Fiber {
  void* registers[5];
  char* stack;
  Waiting waiting;
  uint64_t passed, loads;
};

Fiber fibers[MOST_FIBERS];
Fiber* block_fibers;  // Those of the running block.
unsigned created, block_threads;
void* scheduler[5];
void (*body)(void*);
void* body_argument;
uint64_t exchanged[32];
unsigned exchanged_votes;
bool barrier_vote;
const char* error;
uint64_t steps;  // Every wait but a sleep counts as progress.
std::mt19937_64 draw;

// noipa: callers must not assume that any register survives these calls.
__attribute__((noipa)) void jump(void** to) { __builtin_longjmp(to, 1); }

__attribute__((noipa)) void swap_to(void** from, void** to) {
  if (!__builtin_setjmp(from)) jump(to);
}

void wait(Waiting reason, uint64_t passed = 0) {
  Fiber& fiber = block_fibers[threadIdx.x];
  fiber.waiting = reason;
  fiber.passed = passed;
  steps += reason != ASLEEP;
  swap_to(fiber.registers, scheduler);
}

void fiber_main() {
  for (;;) {
    wait(AT_EXIT);
    block_fibers[threadIdx.x].loads = 0;
    body(body_argument);
  }
}

__attribute__((noipa)) void create_fiber(unsigned number) {
  block_fibers = fibers;
  threadIdx.x = number;
  if (!fibers[number].stack) fibers[number].stack = (char*)std::malloc(STACK_BYTES + 1024);
  ucontext_t context;
  getcontext(&context);
  // The odd stride keeps the stacks from sharing a few cache sets.
  context.uc_stack = {.ss_sp = fibers[number].stack, .ss_size = STACK_BYTES + number % 16 * 64};
  makecontext(&context, fiber_main, 0);
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

std::vector<unsigned> shuffled(unsigned count) {
  std::vector<unsigned> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), draw);
  return order;
}

void run_thread(unsigned thread) {
  threadIdx.x = thread;
  if (!error) swap_to(scheduler, block_fibers[thread].registers);
}

// A sleeping thread is taken to be on its way to the barrier at which the others wait.
Waiting goal(const Fiber& fiber) { return fiber.waiting == ASLEEP ? AT_BARRIER : fiber.waiting; }

// Runs a warp up to a barrier or its exit.
void run_warp(unsigned warp) {
  Fiber* lanes = block_fibers + 32 * warp;
  do {
    uint64_t bits = draw();
    unsigned first = bits % 32, odd_step = bits / 32 % 32 | 1;
    for (unsigned turn = 0; turn < 32; turn++) {
      run_thread(32 * warp + (first + turn * odd_step) % 32);
    }
    exchanged_votes = 0;
    for (unsigned lane = 0; lane < 32 && !error; lane++) {
      if (goal(lanes[lane]) != goal(lanes[0])) error = "the lanes of a warp diverged";
      exchanged[lane] = lanes[lane].passed;
      exchanged_votes |= (unsigned)(lanes[lane].passed & 1) << lane;
    }
  } while (!error && lanes[0].waiting == IN_WARP);
}

// Runs the block until it ends or sleeps, and returns whether it has ended.
bool run_block() {
  std::fill(__start_block_shared, __stop_block_shared, (char)0xa5);
  for (;;) {
    barrier_vote = false;
    for (unsigned thread = 0; thread < block_threads; thread++) {
      if (block_fibers[thread].waiting == ASLEEP) run_thread(thread);
      if (block_fibers[thread].waiting == ASLEEP) return false;
      barrier_vote |= block_fibers[thread].passed;
    }
    for (unsigned warp : shuffled(block_threads / 32)) run_warp(warp);
    for (unsigned thread = 0; thread < block_threads && !error; thread += 32) {
      if (goal(block_fibers[thread]) != goal(block_fibers[0])) error = "a warp missed a barrier";
    }
    if (error || block_fibers[0].waiting == AT_EXIT) return true;
  }
}

}  // namespace

int __syncthreads_or(int vote) {
  wait(AT_BARRIER, vote != 0);
  return barrier_vote;
}

void __nanosleep(unsigned) { wait(ASLEEP); }

void tally(unsigned bytes) {
  tallied_bytes += bytes;
  most_loads_of_a_thread = std::max(most_loads_of_a_thread, ++block_fibers[threadIdx.x].loads);
}

void fail(const char* message) {
  error = message;
  wait(AT_EXIT);
}

const uint64_t* exchange(unsigned mask, uint64_t value, unsigned* votes) {
  if (mask != ~0u) fail("only full masks are emulated");
  wait(IN_WARP, value);
  if (votes) *votes = exchanged_votes;
  return exchanged;
}

const char* run_grid(void (*thread)(void*), void* argument, unsigned blocks, unsigned threads,
                     bool is_cooperative, uint64_t seed) {
  unsigned resident = is_cooperative ? blocks * threads : threads;
  if (resident > MOST_FIBERS) return "too many threads for a cooperative launch";
  while (created < resident) create_fiber(created++);
  body = thread;
  body_argument = argument;
  block_threads = threads;
  gridDim.x = blocks;
  error = nullptr;
  tallied_bytes = most_loads_of_a_thread = 0;
  draw.seed(seed);
  for (std::vector<unsigned> running = shuffled(blocks); !running.empty() && !error;) {
    std::vector<unsigned> sleeping;
    uint64_t steps_before = steps;
    for (unsigned block : running) {
      blockIdx.x = block;
      block_fibers = fibers + (is_cooperative ? block * threads : 0);
      if (error || run_block()) continue;
      if (!is_cooperative) error = "a block waits for another, but the launch is not cooperative";
      sleeping.push_back(block);
    }
    if (steps == steps_before) error = "all blocks wait for each other";
    std::shuffle(sleeping.begin(), sleeping.end(), draw);
    running = sleeping;
  }
  if (error) created = 0;  // Some fibers are stuck in the middle of a kernel.
  return error;
}
