// Kernels in which each element stands alone.

struct Fill {
  Column array;
  u64 count, bits;
};

KERNEL(1) fill(Fill job) {
  for (u64 at = grid_thread(); at < job.count; at += grid_threads()) store(job.array, at, job.bits);
}

struct SlotJob {
  Column nodes, starts, edges;  // A layout.
  Column ids, result;           // One for each edge.
  u64 rows, slots, limit;
};

KERNEL(1) find_receivers(SlotJob job) {
  for (u64 slot = grid_thread(); slot < job.slots; slot += grid_threads()) {
    u32 row = row_with_slot(job.starts, job.rows, slot);
    store(job.result, load(job.edges, slot), load(job.nodes, row));
  }
}

KERNEL(1) put_in_slot_order(SlotJob job) {
  for (u64 slot = grid_thread(); slot < job.slots; slot += grid_threads()) {
    i64 id = load(job.ids, load(job.edges, slot));
    assert((u64)id < job.limit && "gather holds a row that the values do not have");
    store(job.result, slot, id);
  }
}

struct FlagSearch {
  const int* flags;
  u64 count;
  u64* first;  // At least `count` at the launch.
};

KERNEL(1) find_first_flag(FlagSearch job) {
  for (u64 at = grid_thread(); at < job.count; at += grid_threads()) {
    if (job.flags[at]) atomicMin(job.first, at);
  }
}
