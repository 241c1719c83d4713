// The order statistics of one call, and their messages. contract.py defines each.
//
// STORED is the type of the values, and REAL the one that is computed in.

typedef REAL Real;

// In the order of `ORDER_STATISTICS`.
enum Kind { MEDIAN, QUANTILE, TOPK_SUM, TRIMMED_MEAN, LOWER, HIGHER };

// Each array has a row for each node. Those after the result are there if they are to be saved.
struct StatisticArrays {
  u64 kind;
  double setting;
  Real* result;
  Index *low_edge, *high_edge;
  Real *low, *high;
};

struct StatisticList {
  StatisticArrays each[MOST_STATISTICS];
  u64 count, num_nodes;
  Index* degrees;
};

struct MessageArrays {
  const Index* sources;
  const STORED* values;
  const Real* weights;
  u64 features, heads;
};

struct ReduceJob {
  LayoutArrays layout;
  MessageArrays messages;
  StatisticList statistics;
  double fill;
};

KERNEL(1) fill_idle_nodes(ReduceJob job) {
  const StatisticList& statistics = job.statistics;
  u64 features = job.messages.features;
  for (u64 item = grid_thread(); item < statistics.num_nodes * features; item += grid_threads()) {
    if (statistics.degrees[item / features]) continue;
    for (u32 index = 0; index < statistics.count; index++) {
      statistics.each[index].result[item] = job.fill;
    }
  }
}

template <u32 BATCH>
DEVICE void load_messages(const LayoutArrays& layout, const MessageArrays& messages, u32 feature,
                          const u32 (&slots)[BATCH], Real (&loaded)[BATCH]) {
  EACH(item, BATCH) {
    Index source = messages.sources[slots[item]];
    loaded[item] = (messages.values + (u64)source * (u32)messages.features)[feature];
  }
  if (!messages.weights) return;
  u32 heads = messages.heads;
  const Real* of_head = messages.weights + feature / ((u32)messages.features / heads);
  Real weights[BATCH];
  EACH(item, BATCH) weights[item] = of_head[(u64)layout.edges[slots[item]] * heads];
  EACH(item, BATCH) loaded[item] = product(loaded[item], weights[item]);
}

// An unsigned number that ranks as a message does: both zeros are equal, and all NaN come last.
template <u32 BYTES> struct KeyOfSize { typedef u32 Type; };
template <> struct KeyOfSize<8> { typedef u64 Type; };
typedef KeyOfSize<sizeof(Real)>::Type Key;

constexpr u32 KEY_BITS = 8 * sizeof(Key);
constexpr Key ZERO_KEY = Key(1) << (KEY_BITS - 1), NAN_KEY = ~Key(0);

DEVICE Key key_of(Real message) {
  Key bits;
  message += Real(0);  // Flushes a denormal, which the slopes take for zero too.
  memcpy(&bits, &message, sizeof bits);
  Key size = bits & ~ZERO_KEY;
  return message != message ? NAN_KEY : bits & ZERO_KEY ? ZERO_KEY - size : ZERO_KEY + size;
}

DEVICE Real message_of(Key key) {
  Key bits = key >= ZERO_KEY ? key - ZERO_KEY : (ZERO_KEY - key) | ZERO_KEY;
  Real message;
  memcpy(&message, &bits, sizeof bits);
  return message;
}

// The lowest and the highest rank that an order statistic uses.
struct Ranks {
  u32 low, high;
  Real share;  // A quantile's way from the one to the other.
};

DEVICE Ranks ranks_of(const StatisticArrays& statistic, u32 degree, u32 nans) {
  u32 last = degree - 1;
  double setting = statistic.setting;
  if (statistic.kind == MEDIAN) {
    u32 rank = nans ? degree - nans : last / 2;
    return {rank, rank, 0};
  }
  if (statistic.kind == QUANTILE || statistic.kind == LOWER || statistic.kind == HIGHER) {
    double place = product(setting, (double)last);
    u32 low = place, high = low + (place > low);
    if (statistic.kind == LOWER) return {low, low, 0};
    if (statistic.kind == HIGHER) return {high, high, 0};
    Real share = place - low;
    return nans ? Ranks{last, last, share} : Ranks{low, high, share};
  }
  if (statistic.kind == TOPK_SUM) return {setting < degree ? degree - (u32)setting : 0, last, 0};
  u32 cut = setting * degree;
  return {cut, last - cut, 0};
}

DEVICE bool is_one_rank(u32 kind) { return kind == MEDIAN || kind == LOWER || kind == HIGHER; }
DEVICE bool sums_ranks(u32 kind) { return kind == TOPK_SUM || kind == TRIMMED_MEAN; }
DEVICE bool has_two_ends(u32 kind) { return kind == QUANTILE || kind == TRIMMED_MEAN; }
