// The backward pass of every statistic.
//
// A message's *slope* is the sum of what each statistic of its node passes back to it. It is
// worked out anew wherever it is needed, so no array has one for each edge and feature. The
// gradient of the values is a fold of slopes over the layout by source, which shares hubs as the
// forward pass does. That of a weight is a dot product over the features of its head.

struct BackwardJob {
  LayoutArrays layout;     // By source. Without `starts`, slot i has edge i and source i.
  MessageArrays messages;  // Without `sources`, and without `values` if no slope reads them.
  StatisticList statistics;
  const NodeIndex* receivers;
  Real* gradients;
  u64 adds;   // Whether `gradients` holds those of other statistics already.
  u64 lanes;  // How many share a dot product: a power of two, up to 32.
};

// A message that no statistic uses passes nothing on, even times an infinite value or weight.
struct Slopes {
  Pack<Real> amounts;
  bool is_used[WIDTH];

  DEVICE void add(u32 at, bool is_wanted, Real amount) {
    amounts.at[at] += is_wanted ? amount : 0;
    is_used[at] |= is_wanted;
  }

  DEVICE Real times(u32 at, Real factor) const { return is_used[at] ? amounts.at[at] * factor : 0; }
};

DEVICE bool ranks_before(Real message, NodeIndex edge, Real other, NodeIndex other_edge) {
  Key key = key_of(message), other_key = key_of(other);
  return (key < other_key) | ((key == other_key) & (edge < other_edge));
}

// With a KIND, the job has one statistic of that kind. Then nothing branches, and the loads for
// several slots can be in flight together.
template <u32 KIND>
DEVICE Slopes slopes_of(const BackwardJob& job, u32 slot, u32 column, Pack<Real> message) {
  const StatisticList& statistics = job.statistics;
  NodeIndex node = job.receivers[slot];
  auto own_edge = [&] { return job.layout.starts ? (NodeIndex)job.layout.edges[slot] : slot; };
  auto at_node = [&](auto* tables, u32 table) {
    return load_pack(tables, table * statistics.num_nodes + node, job.messages.features, column);
  };
  Slopes slopes = {};
  for (u32 index = 0; index < (KIND == ANY_KIND ? statistics.count : 1); index++) {
    const StatisticArrays& statistic = statistics.each[index];
    u32 kind = KIND == ANY_KIND ? statistic.kind : KIND;
    Pack<Real> upstream = at_node(statistic.result, 0);
    u32 degree = statistics.degrees[node];
    if (kind == SUM || kind == MEAN) {
      Real share = kind == SUM ? 1 : Real(1) / degree;
      EACH(at, WIDTH) slopes.add(at, true, upstream.at[at] * share);
    } else if (kind == MIN || kind == MAX || is_one_rank(kind)) {
      Pack<NodeIndex> chosen = at_node(statistic.edges, 0);
      NodeIndex edge = own_edge();
      EACH(at, WIDTH) slopes.add(at, edge == chosen.at[at], upstream.at[at]);
    } else if (kind == VAR || kind == STD) {
      Pack<Real> mean = at_node(statistic.marks, 0);
      Pack<Real> deviation = at_node(statistic.marks, kind == STD);
      EACH(at, WIDTH) {
        Real divisor = degree * (kind == STD ? deviation.at[at] : Real(0.5));
        slopes.add(at, divisor != 0, upstream.at[at] * ((message.at[at] - mean.at[at]) / divisor));
      }
    } else {
      bool is_two_ended = has_two_ends(kind);
      Pack<NodeIndex> low = at_node(statistic.edges, 0);
      Pack<NodeIndex> high = at_node(statistic.edges, is_two_ended);
      NodeIndex edge = own_edge();
      Ranks ranks = ranks_of(statistic, degree, 0);
      if (kind == QUANTILE) {
        EACH(at, WIDTH) {
          bool is_low = edge == low.at[at], is_high = edge == high.at[at];
          Real share = is_low & is_high ? 1 : is_low ? 1 - ranks.share : ranks.share;
          slopes.add(at, is_low | is_high, upstream.at[at] * share);
        }
        continue;
      }
      Pack<Real> lowest = at_node(statistic.marks, 0);
      Pack<Real> highest = at_node(statistic.marks, is_two_ended);
      Real share = kind == TOPK_SUM ? 1 : Real(1) / (ranks.high - ranks.low + 1);
      EACH(at, WIDTH) {
        bool is_below = ranks_before(message.at[at], edge, lowest.at[at], low.at[at]);
        bool is_above = ranks_before(highest.at[at], high.at[at], message.at[at], edge);
        slopes.add(at, !(is_below | (is_two_ended & is_above)), upstream.at[at] * share);
      }
    }
  }
  return slopes;
}

// Without values, any row will do. A branch around the load would cost registers.
DEVICE Pack<Real> value_of(const BackwardJob& job, u64 source, u32 column) {
  const Real* values = job.messages.values;
  return load_pack(values ? values : job.statistics.each[0].result, values ? source : 0,
                   job.messages.features, column);
}

DEVICE Pack<Real> message_from(const BackwardJob& job, Pack<Real> value, Real weight) {
  if (job.messages.weights) EACH(at, WIDTH) value.at[at] = weighted(value.at[at], weight);
  return value;
}

// What one slot passes back to its row of the values.
template <u32 KIND>
DEVICE Sum return_of(const BackwardJob& job, u32 slot, u32 column, Pack<Real> value, Real weight) {
  Slopes slopes = slopes_of<KIND>(job, slot, column, message_from(job, value, weight));
  Sum sum;
  EACH(at, WIDTH) sum.total.at[at] = slopes.times(at, weight);
  return sum;
}

DEVICE void write_return(const BackwardJob& job, u64 source, u32 column, Sum sum) {
  u64 features = job.messages.features;
  if (job.adds) sum = merge(Sum{load_pack(job.gradients, source, features, column)}, sum);
  store_pack(job.gradients, source, features, column, sum.total);
}

template <u32 KIND>
struct ReturnFold {
  typedef Sum State;
  static constexpr u32 BATCH = KIND == ANY_KIND ? 1 : 4;

  const BackwardJob& job;
  Index source;
  u32 column;
  Pack<Real> value;

  DEVICE ReturnFold(const BackwardJob& job, Row row, u32 column)
      : job(job), source(job.layout.nodes[row.index]), column(column) {
    value = value_of(job, source, column);
  }

  DEVICE void read(const u32 (&slots)[BATCH], Sum (&sums)[BATCH]) const {
    Real weights[BATCH];
    EACH(item, BATCH) weights[item] = 1;
    if (job.messages.weights) load_weights(job.layout, job.messages, column, slots, weights);
    EACH(item, BATCH) sums[item] = return_of<KIND>(job, slots[item], column, value, weights[item]);
  }

  DEVICE void finish(Sum sum) const { write_return(job, source, column, sum); }
};

template <u32 KIND>
DEVICE void fold_returns(const BackwardJob& job, const FoldPass& pass) {
  fold_pass<ReturnFold<KIND>, true>(job, pass);
}

KERNEL(2) return_sum(BackwardJob job, FoldPass pass) { fold_returns<SUM>(job, pass); }
KERNEL(2) return_mean(BackwardJob job, FoldPass pass) { fold_returns<MEAN>(job, pass); }
KERNEL(2) return_chosen(BackwardJob job, FoldPass pass) { fold_returns<MAX>(job, pass); }
KERNEL(2) return_any(BackwardJob job, FoldPass pass) { fold_returns<ANY_KIND>(job, pass); }

KERNEL(1) merge_returns(BackwardJob job, FoldPass pass) {
  fold_pass<ReturnFold<SUM>, false>(job, pass);
}

KERNEL(2) return_to_edges(BackwardJob job) {
  const MessageArrays& messages = job.messages;
  u64 columns = messages.features / WIDTH;
  for (u64 item = grid_thread(); item < job.layout.slots * columns; item += grid_threads()) {
    u32 edge = item / columns, column = item - edge * columns;
    Pack<Real> value = value_of(job, edge, column);
    Real weight = 1;
    if (messages.weights) {
      weight = messages.weights[edge * messages.heads + head_of(messages, column)];
    }
    write_return(job, edge, column, return_of<ANY_KIND>(job, edge, column, value, weight));
  }
}

// Lanes take one head of RUN consecutive slots, which need only one search for their source.
template <u32 KIND>
DEVICE void find_weight_gradients(const BackwardJob& job) {
  const LayoutArrays& layout = job.layout;
  const MessageArrays& messages = job.messages;
  u32 lanes = job.lanes, columns = messages.features / messages.heads / WIDTH;
  u64 items = (layout.slots + RUN - 1) / RUN * messages.heads * lanes;
  // Whole warps take each turn, since they shuffle. Lanes beyond the end repeat the last item.
  for (u64 item = grid_thread(); item - lane() < items; item += grid_threads()) {
    u64 unit = min(item, items - 1) / lanes;
    u32 head = unit % messages.heads, first = unit / messages.heads * RUN;
    u32 row = layout.starts ? row_with(layout, first).index : 0;
    for (u32 wanted = first; wanted < first + RUN; wanted++) {
      u32 slot = min(wanted, (u32)layout.slots - 1);
      u64 source = slot, edge = slot;
      if (layout.starts) {
        row += (u32)layout.starts[row + 1] <= slot;
        source = layout.nodes[row];
        edge = layout.edges[slot];
      }
      u64 entry = edge * messages.heads + head;
      Real weight = messages.weights[entry], dot = 0;
      for (u32 own = lane() % lanes; own < columns; own += lanes) {
        u32 column = head * columns + own;
        Pack<Real> value = load_pack(messages.values, source, messages.features, column);
        Slopes slopes = slopes_of<KIND>(job, slot, column, message_from(job, value, weight));
        EACH(at, WIDTH) dot += slopes.times(at, value.at[at]);
      }
      for (u32 step = 1; step < lanes; step *= 2) dot += __shfl_xor_sync(ALL_LANES, dot, step);
      if (item < items && slot == wanted && lane() % lanes == 0) {
        job.gradients[entry] = job.adds ? job.gradients[entry] + dot : dot;
      }
    }
  }
}

KERNEL(2) weigh_sum(BackwardJob job) { find_weight_gradients<SUM>(job); }
KERNEL(2) weigh_any(BackwardJob job) { find_weight_gradients<ANY_KIND>(job); }
