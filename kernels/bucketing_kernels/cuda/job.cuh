// The kernels' arguments, which arguments.py mirrors, and the first pass over the input.
//
// The *items* to sort are the edges and then the listed nodes. An item's key is its id minus the
// lowest id. Its value is its position, or its payload where that is the only one and fits in 32
// bits, which saves a random read later. A listed node's value is LISTED.

constexpr u32 LISTED = 0xffffffffu;
constexpr i64 UNUSED = -1;
constexpr u64 SIGN = 1ull << 63;  // Flipping it makes signed ids compare as unsigned.

// What the host reads back.
struct Report {
  u64 buckets, buckets_with_edges, nodes, largest_degree;
};

// A job with `starts` is for a layout: it writes those, `nodes` and `first_column`, and no buckets.
struct OrderJob {
  Column keys, listed, first_payload, second_payload;  // A payload without data is 0, 1, 2, ...
  Column degrees, nodes, node_counts, edge_counts, new_keys, first_column, second_column, starts;
  Report* report;
  u64* partials;      // Up to three results for each block.
  u32* block_nodes;   // The number of nodes that begin in each block's chunk of sorted items.
  u32* bucket_starts; // Where each bucket begins in `nodes`.
  u32* arrivals;      // For `grid_barrier`.
  u64 edges, low, carries_payload;
  u64 num_nodes, rows;  // Of a layout.
};

// One pass of a radix sort moves `keys` and `values` to the spare arrays. Then the two swap.
struct Sort {
  void* keys;
  u32* values;
  void* spare_keys;
  u32* spare_values;
  u32* digit_counts;  // One row for each digit, one entry for each of `blocks`.
  u64 count, blocks, shift;
  const Report* counted;  // For the sort of the nodes.
};

// A job that waits for nothing learns the number of nodes on the device alone.
DEVICE Sort with_count(const Sort& given) {
  Sort sort = given;
  sort.count = given.counted->nodes;
  return sort;
}

DEVICE u64 item_id(const OrderJob& job, u32 item) {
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
DEVICE Bounds chunk_bounds(const OrderJob& job, u32 count) {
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
  bool are_nodes = low >= SIGN && (high ^ SIGN) < job.num_nodes;
  assert((!job.starts.data || chunk.begin == chunk.end || are_nodes) &&
         "the index holds an id that is negative, or not below num_nodes");
  return {~block_max(~low), block_max(high), block_max(payload)};
}
