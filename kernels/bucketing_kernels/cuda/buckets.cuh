// From items sorted by id to buckets.
//
// A run of equal keys is one node: its edges in input order, then its LISTED items. The nodes are
// sorted by degree, a scan gives each its place, and the edges move there. Work is shared out by
// item, not by node, so that a hub does not hold up one block.
//
// The item sort's spare arrays are free by now. Its spare values become `node_starts`, and its
// spare keys become the keys of the node sort: each degree minus one, so that zero sorts last.

DEVICE u32* node_starts(const Sort& items) { return items.spare_values; }

// False from `end` on.
template <class Key>
DEVICE bool begins_run(const void* sorted, u32 index, u32 end) {
  const Key* keys = (const Key*)sorted;
  u32 at = min(index, end - 1);
  return (index < end) & ((at == 0) | (keys[at] != keys[max(at, 1u) - 1]));
}

template <class Key>
DEVICE void count_nodes(const OrderJob& job, const Sort& items) {
  u32 count = 0;
  Chunk chunk = own_chunk(items.count);
  for (u32 tile = chunk.begin; tile < chunk.end; tile += TILE) {
#pragma unroll
    for (u32 item = 0; item < ITEMS; item++) {
      count += begins_run<Key>(items.keys, tile + tile_index(item), chunk.end);
    }
  }
  count = block_sum(count);
  if (threadIdx.x == 0) job.block_nodes[blockIdx.x] = count;
}

// Finds the node of each of this thread's items in a tile; past the end, that is the last node.
// Returns a bit for each item that begins its node, and moves `nodes_before` past the tile.
template <class Key>
DEVICE u32 number_nodes(const Sort& items, u32 tile, u32& nodes_before, u32 (&nodes)[ITEMS]) {
  u32 firsts = 0, in_warp = 0, in_tile;
#pragma unroll
  for (u32 item = 0; item < ITEMS; item++) {
    firsts |= (u32)begins_run<Key>(items.keys, tile + tile_index(item), items.count) << item;
  }
#pragma unroll
  for (u32 item = 0; item < ITEMS; item++) {
    u32 is_first = firsts >> item & 1, votes = __ballot_sync(ALL_LANES, is_first);
    nodes[item] = in_warp + __popc(votes & lower_lanes()) + is_first - 1;
    in_warp += __popc(votes);
  }
  u32 before_warp = nodes_before + sum_of_earlier_warps(in_warp, in_tile);
#pragma unroll
  for (u32 item = 0; item < ITEMS; item++) nodes[item] += before_warp;
  nodes_before += in_tile;
  return firsts;
}

template <class Key>
DEVICE void find_nodes(const OrderJob& job, const Sort& items) {
  u32 nodes_before = sum_of_earlier_blocks(job.block_nodes), nodes[ITEMS];
  Chunk chunk = own_chunk(items.count);
  for (u32 tile = chunk.begin; tile < chunk.end; tile += TILE) {
    u32 firsts = number_nodes<Key>(items, tile, nodes_before, nodes);
#pragma unroll
    for (u32 item = 0; item < ITEMS; item++) {
      if (firsts >> item & 1) node_starts(items)[nodes[item]] = tile + tile_index(item);
    }
  }
  if (blockIdx.x + 1 == gridDim.x && threadIdx.x == 0) {
    node_starts(items)[nodes_before] = items.count;
    job.report->nodes = nodes_before;
    job.report->largest_degree = 0;
  }
}

// Writes the node sort's keys, and returns the largest degree that this block saw.
DEVICE u64 measure_degrees(const OrderJob& job, const Sort& items) {
  u32 largest = 0;
  Chunk chunk = own_chunk(job.report->nodes, THREADS);
  for (u32 node = chunk.begin + threadIdx.x; node < chunk.end; node += THREADS) {
    u32 start = node_starts(items)[node], end = node_starts(items)[node + 1];
    if (items.count > job.edges) {
      // Bisect for the first LISTED item. Most nodes are listed once, so look there first.
      for (u32 low = start, probe = max(end - start, 2u) - 2 + start; low < end;) {
        if (items.values[probe] == LISTED) end = probe; else low = probe + 1;
        probe = (low + end) / 2;
      }
    }
    ((u32*)items.spare_keys)[node] = end - start - 1;
    largest = max(largest, end - start);
  }
  return block_max(largest);
}

// A sorted node's degree, with 1 in the upper half if it begins a bucket. One sum serves both.
DEVICE u64 bucket_and_degree(const Sort& nodes, u32 place) {
  u32 degree = ((const u32*)nodes.keys)[place] + 1;
  return (u64)begins_run<u32>(nodes.keys, place, nodes.count) << 32 | degree;
}

DEVICE void count_buckets(const OrderJob& job, const Sort& nodes) {
  u64 sum = 0;
  Chunk chunk = own_chunk(nodes.count, THREADS);
  for (u32 place = chunk.begin + threadIdx.x; place < chunk.end; place += THREADS) {
    sum += bucket_and_degree(nodes, place);
  }
  sum = block_sum(sum);
  if (threadIdx.x == 0) job.partials[blockIdx.x] = sum;
}

// Visits each sorted node with its place, and `bucket_and_degree` of all earlier nodes and its own.
template <class Visit>
DEVICE void scan_degrees(const OrderJob& job, const Sort& nodes, Visit visit) {
  u64 before = sum_of_earlier_blocks(job.partials), total;
  Chunk chunk = own_chunk(nodes.count, THREADS);
  for (u32 first = chunk.begin; first < chunk.end; first += THREADS) {
    u32 place = first + threadIdx.x;
    u64 counts = place < chunk.end ? bucket_and_degree(nodes, place) : 0;
    u64 earlier = before + block_exclusive_sum(counts, total);
    before += total;
    if (place < chunk.end) visit(place, earlier, counts);
  }
}

// Writes `nodes`, and `degrees` or `starts`. Replaces each node's start among the items by how far
// its edges must move.
template <class Key>
DEVICE void place_nodes(const OrderJob& job, const Sort& items, const Sort& nodes) {
  scan_degrees(job, nodes, [&](u32 place, u64 earlier, u64 counts) {
    u32& start = node_starts(items)[nodes.values[place]];
    store(job.nodes, place, ((const Key*)items.keys)[start] + job.low);
    start = (u32)earlier - start;
    if (job.starts.data) return store(job.starts, place, (u32)earlier);
    u32 degree = (u32)counts, buckets = (earlier + counts) >> 32;
    if (counts >> 32) {
      store(job.degrees, buckets - 1, degree);
      job.bucket_starts[buckets - 1] = place;
    }
    if (place + 1 == nodes.count) {
      job.bucket_starts[buckets] = place + 1;
      job.report->buckets = buckets;
      job.report->buckets_with_edges = buckets - (degree == 0);
    }
  });
}

DEVICE void write_sections(const OrderJob& job) {
  Chunk chunk = own_chunk(job.report->buckets, THREADS);
  for (u32 bucket = chunk.begin + threadIdx.x; bucket < chunk.end; bucket += THREADS) {
    i64 count = job.bucket_starts[bucket + 1] - job.bucket_starts[bucket];
    store(job.node_counts, bucket, count);
    store(job.edge_counts, bucket, count * load(job.degrees, bucket));
  }
}

DEVICE void write_unused_rows(const OrderJob& job) {
  for (u64 row = job.report->nodes + grid_thread(); row <= job.rows; row += grid_threads()) {
    if (row < job.rows) store(job.nodes, row, UNUSED);
    store(job.starts, row, job.edges);
  }
}

constexpr u32 NOWHERE = 0xffffffffu;

// All loads come before the first store, which the compiler would not move them past.
template <class Fetch>
DEVICE void write_column(Column column, const u32 (&places)[ITEMS], Fetch fetch) {
  i64 fetched[ITEMS];
#pragma unroll
  for (u32 item = 0; item < ITEMS; item++) fetched[item] = fetch(item);
#pragma unroll
  for (u32 item = 0; item < ITEMS; item++) {
    if (places[item] != NOWHERE) store(column, places[item], fetched[item]);
  }
}

template <class Key>
DEVICE void write_results(const OrderJob& job, const Sort& items) {
  if (job.starts.data) write_unused_rows(job); else write_sections(job);
  if (job.edges == 0) return;
  u32 nodes_before = sum_of_earlier_blocks(job.block_nodes);
  Chunk chunk = own_chunk(items.count);
  for (u32 tile = chunk.begin; tile < chunk.end; tile += TILE) {
    auto index = [&](u32 item) { return min(tile + tile_index(item), chunk.end - 1); };
    u32 places[ITEMS], values[ITEMS];
    number_nodes<Key>(items, tile, nodes_before, places);
#pragma unroll
    for (u32 item = 0; item < ITEMS; item++) {
      u32 value = items.values[index(item)];
      bool is_edge = (tile + tile_index(item) < chunk.end) & (value != LISTED);
      places[item] = (index(item) + node_starts(items)[places[item]]) | (is_edge ? 0 : NOWHERE);
      values[item] = is_edge ? value : 0;
    }
    auto write_payload = [&](Column column, Column payload) {
      if (payload.data && !job.carries_payload) {
        write_column(column, places, [&](u32 item) { return load(payload, values[item]); });
      } else {
        write_column(column, places, [&](u32 item) { return values[item]; });
      }
    };
    write_payload(job.first_column, job.first_payload);
    if (job.second_column.data) write_payload(job.second_column, job.second_payload);
    if (job.new_keys.data) {
      const Key* keys = (const Key*)items.keys;
      write_column(job.new_keys, places, [&](u32 item) { return keys[index(item)] + job.low; });
    }
  }
}
