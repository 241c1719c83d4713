// What the threads of one block do together. THREADS, ITEMS and DIGIT_BITS come from `Tuning`.
//
// Every stage splits its input into tiles, and gives each block one contiguous chunk of them.
// Within a stage, blocks never wait for each other: one stage counts, and the next reads those
// counts. Between two stages lies a new launch or, for a small job, a `grid_barrier`.
//
// Loads in unrolled loops clamp their index rather than branch. A branch would make each wait for
// the one before, and too few bytes would be in flight to fill the memory bus.

constexpr u32 WARPS = THREADS / 32;
constexpr u32 TILE = THREADS * ITEMS;

static_assert(THREADS % 32 == 0 && WARPS <= 32, "one warp must be able to scan all warps");
static_assert(ITEMS <= 32, "a thread keeps a bit for each item in one word");

__shared__ u64 warp_results[WARPS];

DEVICE u32 lower_lanes() { return (1u << lane()) - 1; }

// A thread's item within a tile. Warps own consecutive runs, and their accesses coalesce.
DEVICE u32 tile_index(u32 item) { return (warp() * ITEMS + item) * 32 + lane(); }

struct Chunk {
  u32 begin, end;
};

// This block's share of `count` items, in whole tiles of `tile` items.
DEVICE Chunk own_chunk(u32 count, u32 tile = TILE) {
  u32 tiles = (count + tile - 1) / tile;
  u32 each = tiles / gridDim.x, extra = tiles % gridDim.x;
  u32 first = blockIdx.x * each + min(blockIdx.x, extra);
  u32 last = first + each + (blockIdx.x < extra);
  return {min(first * tile, count), min(last * tile, count)};
}

template <class T>
DEVICE T warp_inclusive_sum(T value) {
#pragma unroll
  for (u32 step = 1; step < 32; step *= 2) {
    T lower = __shfl_up_sync(ALL_LANES, value, step);
    if (lane() >= step) value += lower;
  }
  return value;
}

// The sum over earlier warps of `amount`, as each warp's last lane has it. Two barriers.
template <class T>
DEVICE T sum_of_earlier_warps(T amount, T& total) {
  __syncthreads();  // The last results may still be in use.
  if (lane() == 31) warp_results[warp()] = amount;
  __syncthreads();  // All warps have reported.
  T of_warp = lane() < WARPS ? (T)warp_results[lane()] : 0;
  T inclusive = warp_inclusive_sum(of_warp);
  total = __shfl_sync(ALL_LANES, inclusive, 31);
  return __shfl_sync(ALL_LANES, inclusive - of_warp, warp());
}

template <class T>
DEVICE T block_exclusive_sum(T value, T& total) {
  T inclusive = warp_inclusive_sum(value);
  return sum_of_earlier_warps(inclusive, total) + inclusive - value;
}

template <class T>
DEVICE T block_sum(T value) {
  T total;
  block_exclusive_sum(value, total);
  return total;
}

DEVICE u64 warp_max(u64 value) {
#pragma unroll
  for (u32 step = 1; step < 32; step *= 2) {
    value = max(value, __shfl_xor_sync(ALL_LANES, value, step));
  }
  return value;
}

DEVICE u64 block_max(u64 value) {
  value = warp_max(value);
  __syncthreads();  // The last maximum may still be in use.
  if (lane() == 0) warp_results[warp()] = value;
  __syncthreads();  // All warps have their maximum.
  return warp_max(lane() < WARPS ? warp_results[lane()] : 0);
}

// Adds up what the previous stage counted in the chunks before this block's.
template <class T>
DEVICE T sum_of_earlier_blocks(const T* per_block) {
  if (blockIdx.x == 0) return 0;
  T sum = 0;
  for (u32 block = threadIdx.x; block < blockIdx.x; block += THREADS) sum += per_block[block];
  return block_sum(sum);
}
