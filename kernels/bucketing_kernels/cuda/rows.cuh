// A layout from CSR offsets, which `job.keys` holds. Only the nodes need sorting.

// Checks the offsets, writes the node sort's keys, and returns the largest degree in this block.
DEVICE u64 measure_offsets(const OrderJob& job, const Sort& nodes) {
  assert(load(job.keys, 0) == 0 && (u64)load(job.keys, nodes.count) == job.edges &&
         "ptr must go from 0 to the number of edges");
  u64 largest = 0;
  for (u64 node = grid_thread(); node < nodes.count; node += grid_threads()) {
    i64 start = load(job.keys, node), end = load(job.keys, node + 1);
    assert(start <= end && "ptr must never fall");
    u64 degree = (u64)end - (u64)start;
    ((u32*)nodes.keys)[node] = degree - 1;
    largest = max(largest, degree);
  }
  return block_max(largest);
}

DEVICE void place_rows(const OrderJob& job, const Sort& nodes) {
  if (grid_thread() == 0) store(job.starts, job.rows, job.edges);
  scan_degrees(job, nodes, [&](u32 row, u64 earlier, u64 counts) {
    if (row >= job.rows) return;
    store(job.nodes, row, (u32)counts ? (i64)nodes.values[row] : UNUSED);
    store(job.starts, row, (u32)earlier);
  });
}

DEVICE void write_offset_edges(const OrderJob& job) {
  Chunk chunk = own_chunk(job.edges, THREADS);
  u32 end = 0;
  i64 distance = 0;
  for (u32 slot = chunk.begin + threadIdx.x; slot < chunk.end; slot += THREADS) {
    if (slot >= end) {
      u32 row = row_with_slot(job.starts, job.rows, slot);
      end = load(job.starts, row + 1);
      distance = load(job.keys, load(job.nodes, row)) - load(job.starts, row);
    }
    store(job.first_column, slot, slot + distance);
  }
}
