// What every way to an order statistic shares. A *mailbox* is one row's messages for one feature.

struct Mailbox {
  Row row;
  u32 feature;
};

// The message of one rank.
struct Found {
  Key key;
  u32 position;
};

// The keys at these positions, or at the last one before `end`.
template <u32 BATCH>
DEVICE void load_keys(const ReduceJob& job, Mailbox mailbox, u32 first, u32 step, u32 end,
                      Key (&keys)[BATCH]) {
  u32 slots[BATCH];
  Real messages[BATCH];
  EACH(item, BATCH) slots[item] = mailbox.row.start + min(first + item * step, end - 1);
  load_messages(job.layout, job.messages, mailbox.feature, slots, messages);
  EACH(item, BATCH) keys[item] = key_of(messages[item]);
}

// Visits every `step`th message of a range of positions, in order.
template <u32 BATCH, class Visit>
DEVICE void visit_keys(const ReduceJob& job, Mailbox mailbox, Range range, u32 step, Visit visit) {
  for (u32 first = range.begin; first < range.end; first += BATCH * step) {
    Key keys[BATCH];
    load_keys(job, mailbox, first, step, range.end, keys);
    EACH(item, BATCH) {
      u32 position = first + item * step;
      visit(keys[item], position, position < range.end);
    }
  }
}

// The sum over the lanes that lie a multiple of `distance` apart. The whole warp calls it.
template <class T>
DEVICE T sum_over_lanes(T total, u32 distance) {
#pragma unroll 1
  for (; distance < 32; distance *= 2) total += __shfl_xor_sync(ALL_LANES, total, distance);
  return total;
}

// As torch.lerp, which is exact at both ends.
DEVICE Real interpolated(Real low, Real high, Real share) {
  return share < Real(0.5) ? low + share * (high - low) : high - (high - low) * (1 - share);
}

// `sum` is that of the ranks from `low` to `high`. Positions are read only if edges are saved.
DEVICE void write_ranked(const ReduceJob& job, const StatisticArrays& statistic, Mailbox mailbox,
                         Found low, Found high, Real sum) {
  u32 kind = statistic.kind;
  Ranks ranks = ranks_of(statistic, mailbox.row.degree, 0);
  Real lowest = message_of(low.key), highest = message_of(high.key), result = sum;
  if (is_one_rank(kind)) result = lowest;
  if (kind == QUANTILE) result = interpolated(lowest, highest, ranks.share);
  if (kind == TRIMMED_MEAN) result = sum / (ranks.high - ranks.low + 1);

  u64 entry = job.layout.nodes[mailbox.row.index] * job.messages.features + mailbox.feature;
  statistic.result[entry] = result;
  if (!statistic.low_edge) return;
  const Index* edges = job.layout.edges + mailbox.row.start;
  statistic.low_edge[entry] = edges[low.position];
  if (has_two_ends(kind)) statistic.high_edge[entry] = edges[high.position];
  if (sums_ranks(kind)) statistic.low[entry] = lowest;
  if (kind == TRIMMED_MEAN) statistic.high[entry] = highest;
}

// The mailboxes of a range of rows, heaviest first.
struct Tier {
  u32 first_row, end_row;
  u64 features, mailboxes;

  DEVICE Tier(const ReduceJob& job, u32 first_row, u32 end_row)
      : first_row(first_row), end_row(end_row), features(job.messages.features) {
    mailboxes = (end_row - first_row) * features;
  }

  DEVICE Mailbox mailbox(const LayoutArrays& layout, u64 number) const {
    u32 rows = number / features;
    return {row_at(layout, end_row - 1 - rows), u32(number - rows * features)};
  }
};
