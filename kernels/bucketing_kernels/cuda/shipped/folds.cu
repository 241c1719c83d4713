// sum, mean, min, max, var and std, any number of them from one pass over the messages.

struct Extremes {
  Pack<Real> least, most;
  Pack<u32> least_slot, most_slot;
};

// The first NaN wins, and else the first of equal messages.
DEVICE void keep_winner(Real& held, u32& held_slot, Real rival, u32 rival_slot, bool holds_out) {
  bool is_beaten = (held == held) & !holds_out;
  held = is_beaten ? rival : held;
  held_slot = is_beaten ? rival_slot : held_slot;
}

DEVICE Extremes merge(Extremes earlier, const Extremes& later) {
  EACH(at, WIDTH) {
    Real &least = earlier.least.at[at], &most = earlier.most.at[at];
    Real low = later.least.at[at], high = later.most.at[at];
    keep_winner(least, earlier.least_slot.at[at], low, later.least_slot.at[at], least <= low);
    keep_winner(most, earlier.most_slot.at[at], high, later.most_slot.at[at], most >= high);
  }
  return earlier;
}

// Of the messages minus their row's first, which keeps the digits of a spread far from zero.
struct Moments {
  Pack<Real> mean, squares;
  u32 count;
};

DEVICE Moments merge(Moments earlier, const Moments& later) {
  u32 count = earlier.count + later.count;
  Real share = Real(later.count) / count, pairs = earlier.count * share;
  EACH(at, WIDTH) {
    Real step = later.mean.at[at] - earlier.mean.at[at];
    earlier.mean.at[at] += step * share;
    earlier.squares.at[at] += later.squares.at[at] + step * pairs * step;
  }
  earlier.count = count;
  return earlier;
}

struct Everything {
  Sum sum;
  Extremes extremes;
  Moments moments;
};

DEVICE Everything merge(const Everything& earlier, const Everything& later) {
  return {merge(earlier.sum, later.sum), merge(earlier.extremes, later.extremes),
          merge(earlier.moments, later.moments)};
}

template <class FoldedState>
struct StatisticsFold {
  typedef FoldedState State;
  static constexpr u32 BATCH = 4;

  const ReduceJob& job;
  Row row;
  u32 column;
  Pack<Real> origin[1];  // The compiler drops it where no moments are wanted.

  DEVICE StatisticsFold(const ReduceJob& job, Row row, u32 column)
      : job(job), row(row), column(column) {
    load_messages(job.layout, job.messages, column, {row.start}, origin);
  }

  DEVICE void read(const u32 (&slots)[BATCH], State (&states)[BATCH]) const {
    Pack<Real> messages[BATCH];
    load_messages(job.layout, job.messages, column, slots, messages);
    EACH(item, BATCH) begin(states[item], messages[item], slots[item]);
  }

  DEVICE void begin(Sum& sum, Pack<Real> message, u32) const { sum = {message}; }

  DEVICE void begin(Extremes& extremes, Pack<Real> message, u32 slot) const {
    extremes.least = extremes.most = message;
    EACH(at, WIDTH) extremes.least_slot.at[at] = extremes.most_slot.at[at] = slot;
  }

  DEVICE void begin(Everything& all, Pack<Real> message, u32 slot) const {
    begin(all.sum, message, slot);
    begin(all.extremes, message, slot);
    all.moments.count = 1;
    EACH(at, WIDTH) {
      Real shifted = all.moments.mean.at[at] = message.at[at] - origin[0].at[at];
      all.moments.squares.at[at] = shifted - shifted;  // NaN unless the message is finite.
    }
  }

  DEVICE void finish(const State& state) const {
    for (u32 index = 0; index < job.statistics.count; index++) {
      write(job.statistics.each[index], state);
    }
  }

  template <class T>
  DEVICE void put(T* tables, u32 table, Pack<T> pack) const {
    u64 place = table * job.statistics.num_nodes + job.layout.nodes[row.index];
    store_pack(tables, place, job.messages.features, column, pack);
  }

  DEVICE void write(const StatisticArrays& statistic, Sum sum) const {
    if (statistic.kind == MEAN) EACH(at, WIDTH) sum.total.at[at] /= row.degree;
    put(statistic.result, 0, sum.total);
  }

  DEVICE void write(const StatisticArrays& statistic, const Extremes& extremes) const {
    if (statistic.kind == MIN) write_chosen(statistic, extremes.least, extremes.least_slot);
    else write_chosen(statistic, extremes.most, extremes.most_slot);
  }

  DEVICE void write_chosen(const StatisticArrays& statistic, Pack<Real> chosen,
                           Pack<u32> slots) const {
    put(statistic.result, 0, chosen);
    if (!statistic.edges) return;
    Pack<NodeIndex> edges;
    EACH(at, WIDTH) edges.at[at] = job.layout.edges[slots.at[at]];
    put(statistic.edges, 0, edges);
  }

  DEVICE void write(const StatisticArrays& statistic, Moments moments) const {
    Pack<Real> result;
    EACH(at, WIDTH) {
      Real variance = moments.squares.at[at] / row.degree;
      result.at[at] = statistic.kind == STD ? sqrt(variance) : variance;
      moments.mean.at[at] += origin[0].at[at];
    }
    put(statistic.result, 0, result);
    if (!statistic.marks) return;
    put(statistic.marks, 0, moments.mean);
    if (statistic.kind == STD) put(statistic.marks, 1, result);
  }

  DEVICE void write(const StatisticArrays& statistic, const Everything& all) const {
    if (statistic.kind == SUM || statistic.kind == MEAN) write(statistic, all.sum);
    else if (statistic.kind == MIN || statistic.kind == MAX) write(statistic, all.extremes);
    else write(statistic, all.moments);
  }
};

// The host makes room for this many packs in each piece.
static_assert(sizeof(Sum) == sizeof(Pack<Real>));
static_assert(sizeof(Extremes) <= 4 * sizeof(Pack<Real>));
static_assert(sizeof(Everything) <= 8 * sizeof(Pack<Real>));

template <class State>
DEVICE void fold_messages(const ReduceJob& job, const FoldPass& pass) {
  write_degrees(job);
  fold_pass<StatisticsFold<State>, true>(job, pass);
}

template <class State>
DEVICE void merge_pieces(const ReduceJob& job, const FoldPass& pass) {
  fold_pass<StatisticsFold<State>, false>(job, pass);
  bool is_last_pass = job.layout.slots >> pass.chunk_bits < 2;
  if (is_last_pass) write_fill(job);
}

KERNEL(2) fold_sums(ReduceJob job, FoldPass pass) { fold_messages<Sum>(job, pass); }
KERNEL(1) merge_sums(ReduceJob job, FoldPass pass) { merge_pieces<Sum>(job, pass); }
KERNEL(2) fold_extremes(ReduceJob job, FoldPass pass) { fold_messages<Extremes>(job, pass); }
KERNEL(1) merge_extremes(ReduceJob job, FoldPass pass) { merge_pieces<Extremes>(job, pass); }
KERNEL(2) fold_everything(ReduceJob job, FoldPass pass) { fold_messages<Everything>(job, pass); }
KERNEL(1) merge_everything(ReduceJob job, FoldPass pass) { merge_pieces<Everything>(job, pass); }
