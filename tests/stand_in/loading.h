// Reads the listing that lowering.py makes of a kernel.

#pragma once

#include <sstream>

#include "instructions.h"

inline void add_variable(Kernel& kernel, std::istream& fields) {
  int space;
  u64 address, size;
  fields >> space >> address >> size;
  u64 offset = kernel.read_only.size();
  if (space == SHARED) {
    offset = std::exchange(kernel.shared_size, kernel.shared_size + size);
  } else if (space == LOCAL) {
    offset = std::exchange(kernel.local_size, kernel.local_size + size);
  } else {
    for (int byte; fields >> byte;) kernel.read_only.push_back(byte);
    kernel.read_only.resize(offset + size);
  }
  kernel.variables.push_back({Space(space), address, size, offset, space == SHARED && size == 0});
}

inline void add_instruction(Kernel& kernel, const std::string& opcode, std::istream& fields) {
  auto entry = operations.find(opcode);
  if (entry == operations.end()) fail(INVALID_PTX, "unknown instruction %s", opcode.c_str());
  const auto& [execute, operand_count, flow] = entry->second;
  Instruction instruction{execute, flow, NO_GUARD, operand_count, {}, entry->first.c_str()};
  fields >> instruction.guard;
  for (int position = 0; position < operand_count; ++position)
    fields >> instruction.operands[position];
  if (int surplus; !fields || fields >> surplus)
    fail(INVALID_PTX, "unknown form of the instruction %s", opcode.c_str());
  kernel.code.push_back(instruction);
}

inline Kernel load_kernel(const char* name, const char* listing) {
  if (operations.empty()) define_operations();
  Kernel kernel{name};
  std::istringstream lines(listing), fields;
  for (std::string line, word; std::getline(lines, line);) {
    fields.clear();
    fields.str(line);
    fields >> word;
    if (word == "error") {
      fail(INVALID_PTX, "%s", line.substr(word.size() + 1).c_str());
    } else if (word == "limits") {
      fields >> kernel.register_count >> kernel.max_threads;
    } else if (word == "constant") {
      u64 bits;
      fields >> bits;
      std::fill_n(kernel.constants.emplace_back().lanes, WARP_SIZE, bits);
    } else if (word == "variable") {
      add_variable(kernel, fields);
    } else {
      add_instruction(kernel, word, fields);
    }
  }
  return kernel;
}
