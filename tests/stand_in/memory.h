// The stand-in's global memory.
//
// No address is one of the host's, so the host crashes on it as it would on a GPU's. Each
// allocation lies alone in the middle of a wide slot that is never used again, so any stray access
// is seen, and can be traced to its array.

#pragma once

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include <string>
#include <utility>
#include <vector>

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using s8 = int8_t;
using s16 = int16_t;
using s32 = int32_t;
using s64 = int64_t;

constexpr u8 POISON = 0xA5;

// The driver and the runtime give these the same numbers.
enum Status {
  SUCCESS = 0,
  INVALID_VALUE = 1,
  OUT_OF_MEMORY = 2,
  INVALID_CONTEXT = 201,
  INVALID_PTX = 218,
  ILLEGAL_ADDRESS = 700,
  LAUNCH_TIMEOUT = 702,
  ASSERTION = 710,
  ILLEGAL_INSTRUCTION = 715,
  MISALIGNED_ADDRESS = 716,
  NOT_SUPPORTED = 801,
  CAPTURE_UNSUPPORTED = 900,
};

struct Fault {
  Status status;
  std::string message;
};

[[noreturn, gnu::format(printf, 2, 3)]] inline void fail(Status status, const char* format, ...) {
  char message[1000];
  va_list values;
  va_start(values, format);
  vsnprintf(message, sizeof message, format, values);
  va_end(values);
  throw Fault{status, message};
}

inline void check_range(s64 offset, u64 length, u64 size, const char* what) {
  if (offset < 0 || offset + length > size)
    fail(ILLEGAL_ADDRESS, "%lu bytes at offset %ld are out of range of %s of %lu bytes", length,
         offset, what, size);
}

class GlobalMemory {
 public:
  static constexpr u64 CAPACITY = u64(4) << 30;

  struct Allocation {
    u8* bytes;  // Null once it is freed.
    u64 address, size;
  };

  static bool holds(u64 address) { return address >> SLOT_BITS >= FIRST_SLOT; }

  u64 free_bytes() const { return CAPACITY - used; }

  u64 allocate(u64 size) {
    if (size > free_bytes()) fail(OUT_OF_MEMORY, "out of memory");
    used += size;
    return add((u8*)memset(new u8[size], POISON, size), size, 0);
  }

  // The address keeps the alignment that the bytes have on the host.
  u64 map(void* bytes, u64 size) { return add((u8*)bytes, size, u64(bytes) % 256); }

  void free(u64 address) {
    Allocation& allocation = find(address);
    delete[] allocation.bytes;
    allocation.bytes = nullptr;
    used -= allocation.size;
  }

  Allocation& find(u64 address) {
    u64 slot = (address >> SLOT_BITS) - FIRST_SLOT;
    if (slot >= allocations.size()) fail(ILLEGAL_ADDRESS, "%#lx is in no allocation", address);
    if (!allocations[slot].bytes) fail(ILLEGAL_ADDRESS, "%#lx has been freed", address);
    return allocations[slot];
  }

  u8* bytes_at(u64 address, u64 length) {
    const Allocation& allocation = find(address);
    s64 offset = address - allocation.address;
    check_range(offset, length, allocation.size, "an allocation");
    return allocation.bytes + offset;
  }

 private:
  static constexpr u64 SLOT_BITS = 38, FIRST_SLOT = 1 << 20;
  std::vector<Allocation> allocations;
  u64 used = 0;

  u64 add(u8* bytes, u64 size, u64 skew) {
    u64 slot = FIRST_SLOT + allocations.size();
    allocations.push_back({bytes, (slot << SLOT_BITS) + (u64(1) << (SLOT_BITS - 1)) + skew, size});
    return allocations.back().address;
  }
};

// It is never destroyed, since arrays are still freed while the process exits.
inline GlobalMemory& global_memory = *new GlobalMemory;
