// What the kernels of the forward pass share.

struct ReduceJob {
  LayoutArrays layout;
  MessageArrays messages;
  StatisticList statistics;
  double fill;
};

// Part of a call's first kernel. The degrees are zero before it.
DEVICE void write_degrees(const ReduceJob& job) {
  for (u64 index = grid_thread(); index < job.layout.rows; index += grid_threads()) {
    u32 degree = row_at(job.layout, index).degree;
    if (degree) job.statistics.degrees[job.layout.nodes[index]] = degree;
  }
}

// Part of a later kernel.
DEVICE void write_fill(const ReduceJob& job) {
  const StatisticList& statistics = job.statistics;
  u64 features = job.messages.features, columns = features / WIDTH;
  Pack<Real> fill;
  EACH(at, WIDTH) fill.at[at] = job.fill;
  for (u64 item = grid_thread(); item < statistics.num_nodes * columns; item += grid_threads()) {
    u64 node = item / columns;
    if (statistics.degrees[node]) continue;
    for (u32 index = 0; index < statistics.count; index++) {
      store_pack(statistics.each[index].result, node, features, item - node * columns, fill);
    }
  }
}

KERNEL(1) fill_idle_nodes(ReduceJob job) { write_fill(job); }
