// From items sorted by id to buckets.
//
// A run of equal keys is one node: its edges in input order, then its LISTED items. The nodes are
// sorted by degree, a scan gives each its place, and the edges move there. Work is shared out by
// item, not by node, so that a hub does not hold up one block.
//
// The item sort's spare arrays are free by now. Its spare values become `node_starts`, and its
// spare keys become the keys of the node sort: each degree minus one, so that zero sorts last.

DEVICE u32* node_starts(const Sort& items) { return items.spare_values; }

template <class Key>
DEVICE bool begins_run(const Key* keys, u32 index) {
  return index == 0 || keys[index] != keys[index - 1];
}

template <class Key>
DEVICE void count_nodes(const Job& job, const Sort& items) {
  u32 count = 0;
  Chunk chunk = own_chunk(items.count);
  for (u32 tile = chunk.begin; tile < chunk.end; tile += TILE) {
#pragma unroll
    for (u32 item = 0; item < ITEMS; item++) {
      u32 index = tile + tile_index(item);
      count += index < chunk.end && begins_run((const Key*)items.keys, index);
    }
  }
  count = block_sum(count);
  if (threadIdx.x == 0) job.block_nodes[blockIdx.x] = count;
}

// Calls `visit(index, value, node, is_first)` for each sorted item of this block's chunk.
template <class Key, class Visit>
DEVICE void visit_items(const Job& job, const Sort& items, Visit visit) {
  u32 nodes_before = sum_of_earlier_blocks(job.block_nodes);
  Chunk chunk = own_chunk(items.count);
  for (u32 tile = chunk.begin; tile < chunk.end; tile += TILE) {
    u32 values[ITEMS], firsts[ITEMS], in_warp = 0, in_tile;
#pragma unroll
    for (u32 item = 0; item < ITEMS; item++) {
      u32 index = tile + tile_index(item);
      values[item] = index < chunk.end ? items.values[index] : 0;
      firsts[item] = index < chunk.end && begins_run((const Key*)items.keys, index);
    }
#pragma unroll
    for (u32 item = 0; item < ITEMS; item++) {
      firsts[item] = __ballot_sync(ALL_LANES, firsts[item]);
      in_warp += __popc(firsts[item]);
    }
    u32 begun = nodes_before + sum_of_earlier_warps(in_warp, in_tile);
    nodes_before += in_tile;
#pragma unroll
    for (u32 item = 0; item < ITEMS; item++) {
      u32 index = tile + tile_index(item), is_first = firsts[item] >> lane() & 1;
      u32 node = begun + __popc(firsts[item] & lower_lanes()) + is_first - 1;
      if (index < chunk.end) visit(index, values[item], node, is_first);
      begun += __popc(firsts[item]);
    }
  }
}

template <class Key>
DEVICE void find_nodes(const Job& job, const Sort& items) {
  visit_items<Key>(job, items, [&](u32 index, u32, u32 node, bool is_first) {
    if (is_first) node_starts(items)[node] = index;
    if (index + 1 == items.count) {
      node_starts(items)[node + 1] = index + 1;
      job.report->nodes = node + 1;
    }
  });
}

// Writes the node sort's keys, and returns the largest degree that this block saw.
DEVICE u64 measure_degrees(const Job& job, const Sort& items) {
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
  const u32* keys = (const u32*)nodes.keys;
  return (u64)begins_run(keys, place) << 32 | (keys[place] + 1);
}

DEVICE void count_buckets(const Job& job, const Sort& nodes) {
  u64 sum = 0;
  Chunk chunk = own_chunk(nodes.count, THREADS);
  for (u32 place = chunk.begin + threadIdx.x; place < chunk.end; place += THREADS) {
    sum += bucket_and_degree(nodes, place);
  }
  sum = block_sum(sum);
  if (threadIdx.x == 0) job.partials[blockIdx.x] = sum;
}

// Writes `nodes` and `degrees`, and replaces each node's start by how far its edges must move.
template <class Key>
DEVICE void place_nodes(const Job& job, const Sort& items, const Sort& nodes) {
  u64 before = sum_of_earlier_blocks(job.partials), total;
  Chunk chunk = own_chunk(nodes.count, THREADS);
  for (u32 first = chunk.begin; first < chunk.end; first += THREADS) {
    u32 place = first + threadIdx.x;
    u64 own = place < chunk.end ? bucket_and_degree(nodes, place) : 0;
    u64 earlier = before + block_exclusive_sum(own, total);
    before += total;
    if (place >= chunk.end) continue;

    u32& start = node_starts(items)[nodes.values[place]];
    store(job.nodes, place, ((const Key*)items.keys)[start] + job.low);
    start = (u32)earlier - start;
    u32 degree = (u32)own, buckets = (earlier + own) >> 32;
    if (own >> 32) {
      store(job.degrees, buckets - 1, degree);
      job.bucket_starts[buckets - 1] = place;
    }
    if (place + 1 == nodes.count) {
      job.bucket_starts[buckets] = place + 1;
      job.report->buckets = buckets;
      job.report->buckets_with_edges = buckets - (degree == 0);
    }
  }
}

DEVICE void write_sections(const Job& job) {
  Chunk chunk = own_chunk(job.report->buckets, THREADS);
  for (u32 bucket = chunk.begin + threadIdx.x; bucket < chunk.end; bucket += THREADS) {
    i64 count = job.bucket_starts[bucket + 1] - job.bucket_starts[bucket];
    store(job.node_counts, bucket, count);
    store(job.edge_counts, bucket, count * load(job.degrees, bucket));
  }
}

DEVICE i64 payload_at(Column payload, u32 position) {
  return payload.data ? load(payload, position) : position;
}

template <class Key>
DEVICE void write_results(const Job& job, const Sort& items) {
  write_sections(job);
  visit_items<Key>(job, items, [&](u32 index, u32 value, u32 node, bool) {
    if (value == LISTED) return;
    u32 place = index + node_starts(items)[node];
    i64 first = job.carries_payload ? value : payload_at(job.first_payload, value);
    if (job.second_column.data) store(job.second_column, place, payload_at(job.second_payload, value));
    if (job.new_keys.data) store(job.new_keys, place, ((const Key*)items.keys)[index] + job.low);
    store(job.first_column, place, first);
  });
}
