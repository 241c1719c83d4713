// The kernels' arguments, which arguments.py mirrors, and the first pass over the input.
//
// The *items* to sort are the edges and then the listed nodes. An item's key is its id minus the
// lowest id. Its value is its position, or its payload where that is the only one and fits in 32
// bits, which saves a random read later. A listed node's value is LISTED.

constexpr u32 LISTED = 0xffffffffu;
constexpr u64 SIGN = 1ull << 63;  // Flipping it makes signed ids compare as unsigned.

// int32 or int64 values, `width` bytes each. Without data, an input stands for 0, 1, 2, ...
struct Column {
  void* data;
  u64 width;
};

// What the host reads back.
struct Report {
  u64 buckets, buckets_with_edges, nodes;
};

struct Job {
  Column keys, listed, first_payload, second_payload;
  Column degrees, nodes, node_counts, edge_counts, new_keys, first_column, second_column;
  Report* report;
  u64* partials;      // Up to three results for each block. They follow the report in memory.
  u32* block_nodes;   // The number of nodes that begin in each block's chunk of sorted items.
  u32* bucket_starts; // Where each bucket begins in `nodes`.
  u64 edges, low, carries_payload;
};

// One pass of a radix sort moves `keys` and `values` to the spare arrays. Then the two swap.
struct Sort {
  void* keys;
  u32* values;
  void* spare_keys;
  u32* spare_values;
  u32* digit_counts;  // One row for each digit, one entry for each of `blocks`.
  u64 count, blocks, shift;
};

DEVICE i64 load(Column column, u32 index) {
  const int* halves = (const int*)((const char*)column.data + index * column.width);
  int low = halves[0], high = halves[column.width / 8];
  return (u64)(u32)(column.width == 8 ? high : low >> 31) << 32 | (u32)low;
}

DEVICE void store(Column column, u32 index, i64 value) {
  if (column.width == 8) {
    ((i64*)column.data)[index] = value;
  } else {
    ((int*)column.data)[index] = (int)value;
  }
}

DEVICE u64 item_id(const Job& job, u32 item) {
  u32 edges = job.edges;
  bool is_edge = item < edges;
  Column column = {is_edge ? job.keys.data : job.listed.data,
                   is_edge ? job.keys.width : job.listed.width};
  return load(column, is_edge ? item : item - edges);
}

struct Bounds {
  u64 low, high, largest_payload;  // The ids have SIGN flipped.
};

// The bounds of this block's chunk. The payload is looked at only while it might be carried.
DEVICE Bounds chunk_bounds(const Job& job, u32 count) {
  u64 low = ~0ull, high = 0, payload = 0;
  Chunk chunk = own_chunk(count);
  for (u32 tile = chunk.begin; tile < chunk.end; tile += TILE) {
#pragma unroll
    for (u32 item = 0; item < ITEMS; item++) {
      u64 id = item_id(job, min(tile + tile_index(item), chunk.end - 1)) ^ SIGN;
      low = min(low, id);
      high = max(high, id);
    }
    if (!job.carries_payload || tile >= job.edges) continue;
#pragma unroll
    for (u32 item = 0; item < ITEMS; item++) {
      u32 edge = min(tile + tile_index(item), (u32)job.edges - 1);
      payload = max(payload, (u64)load(job.first_payload, edge));
    }
  }
  return {~block_max(~low), block_max(high), block_max(payload)};
}
