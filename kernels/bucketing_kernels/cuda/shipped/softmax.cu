// Softmax over each node's edges, and its gradient. A column is one head.
//
// Both fold a row into a total, and then give each edge a result that depends on it. A light row's
// thread does so at once. A hub's total is stored, and a last launch spreads it over the chunks.

static_assert(WIDTH == 1, "a thread has one head");

struct SoftmaxJob {
  LayoutArrays layout;
  const Real* inputs;  // The scores or, for the gradient, the shares.
  const Real* upstream;
  Real* results;
  void* totals;        // Of the hubs, each at its first window.
  u64 heads, chunk_bits;
};

struct Exponentials {
  Real largest, sum;  // The sum of exp(score - largest).
};

DEVICE Exponentials merge(Exponentials earlier, Exponentials later) {
  bool rises = later.largest > earlier.largest;
  Exponentials high = rises ? later : earlier, low = rises ? earlier : later;
  Real scale = low.largest == high.largest ? 1 : exp(low.largest - high.largest);
  return {high.largest, high.sum + low.sum * scale};
}

struct Shares {
  typedef Exponentials State;

  // As in torch, -inf counts for nothing, and +inf makes the whole row NaN.
  DEVICE static State begin(const SoftmaxJob& job, u64 entry) {
    Real score = job.inputs[entry], zero_if_finite = score - score;
    return {score, score < 0 && zero_if_finite != 0 ? 0 : 1 + zero_if_finite};
  }

  DEVICE static Real result(const SoftmaxJob& job, u64 entry, State total) {
    return exp(job.inputs[entry] - total.largest) / total.sum;
  }
};

struct ScoreGradients {
  typedef Sum State;

  DEVICE static State begin(const SoftmaxJob& job, u64 entry) {
    return {{{job.inputs[entry] * job.upstream[entry]}}};
  }

  DEVICE static Real result(const SoftmaxJob& job, u64 entry, State expected) {
    return job.inputs[entry] * (job.upstream[entry] - expected.total.at[0]);
  }
};

template <class Rule>
struct SoftmaxFold {
  typedef typename Rule::State State;
  static constexpr u32 BATCH = 4;

  const SoftmaxJob& job;
  Row row;
  u32 head;

  DEVICE SoftmaxFold(const SoftmaxJob& job, Row row, u32 head) : job(job), row(row), head(head) {}

  DEVICE u64 entry(u32 slot) const { return job.layout.edges[slot] * job.heads + head; }

  DEVICE State& hub_total() const {
    return ((State*)job.totals)[(row.start >> job.chunk_bits) * job.heads + head];
  }

  DEVICE void read(const u32 (&slots)[BATCH], State (&states)[BATCH]) const {
    EACH(item, BATCH) states[item] = Rule::begin(job, entry(slots[item]));
  }

  DEVICE void finish(State total) const {
    if (row.degree >> job.chunk_bits >= 2) hub_total() = total;
    else spread({row.start, row.start + row.degree}, total);
  }

  // All loads of a batch come before its first store, which the compiler would not move them past.
  DEVICE void spread(Range slots, State total) const {
    for (u32 first = slots.begin; first < slots.end; first += BATCH) {
      u64 entries[BATCH];
      Real results[BATCH];
      EACH(item, BATCH) entries[item] = entry(min(first + item, slots.end - 1));
      EACH(item, BATCH) results[item] = Rule::result(job, entries[item], total);
      EACH(item, BATCH) job.results[entries[item]] = results[item];
    }
  }
};

template <class Rule>
DEVICE void spread_over_hubs(const SoftmaxJob& job) {
  u64 items = (job.layout.slots >> job.chunk_bits) * job.heads;
  for (u64 item = grid_thread(); item < items; item += grid_threads()) {
    Window window(job.layout, item / job.heads, job.chunk_bits);
    if (!window.is_of_hub()) continue;
    SoftmaxFold<Rule> fold(job, window.row, item % job.heads);
    fold.spread(window.share(window.row.start, window.row.degree), fold.hub_total());
  }
}

template <class Rule, bool IS_FIRST>
DEVICE void softmax_pass(const SoftmaxJob& job, const FoldPass& pass) {
  fold_pass<SoftmaxFold<Rule>, IS_FIRST>(job, pass);
}

KERNEL(2) fold_shares(SoftmaxJob job, FoldPass pass) { softmax_pass<Shares, true>(job, pass); }
KERNEL(1) merge_shares(SoftmaxJob job, FoldPass pass) { softmax_pass<Shares, false>(job, pass); }
KERNEL(2) spread_shares(SoftmaxJob job) { spread_over_hubs<Shares>(job); }

KERNEL(2) fold_score_gradients(SoftmaxJob job, FoldPass pass) {
  softmax_pass<ScoreGradients, true>(job, pass);
}

KERNEL(1) merge_score_gradients(SoftmaxJob job, FoldPass pass) {
  softmax_pass<ScoreGradients, false>(job, pass);
}

KERNEL(2) spread_score_gradients(SoftmaxJob job) { spread_over_hubs<ScoreGradients>(job); }
