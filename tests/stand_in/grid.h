// Runs a grid: blocks and warps in shuffled order, and the lanes of a warp together.
//
// Lanes that have diverged take turns. Those at the earliest instruction go first, which brings
// them together again.

#pragma once

#include <memory>
#include <numeric>
#include <random>

#include "instructions.h"

class Grid {
 public:
  Grid(Kernel& kernel, u32 blocks, u32 threads, u32 dynamic_shared_size)
      : kernel(kernel),
        blocks(blocks),
        threads(threads),
        warps((threads - 1) / WARP_SIZE + 1),
        shared_size(kernel.shared_size + dynamic_shared_size) {}

  // All blocks of a cooperative launch are resident at once. Any other has one at a time.
  void run(bool is_cooperative) {
    const u64 resident = is_cooperative ? blocks : 1;
    reserve_registers(resident * warps * kernel.register_count);
    std::vector<Block> running(resident);
    const std::vector<u32> order = shuffled(blocks);
    for (u64 first = 0; first < blocks; first += resident) {
      for (u64 place = 0; place < resident; ++place)
        start(running[place], order[first + place], place);
      finish(running);
    }
  }

 private:
  static constexpr int MOST_IDLE_ROUNDS = 10'000;

  struct Block {
    std::vector<Warp> warps;
    std::vector<u8> shared, local;
  };

  static inline std::mt19937_64 random;
  // All launches share these, since fresh pages would cost more than most kernels.
  static inline std::unique_ptr<Register[]> registers;
  static inline u64 register_capacity = 0;

  Kernel& kernel;
  const u32 blocks, threads, warps, shared_size;
  bool has_progressed = false;

  static void reserve_registers(u64 count) {
    if (count > register_capacity) registers.reset(new Register[register_capacity = count]);
  }

  static std::vector<u32> shuffled(u32 count) {
    std::vector<u32> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), random);
    return order;
  }

  void start(Block& block, u32 index, u64 place) {
    block.shared.assign(shared_size, POISON);
    block.local.assign(kernel.local_size * warps * WARP_SIZE, POISON);
    block.warps.assign(warps, {});
    for (u64 position = 0; position < warps; ++position) {
      Warp& warp = block.warps[position];
      const u64 first_thread = position * WARP_SIZE;
      warp.kernel = &kernel;
      warp.registers = &registers[(place * warps + position) * kernel.register_count];
      warp.shared = block.shared.data();
      warp.local = block.local.data() + first_thread * kernel.local_size;
      warp.live = low_bits(threads - first_thread);
      for (int lane = 0; lane < WARP_SIZE; ++lane) {
        warp.registers[TID].lanes[lane] = first_thread + lane;
        warp.registers[NTID].lanes[lane] = threads;
        warp.registers[CTAID].lanes[lane] = index;
        warp.registers[NCTAID].lanes[lane] = blocks;
        warp.registers[LANEID].lanes[lane] = lane;
      }
    }
  }

  void finish(std::vector<Block>& running) {
    for (int idle_rounds = 0; idle_rounds < MOST_IDLE_ROUNDS;) {
      bool is_live = has_progressed = false;
      for (u32 place : shuffled(running.size())) is_live |= advance(running[place]);
      if (!is_live) return;
      idle_rounds = has_progressed ? 0 : idle_rounds + 1;
    }
    fail(LAUNCH_TIMEOUT, "deadlock: threads wait for a barrier that others miss, or for another "
                         "block in a launch that is not cooperative");
  }

  // Runs until the block ends, or waits for something else. Returns whether it has threads left.
  bool advance(Block& block) {
    for (;;) {
      LaneMask live = 0, missing = 0;
      for (u32 position : shuffled(warps)) {
        Warp& warp = block.warps[position];
        advance(warp);
        live |= warp.live;
        missing |= warp.live & ~warp.at_block_barrier;
      }
      if (!live || missing) return live;
      for (Warp& warp : block.warps) warp.at_block_barrier = 0;
      has_progressed = true;
    }
  }

  static LaneMask lanes_at(const Warp& warp, int position) {
    LaneMask lanes = 0;
    for (int lane = 0; lane < WARP_SIZE; ++lane)
      lanes |= LaneMask(warp.next[lane] == position) << lane;
    return lanes;
  }

  static int earliest(const Warp& warp, LaneMask lanes) {
    int position = INT32_MAX;
    for (int lane = 0; lane < WARP_SIZE; ++lane)
      position = std::min(position, lanes >> lane & 1 ? warp.next[lane] : INT32_MAX);
    return position;
  }

  static void send(Warp& warp, LaneMask lanes, int position) {
    for (int lane = 0; lane < WARP_SIZE; ++lane)
      warp.next[lane] = lanes >> lane & 1 ? position : warp.next[lane];
  }

  static LaneMask guarded(const Warp& warp, const Instruction& instruction, LaneMask lanes) {
    return instruction.guard == NO_GUARD ? lanes : lanes & warp.where(instruction.guard);
  }

  void advance(Warp& warp) {
    warp.asleep = 0;
    while (LaneMask ready = warp.ready()) {
      int position = earliest(warp, ready);
      const LaneMask lanes = ready & lanes_at(warp, position);
      try {
        for (; kernel.code[position].flow == NEXT; ++position) {
          const Instruction& instruction = kernel.code[position];
          if (LaneMask chosen = guarded(warp, instruction, lanes))
            instruction.execute(warp, instruction, chosen);
        }
        send(warp, lanes, position + 1);
        steer(warp, position, guarded(warp, kernel.code[position], lanes));
      } catch (const Fault& fault) {
        fail(fault.status, "%s (%s, in block %lu, warp %lu)", fault.message.c_str(),
             kernel.code[position].opcode, *warp.read(CTAID), *warp.read(TID) / WARP_SIZE);
      }
    }
  }

  void steer(Warp& warp, int position, LaneMask lanes) {
    const Instruction& instruction = kernel.code[position];
    if (instruction.flow == BRANCH) send(warp, lanes, instruction.operands[0]);
    if (instruction.flow == BLOCK_BARRIER && lanes) {
      if (warp.at_block_barrier & ~lanes_at(warp, position + 1))
        fail(ILLEGAL_INSTRUCTION, "the lanes of a warp are at different barriers");
      warp.at_block_barrier |= lanes;
    }
    if (instruction.flow == WARP_BARRIER) meet(warp, position, lanes);
    if (instruction.flow == SLEEP) warp.asleep |= lanes;
    if (instruction.flow == EXIT && lanes) {
      warp.live &= ~lanes;
      warp.at_warp_barrier = 0;  // They may have been waiting for these.
      has_progressed = true;
    }
  }

  // A lane executes the instruction once all of its members that still live have arrived.
  void meet(Warp& warp, int position, LaneMask lanes) {
    const Instruction& instruction = kernel.code[position];
    const u64* members = warp.read(instruction.operands[instruction.operand_count - 1]);
    const LaneMask arrived = lanes | warp.at_warp_barrier & lanes_at(warp, position);
    const u64 awaited = warp.live & ~arrived;
    u64 early = 0, listed = 0;
    for (u64 lane = 0; lane < WARP_SIZE; ++lane) {
      early |= u64((members[lane] & awaited) != 0) << lane;
      listed |= members[lane] & u64(1) << lane;
    }
    if (arrived & ~listed) fail(ILLEGAL_INSTRUCTION, "a lane is not among its own members");
    early &= arrived;
    for (LaneMask left = arrived & ~early; left;) {
      const LaneMask group = members[__builtin_ctz(left)];
      for_each_lane(group & arrived, [&](int lane) {
        if (LaneMask(members[lane]) != group) fail(ILLEGAL_INSTRUCTION, "the members disagree");
      });
      left &= ~group;
    }
    warp.at_warp_barrier = warp.at_warp_barrier & ~arrived | early;
    send(warp, early, position);
    send(warp, arrived & ~early, position + 1);
    instruction.execute(warp, instruction, arrived & ~early);
  }
};
