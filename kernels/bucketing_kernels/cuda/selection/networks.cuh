// The order statistics of a light node: one thread sorts a mailbox's keys in its registers.
//
// The network is Batcher's odd-even merge sort, of the smallest size that holds the mailbox. Keys
// are sorted without their positions, and a gradient's edge is looked up afterwards.

constexpr u32 LARGEST_NETWORK = 32;

template <u32 SIZE>
DEVICE void order_pair(Key (&keys)[SIZE], u32 lower, u32 upper) {
  Key least = min(keys[lower], keys[upper]);
  keys[upper] = max(keys[lower], keys[upper]);
  keys[lower] = least;
}

// Merges the two sorted halves of every STEPth key among the COUNT from FIRST on.
template <u32 FIRST, u32 COUNT, u32 STEP, u32 SIZE>
DEVICE void merge_halves(Key (&keys)[SIZE]) {
  if constexpr (2 * STEP >= COUNT) {
    order_pair(keys, FIRST, FIRST + STEP);
  } else {
    merge_halves<FIRST, COUNT, 2 * STEP>(keys);
    merge_halves<FIRST + STEP, COUNT, 2 * STEP>(keys);
    EACH(pair, COUNT / (2 * STEP) - 1) {
      order_pair(keys, FIRST + (2 * pair + 1) * STEP, FIRST + (2 * pair + 2) * STEP);
    }
  }
}

template <u32 FIRST, u32 COUNT, u32 SIZE>
DEVICE void sort_keys(Key (&keys)[SIZE]) {
  if constexpr (COUNT > 1) {
    sort_keys<FIRST, COUNT / 2>(keys);
    sort_keys<FIRST + COUNT / 2, COUNT / 2>(keys);
    merge_halves<FIRST, COUNT, 1>(keys);
  }
}

template <u32 SIZE>
DEVICE Found find_rank(const ReduceJob& job, Mailbox mailbox, const Key (&sorted)[SIZE], u32 rank,
                       bool with_position) {
  // Indexing by `rank` would move the keys out of their registers.
  Found found = {0, 0};
  EACH(at, SIZE) found.key = max(found.key, at <= rank ? sorted[at] : 0);
  if (!with_position) return found;
  u32 next_rank = 0;  // That of the next message with this key.
  EACH(at, SIZE) next_rank += sorted[at] < found.key;
  visit_keys<4>(job, mailbox, {0, mailbox.row.degree}, 1, [&](Key key, u32 position, bool is_real) {
    bool is_equal = is_real & (key == found.key);
    found.position = is_equal & (next_rank == rank) ? position : found.position;
    next_rank += is_equal;
  });
  return found;
}

template <u32 SIZE>
DEVICE void rank_by_network(const ReduceJob& job, Mailbox mailbox) {
  constexpr u32 BATCH = SIZE < 16 ? SIZE : 16;
  u32 degree = mailbox.row.degree, nans = 0;
  Key keys[SIZE];
  EACH(batch, SIZE / BATCH) {
    Key loaded[BATCH];
    load_keys(job, mailbox, batch * BATCH, 1, degree, loaded);
    EACH(item, BATCH) {
      bool is_real = batch * BATCH + item < degree;
      nans += is_real & (loaded[item] == NAN_KEY);
      keys[batch * BATCH + item] = loaded[item] | (is_real ? 0 : NAN_KEY);
    }
  }
  sort_keys<0, SIZE>(keys);

  for (u32 index = 0; index < job.statistics.count; index++) {
    const StatisticArrays& statistic = job.statistics.each[index];
    Ranks ranks = ranks_of(statistic, degree, nans);
    bool keeps = statistic.low_edge;
    Found low = find_rank(job, mailbox, keys, ranks.low, keeps), high = low;
    if (has_two_ends(statistic.kind)) high = find_rank(job, mailbox, keys, ranks.high, keeps);
    Real sum = 0;
    if (sums_ranks(statistic.kind)) {
      EACH(at, SIZE) sum += message_of(ranks.low <= at && at <= ranks.high ? keys[at] : ZERO_KEY);
    }
    write_ranked(job, statistic, mailbox, low, high, sum);
  }
}

KERNEL(sizeof(Key) == 4 ? 3 : 1) rank_light_nodes(ReduceJob job) {
  write_degrees(job.layout, job.statistics.degrees);
  Tier tier(job, 0, first_row_above(job.layout, LARGEST_NETWORK));
  for (u64 number = grid_thread(); number < tier.mailboxes; number += grid_threads()) {
    Mailbox mailbox = tier.mailbox(job.layout, number);
    u32 degree = mailbox.row.degree;
    if (degree <= 4) rank_by_network<4>(job, mailbox);
    else if (degree <= 8) rank_by_network<8>(job, mailbox);
    else if (degree <= 16) rank_by_network<16>(job, mailbox);
    else rank_by_network<LARGEST_NETWORK>(job, mailbox);
  }
}
