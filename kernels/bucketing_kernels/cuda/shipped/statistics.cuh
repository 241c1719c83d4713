// What the forward and the backward pass share. contract.py defines each statistic.

typedef NODE_INDEX NodeIndex;  // The type of the forward pass's layout.

// In the order of `KINDS`.
enum Kind {
  SUM, MEAN, MIN, MAX, VAR, STD, MEDIAN, QUANTILE, TOPK_SUM, TRIMMED_MEAN, LOWER, HIGHER, ANY_KIND
};

// Each array has a row for each node. What is kept may have two such tables, one after the other.
struct StatisticArrays {
  u64 kind;
  double setting;
  Real* result;  // In the backward pass, its gradient.
  NodeIndex* edges;
  Real* marks;
};

struct StatisticList {
  StatisticArrays each[MOST_STATISTICS];
  u64 count, num_nodes;
  NodeIndex* degrees;
};

struct MessageArrays {
  const Index* sources;
  const Real* values;
  const Real* weights;
  u64 features, heads;
};

DEVICE u32 head_of(const MessageArrays& messages, u32 column) {
  return column * WIDTH / ((u32)messages.features / (u32)messages.heads);
}

// Never fused with a later addition, so that both passes see the same bits in a message.
DEVICE float weighted(float value, float weight) { return __fmul_rn(value, weight); }
DEVICE double weighted(double value, double weight) { return __dmul_rn(value, weight); }

template <u32 BATCH>
DEVICE void load_weights(const LayoutArrays& layout, const MessageArrays& messages, u32 column,
                         const u32 (&slots)[BATCH], Real (&weights)[BATCH]) {
  const Real* own = messages.weights + head_of(messages, column);
  EACH(item, BATCH) weights[item] = own[(u64)layout.edges[slots[item]] * (u32)messages.heads];
}

template <u32 BATCH>
DEVICE void load_messages(const LayoutArrays& layout, const MessageArrays& messages, u32 column,
                          const u32 (&slots)[BATCH], Pack<Real> (&loaded)[BATCH]) {
  EACH(item, BATCH) {
    Index source = messages.sources[slots[item]];
    loaded[item] = load_pack(messages.values, source, messages.features, column);
  }
  if (!messages.weights) return;
  Real weights[BATCH];
  load_weights(layout, messages, column, slots, weights);
  EACH(item, BATCH) EACH(at, WIDTH) {
    loaded[item].at[at] = weighted(loaded[item].at[at], weights[item]);
  }
}

// An unsigned number that ranks as a message does: both zeros are equal, and all NaN come last.
template <u32 BYTES> struct KeyOfSize { typedef u32 Type; };
template <> struct KeyOfSize<8> { typedef u64 Type; };
typedef KeyOfSize<sizeof(Real)>::Type Key;

constexpr u32 KEY_BITS = 8 * sizeof(Key);
constexpr Key ZERO_KEY = Key(1) << (KEY_BITS - 1), NAN_KEY = ~Key(0);

DEVICE Key key_of(Real message) {
  Key bits;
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
    double place = weighted(setting, (double)last);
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
