// The scheduler's entry points: one for each stage, and two that run all stages of a job.

#define STAGE KERNEL(1024 / THREADS)

STAGE find_bounds(OrderJob job, Sort items) {
  Bounds bounds = chunk_bounds(job, items.count);
  if (threadIdx.x == 0) ((Bounds*)job.partials)[blockIdx.x] = bounds;
}

STAGE scan_digits(Sort sort) { scan_digit_rows(sort); }

STAGE find_degrees(OrderJob job, Sort items) {
  u64 largest = measure_degrees(job, items);
  if (threadIdx.x == 0) atomicMax(&job.report->largest_degree, largest);
}

STAGE count_degree_digits(Sort given) {
  Sort nodes = with_count(given);
  count_digits(FromSort<u32>{nodes}, nodes);
}

STAGE scatter_degree_digits(Sort given) {
  Sort nodes = with_count(given);
  scatter_digits(FromSort<u32>{nodes}, nodes);
}

STAGE find_buckets(OrderJob job, Sort nodes) { count_buckets(job, with_count(nodes)); }

#define STAGES_FOR(Key)                                                                \
  STAGE count_input_##Key(OrderJob job, Sort items) {                                  \
    count_digits(FromInput<Key>{job}, items);                                          \
  }                                                                                    \
  STAGE scatter_input_##Key(OrderJob job, Sort items) {                                \
    scatter_digits(FromInput<Key>{job}, items);                                        \
  }                                                                                    \
  STAGE count_digits_##Key(Sort sort) { count_digits(FromSort<Key>{sort}, sort); }     \
  STAGE scatter_digits_##Key(Sort sort) { scatter_digits(FromSort<Key>{sort}, sort); } \
  STAGE count_nodes_##Key(OrderJob job, Sort items) { count_nodes<Key>(job, items); }  \
  STAGE find_nodes_##Key(OrderJob job, Sort items) { find_nodes<Key>(job, items); }    \
  STAGE place_nodes_##Key(OrderJob job, Sort items, Sort nodes) {                      \
    place_nodes<Key>(job, items, with_count(nodes));                                   \
  }                                                                                    \
  STAGE write_results_##Key(OrderJob job, Sort items) { write_results<Key>(job, items); }

STAGES_FOR(u32)
STAGES_FOR(u64)

// The largest of the values that the blocks bring. `partials` must not be in use.
DEVICE u64 grid_max(u64 largest, u64* partials, u32* arrivals) {
  if (threadIdx.x == 0) partials[blockIdx.x] = largest;
  grid_barrier(arrivals);  // All blocks have brought their value.
  for (u32 block = threadIdx.x; block < gridDim.x; block += THREADS) {
    largest = max(largest, partials[block]);
  }
  return block_max(largest);
}

template <class Source>
DEVICE void sort_pass_in_grid(Source source, Sort& sort, u32* arrivals) {
  count_digits(source, sort);
  if (gridDim.x > 1) {  // In a single block, each thread reads back only the count that it wrote.
    grid_barrier(arrivals);  // The digits are counted.
    scan_digit_rows(sort);
    grid_barrier(arrivals);  // The counts are summed.
  }
  scatter_digits(source, sort);
  grid_barrier(arrivals);  // The pass is written.
  sort = {sort.spare_keys,   sort.spare_values, sort.keys,   sort.values,
          sort.digit_counts, sort.count,        sort.blocks, sort.shift + DIGIT_BITS};
}

template <class Key>
DEVICE void finish_sort_in_grid(Sort& sort, u64 largest_key, u32* arrivals) {
  while (sort.shift == 0 || (sort.shift < 64 && largest_key >> sort.shift)) {
    sort_pass_in_grid(FromSort<Key>{sort}, sort, arrivals);
  }
}

// Leaves the nodes sorted by degree, and their sums ready for `scan_degrees`.
DEVICE void sort_nodes_in_grid(const OrderJob& job, Sort& nodes, u64 largest_in_block) {
  u64 largest_degree = grid_max(largest_in_block, job.partials, job.arrivals);
  finish_sort_in_grid<u32>(nodes, largest_degree, job.arrivals);
  if (gridDim.x == 1) return;
  count_buckets(job, nodes);
  grid_barrier(job.arrivals);  // Every block has summed its degrees.
}

// Up to a few million edges, a launch for each stage would take longer than the stages do.
KERNEL(1) order_in_grid(OrderJob given, Sort items, Sort nodes) {
  OrderJob job = given;  // For sm_100, changing the parameter itself would put it on the stack.
  Bounds bounds = chunk_bounds(given, items.count);
  u64 low = ~grid_max(~bounds.low, job.partials, job.arrivals);
  u64 high = grid_max(bounds.high, job.partials + gridDim.x, job.arrivals);
  job.low = low ^ SIGN;
  if (job.carries_payload) {
    u64* partials = job.partials + 2 * gridDim.x;
    job.carries_payload = grid_max(bounds.largest_payload, partials, job.arrivals) < LISTED;
  }
  sort_pass_in_grid(FromInput<u64>{job}, items, job.arrivals);
  finish_sort_in_grid<u64>(items, high - low, job.arrivals);
  if (gridDim.x > 1) {
    count_nodes<u64>(job, items);
    grid_barrier(job.arrivals);  // Every block has counted its nodes.
  }
  find_nodes<u64>(job, items);
  grid_barrier(job.arrivals);  // The starts and the number of nodes are written.

  nodes.keys = items.spare_keys;
  nodes.count = job.report->nodes;
  sort_nodes_in_grid(job, nodes, measure_degrees(job, items));
  place_nodes<u64>(job, items, nodes);
  grid_barrier(job.arrivals);  // Every node is placed.
  write_results<u64>(job, items);
}

KERNEL(1) lay_out_offsets(OrderJob job, Sort given) {
  Sort nodes = given;
  sort_nodes_in_grid(job, nodes, measure_offsets(job, nodes));
  place_rows(job, nodes);
  grid_barrier(job.arrivals);  // Every row is placed.
  write_offset_edges(job);
}
