// The entry points: one for each stage, and one that runs all stages in a single block.

#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS, 1024 / THREADS)

KERNEL find_bounds(Job job, Sort items) {
  Bounds bounds = chunk_bounds(job, items.count);
  if (threadIdx.x == 0) ((Bounds*)job.partials)[blockIdx.x] = bounds;
}

KERNEL scan_digits(Sort sort) { scan_digit_row(sort); }

KERNEL find_degrees(Job job, Sort items) {
  u64 largest = measure_degrees(job, items);
  if (threadIdx.x == 0) job.partials[blockIdx.x] = largest;
}

KERNEL find_buckets(Job job, Sort nodes) { count_buckets(job, nodes); }

#define KERNELS_FOR(Key)                                                                \
  KERNEL count_input_##Key(Job job, Sort items) {                                       \
    count_digits(FromInput<Key>{job}, items);                                           \
  }                                                                                     \
  KERNEL scatter_input_##Key(Job job, Sort items) {                                     \
    scatter_digits(FromInput<Key>{job}, items);                                         \
  }                                                                                     \
  KERNEL count_digits_##Key(Sort sort) { count_digits(FromSort<Key>{sort}, sort); }     \
  KERNEL scatter_digits_##Key(Sort sort) { scatter_digits(FromSort<Key>{sort}, sort); } \
  KERNEL count_nodes_##Key(Job job, Sort items) { count_nodes<Key>(job, items); }       \
  KERNEL find_nodes_##Key(Job job, Sort items) { find_nodes<Key>(job, items); }         \
  KERNEL place_nodes_##Key(Job job, Sort items, Sort nodes) {                           \
    place_nodes<Key>(job, items, nodes);                                                \
  }                                                                                     \
  KERNEL write_results_##Key(Job job, Sort items) { write_results<Key>(job, items); }

KERNELS_FOR(u32)
KERNELS_FOR(u64)

template <class Source>
DEVICE void sort_pass_in_block(Source source, Sort& sort) {
  count_digits(source, sort);  // Each thread reads back only the count that it wrote.
  scatter_digits(source, sort);
  __syncthreads();  // The pass is written.
  sort = {sort.spare_keys,   sort.spare_values, sort.keys,   sort.values,
          sort.digit_counts, sort.count,        sort.blocks, sort.shift + DIGIT_BITS};
}

template <class Key>
DEVICE void finish_sort_in_block(Sort& sort, u64 largest_key) {
  while (sort.shift == 0 || (sort.shift < 64 && largest_key >> sort.shift)) {
    sort_pass_in_block(FromSort<Key>{sort}, sort);
  }
}

// A small graph is bound by launches and synchronizations. This needs one of each.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
order_in_block(Job given, Sort items, Sort nodes) {
  Bounds bounds = chunk_bounds(given, items.count);
  Job job = given;  // For sm_100, changing the parameter itself would put it on the stack.
  job.low = bounds.low ^ SIGN;
  job.carries_payload &= bounds.largest_payload < LISTED;
  sort_pass_in_block(FromInput<u64>{job}, items);
  finish_sort_in_block<u64>(items, bounds.high - bounds.low);
  find_nodes<u64>(job, items);
  __syncthreads();  // The starts and the number of nodes are written.

  u64 largest_degree = measure_degrees(job, items);  // Its barriers publish the degrees.
  nodes.keys = items.spare_keys;
  nodes.count = job.report->nodes;
  finish_sort_in_block<u32>(nodes, largest_degree);
  place_nodes<u64>(job, items, nodes);
  __syncthreads();  // Every node is placed.
  write_results<u64>(job, items);
}
