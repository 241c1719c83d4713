// A kernel as lowering.py writes it, and what its instructions work on: a warp's registers, and
// the memory that the warp can reach.

#pragma once

#include "memory.h"

constexpr int WARP_SIZE = 32;

// A bit for each lane.
using LaneMask = u32;

// A narrower value is kept sign- or zero-extended, and a float as its bits.
struct alignas(64) Register {
  u64 lanes[WARP_SIZE];
};

// lowering.py has the same orders, and the same slots.
enum Space { GENERIC, GLOBAL, SHARED, LOCAL, PARAM, CONST };
enum SpecialRegister { TID, NTID, CTAID, NCTAID, LANEID };
constexpr int VARIABLE_SLOT_BITS = 20;

// Variable i lies in the middle of slot i + 1. Shared addresses must fit in 32 bits.
struct Variable {
  Space space;
  u64 address, size, offset;  // The offset is into the storage of its space.
  bool is_dynamic;  // Shared memory whose size each launch gives.
};

enum Flow { NEXT, BRANCH, EXIT, BLOCK_BARRIER, WARP_BARRIER, SLEEP };

struct Warp;
struct Instruction;
using Execute = void (*)(Warp&, const Instruction&, LaneMask);

constexpr int NO_GUARD = INT32_MAX;

// An operand is a register, or the complement of a constant's position.
struct Instruction {
  Execute execute;
  Flow flow;
  int guard, operand_count, operands[7];
  const char* opcode;
};

struct Kernel {
  std::string name;
  u64 register_count, max_threads, shared_size = 0, local_size = 0;
  std::vector<Register> constants;
  std::vector<Variable> variables;
  std::vector<u8> read_only;  // Parameters, and variables that have initial values.
  std::vector<Instruction> code;
};

template <class Visit>
void for_each_lane(LaneMask lanes, Visit visit) {
  for (; lanes; lanes &= lanes - 1) visit(__builtin_ctz(lanes));
}

struct Warp {
  Kernel* kernel;
  Register* registers;
  u8 *shared, *local;
  int next[WARP_SIZE];  // Each lane's next instruction.
  LaneMask live, at_block_barrier, at_warp_barrier, asleep;

  LaneMask ready() const { return live & ~(at_block_barrier | at_warp_barrier | asleep); }

  const u64* read(int operand) const {
    return (operand < 0 ? kernel->constants[~operand] : registers[operand]).lanes;
  }

  [[gnu::noinline]] void write(int operand, const Register& values, LaneMask lanes) {
    u64* target = registers[operand].lanes;
    if (lanes == ~0u) return (void)memcpy(target, &values, sizeof values);
    for (u64 lane = 0; lane < WARP_SIZE; ++lane)
      target[lane] = u64(lanes) >> lane & 1 ? values.lanes[lane] : target[lane];
  }

  LaneMask where(int predicate) const {
    const u64* values = read(predicate);
    u64 lanes = 0;
    for (u64 lane = 0; lane < WARP_SIZE; ++lane) lanes |= (values[lane] & 1) << lane;
    return lanes;
  }

  // Every access of a kernel passes through here. `length` is a power of two.
  u8* access(Space space, u64 address, u64 length, int lane, bool writes) {
    if (address & (length - 1))
      fail(MISALIGNED_ADDRESS, "%#lx is misaligned for %lu bytes", address, length);
    if (space <= GLOBAL && GlobalMemory::holds(address))
      return global_memory.bytes_at(address, length);

    u64 slot = (address >> VARIABLE_SLOT_BITS) - 1;
    if (slot >= kernel->variables.size())
      fail(ILLEGAL_ADDRESS, "%#lx is in no allocation", address);
    const Variable& variable = kernel->variables[slot];
    if (space != GENERIC && space != variable.space)
      fail(ILLEGAL_ADDRESS, "%#lx is in another state space", address);
    s64 offset = address - variable.address;
    check_range(offset, length, variable.size, "a variable");
    offset += variable.offset;
    if (variable.space == SHARED) return shared + offset;
    if (variable.space == LOCAL) return local + lane * kernel->local_size + offset;
    if (writes) fail(ILLEGAL_ADDRESS, "%#lx is read-only", address);
    return &kernel->read_only[offset];
  }
};
