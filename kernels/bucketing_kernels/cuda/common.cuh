// What every program starts with. THREADS is the size of its blocks.

typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

#define DEVICE __device__ __forceinline__
// At least `blocks` of its blocks fit on a multiprocessor.
#define KERNEL(blocks) extern "C" __global__ void __launch_bounds__(THREADS, blocks)

constexpr u32 ALL_LANES = 0xffffffffu;

DEVICE u32 lane() { return threadIdx.x % 32; }
DEVICE u32 warp() { return threadIdx.x / 32; }
DEVICE u64 grid_thread() { return (u64)blockIdx.x * THREADS + threadIdx.x; }
DEVICE u64 grid_threads() { return (u64)gridDim.x * THREADS; }

// Waits for all blocks of a cooperative launch, and publishes what they wrote. `arrivals` is zero
// at the launch. Shared memory does not count as kept across it.
DEVICE void grid_barrier(u32* arrivals) {
  __syncthreads();  // The whole block has arrived.
  if (gridDim.x == 1) return;
  if (threadIdx.x == 0) {
    __threadfence();  // The block's writes come before its arrival.
    u32 complete = (atomicAdd(arrivals, 1u) / gridDim.x + 1) * gridDim.x;
    while (*(volatile u32*)arrivals < complete) {
#if __CUDA_ARCH__ >= 700
      __nanosleep(32);
#endif
    }
    __threadfence();  // The block's reads come after the last arrival.
  }
  __syncthreads();  // All blocks have arrived.
}

// The first index from `low` on for which `holds` is true, or `high`. It must stay true from there.
template <class Predicate>
DEVICE u32 first_where(u32 low, u32 high, Predicate holds) {
  while (low < high) {
    u32 middle = low + (high - low) / 2;
    if (holds(middle)) high = middle; else low = middle + 1;
  }
  return low;
}

// int32 or int64 values, `width` bytes each.
struct Column {
  void* data;
  u64 width;
};

// It reads halves, so that no branch on the width keeps several loads from being in flight.
DEVICE i64 load(Column column, u32 index) {
  const int* halves = (const int*)((const char*)column.data + index * column.width);
  int low = halves[0], high = halves[column.width / 8];
  return (u64)(u32)(column.width == 8 ? high : low >> 31) << 32 | (u32)low;
}

DEVICE void store(Column column, u64 index, i64 value) {
  if (column.width == 8) {
    ((i64*)column.data)[index] = value;
  } else {
    ((int*)column.data)[index] = (int)value;
  }
}

// The row of a layout that has this slot.
DEVICE u32 row_with_slot(Column starts, u32 rows, u32 slot) {
  return first_where(0, rows, [&](u32 row) { return load(starts, row + 1) > slot; });
}
