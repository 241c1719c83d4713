// A stable least-significant-digit radix sort of keys with 32-bit values.
//
// It runs only over the bits that the keys use, and so moves about half the bytes of a library
// sort. Each pass counts digits per block, scans the counts, and scatters. Items are ranked with
// warp votes, so a hub costs nothing extra, and a tile is put in order in shared memory before it
// is written, so stores coalesce.

constexpr u32 RADIX = 1 << DIGIT_BITS;

static_assert(RADIX <= THREADS, "each digit needs a thread");
static_assert(TILE <= 0xffff, "places within a tile are kept in 16 bits");

__shared__ u32 per_digit[RADIX];
__shared__ u16 warp_digits[WARPS][RADIX];
__shared__ union {
  u32 narrow[TILE];
  u64 wide[TILE];
} stage;

DEVICE u32& staged(u32 place, u32) { return stage.narrow[place]; }
DEVICE u64& staged(u32 place, u64) { return stage.wide[place]; }

// The first pass over the items reads the caller's arrays.
template <class Key>
struct FromInput {
  const OrderJob& job;
  DEVICE Key key(u32 index) const { return item_id(job, index) - job.low; }
  DEVICE u32 value(u32 index) const {
    if (index >= job.edges) return LISTED;
    return job.carries_payload ? (u32)load(job.first_payload, index) : index;
  }
};

template <class Key>
struct FromSort {
  const Sort& sort;
  DEVICE Key key(u32 index) const { return ((const Key*)sort.keys)[index]; }
  DEVICE u32 value(u32 index) const { return sort.shift ? sort.values[index] : index; }
};

template <class Key>
DEVICE u32 digit_of(Key key, const Sort& sort) {
  return (u32)(key >> (u32)sort.shift) % RADIX;
}

template <class Key, template <class> class Source>
DEVICE void count_digits(Source<Key> source, const Sort& sort) {
  if (threadIdx.x < RADIX) per_digit[threadIdx.x] = 0;
  __syncthreads();  // The counters are clear.
  Chunk chunk = own_chunk(sort.count);
  for (u32 tile = chunk.begin; tile < chunk.end; tile += TILE) {
    Key keys[ITEMS];
#pragma unroll
    for (u32 item = 0; item < ITEMS; item++) {
      keys[item] = source.key(min(tile + tile_index(item), chunk.end - 1));
    }
#pragma unroll
    for (u32 item = 0; item < ITEMS; item++) {
      if (tile + tile_index(item) < chunk.end) atomicAdd(&per_digit[digit_of(keys[item], sort)], 1);
    }
  }
  __syncthreads();  // The counters are complete.
  if (threadIdx.x < RADIX) {
    sort.digit_counts[threadIdx.x * gridDim.x + blockIdx.x] = per_digit[threadIdx.x];
  }
}

// Makes each digit's row an inclusive sum. A row of one entry already is.
DEVICE void scan_digit_rows(const Sort& sort) {
  for (u32 digit = blockIdx.x; digit < RADIX; digit += gridDim.x) {
    u32* row = sort.digit_counts + digit * sort.blocks;
    u32 before = 0, total;
    for (u32 first = 0; first < sort.blocks; first += THREADS) {
      u32 block = first + threadIdx.x;
      u32 count = block < sort.blocks ? row[block] : 0;
      u32 earlier = block_exclusive_sum(count, total);
      if (block < sort.blocks) row[block] = before + earlier + count;
      before += total;
    }
  }
}

// How many items with this digit the warp has seen in this tile, in lower lanes included.
DEVICE u32 rank_in_warp(u32 digit) {
  u32 peers = ALL_LANES;
#pragma unroll
  for (u32 bit = 0; bit < DIGIT_BITS; bit++) {
    bool set = digit >> bit & 1;
    u32 votes = __ballot_sync(ALL_LANES, set);
    peers &= set ? votes : ~votes;
  }
  u32 seen = warp_digits[warp()][digit];
  __syncwarp();  // Every peer has read the counter.
  if ((peers & lower_lanes()) == 0) warp_digits[warp()][digit] = seen + __popc(peers);
  __syncwarp();  // The next item sees the new count.
  return seen + __popc(peers & lower_lanes());
}

// Turns `warp_digits` from counts into places in the ordered tile, and sets `per_digit` to what
// must be added to such a place to get the place in the output. Thread `digit` owns `cursor`.
DEVICE void place_digits(u32& cursor) {
  bool owns_digit = threadIdx.x < RADIX;
  u32 count = 0, total;
  __syncthreads();  // Every warp has counted.
  if (owns_digit) {
    for (u32 other = 0; other < WARPS; other++) count += warp_digits[other][threadIdx.x];
  }
  u32 place = block_exclusive_sum(count, total);
  if (owns_digit) {
    per_digit[threadIdx.x] = cursor - place;
    cursor += count;
    for (u32 other = 0; other < WARPS; other++) {
      u32 in_warp = warp_digits[other][threadIdx.x];
      warp_digits[other][threadIdx.x] = place;
      place += in_warp;
    }
  }
  __syncthreads();  // Every digit has its places.
}

template <class Key, template <class> class Source>
DEVICE void scatter_digits(Source<Key> source, const Sort& sort) {
  u32 in_all_blocks = 0, in_earlier_blocks = 0, total;
  if (threadIdx.x < RADIX) {
    const u32* row = sort.digit_counts + threadIdx.x * gridDim.x;
    in_all_blocks = row[gridDim.x - 1];
    if (blockIdx.x) in_earlier_blocks = row[blockIdx.x - 1];
  }
  u32 cursor = block_exclusive_sum(in_all_blocks, total) + in_earlier_blocks;

  Chunk chunk = own_chunk(sort.count);
  for (u32 tile = chunk.begin; tile < chunk.end; tile += TILE) {
    // A short tile is filled up with the largest key, which ranks last and is never written.
    u32 length = min(TILE, chunk.end - tile);
    Key keys[ITEMS];
    u32 places[ITEMS], values[ITEMS], targets[ITEMS];
#pragma unroll
    for (u32 item = 0; item < ITEMS; item++) {
      Key filler = -Key(tile_index(item) >= length);
      keys[item] = source.key(min(tile + tile_index(item), chunk.end - 1)) | filler;
    }
    for (u32 digit = lane(); digit < RADIX; digit += 32) warp_digits[warp()][digit] = 0;
    __syncwarp();  // The warp's counters are clear.
#pragma unroll
    for (u32 item = 0; item < ITEMS; item++) {
      places[item] = rank_in_warp(digit_of(keys[item], sort));
    }
    place_digits(cursor);
#pragma unroll
    for (u32 item = 0; item < ITEMS; item++) {
      places[item] += warp_digits[warp()][digit_of(keys[item], sort)];
      staged(places[item], Key()) = keys[item];
    }
#pragma unroll
    for (u32 item = 0; item < ITEMS; item++) {
      values[item] = tile_index(item) < length ? source.value(tile + tile_index(item)) : 0;
    }
    __syncthreads();  // The keys are staged.
#pragma unroll
    for (u32 item = 0; item < ITEMS; item++) {
      Key key = staged(tile_index(item), Key());
      targets[item] = per_digit[digit_of(key, sort)] + tile_index(item);
      if (tile_index(item) < length) ((Key*)sort.spare_keys)[targets[item]] = key;
    }
    __syncthreads();  // The stage is free for the values.
#pragma unroll
    for (u32 item = 0; item < ITEMS; item++) stage.narrow[places[item]] = values[item];
    __syncthreads();  // The values are staged.
#pragma unroll
    for (u32 item = 0; item < ITEMS; item++) {
      u32 place = tile_index(item);
      if (place < length) sort.spare_values[targets[item]] = stage.narrow[place];
    }
  }
}
