// The order statistics of heavier nodes, by radix selection.
//
// A message's *place* is its key followed by its position, so no two are equal and ties need no
// care. Each round counts the next digit among the places that begin with the digits found so far,
// and a search ends when only one does. A last round then picks that message up, and sums ranks.
//
// Up to THREAD_LIMIT messages, one thread has a mailbox. Above that, a block has 32 mailboxes side
// by side, and each of its warps a part of their messages. From two chunks of 1 << CHUNK_BITS, each
// block has a chunk, and the counts meet in global memory. Counts are integers, so their atomics
// give the same bits in any order.

template <u32 BYTES> struct PlaceOfSize { typedef u64 Type; };
template <> struct PlaceOfSize<8> { typedef unsigned __int128 Type; };
typedef PlaceOfSize<sizeof(Key)>::Type Place;

constexpr u32 BLOCK_LIMIT = (2 << CHUNK_BITS) - 1;
static_assert(LARGEST_NETWORK <= THREAD_LIMIT && THREAD_LIMIT <= BLOCK_LIMIT);

DEVICE u32 position_bits(Row row) { return 32 - __clz(row.degree); }

DEVICE Place place_of(Key key, u32 position, Row row) {
  return (Place)key << position_bits(row) | position;
}

struct Search {
  Place prefix;  // The wanted place, shifted right by `shift`.
  u32 shift;
  u32 below;     // How many places come before all with that prefix.
  bool is_done;
};

DEVICE Search begin_search(Row row) { return {0, KEY_BITS + position_bits(row), 0, false}; }

// For each mailbox of a block: a counter for each digit, and one for NaN.
__shared__ u32 counters[17 * THREADS > 65 * 32 ? 17 * THREADS : 65 * 32];
__shared__ Real part_sums[THREADS];
__shared__ Found found_ends[THREADS][2];

// PARTS threads that share the messages of one mailbox.
template <u32 PARTS, u32 DIGIT_BITS>
struct Crew {
  static constexpr u32 SEATS = THREADS / PARTS, DIGITS = 1 << DIGIT_BITS;
  static_assert((DIGITS + 1) * SEATS * sizeof(u32) <= sizeof counters);

  const ReduceJob& job;
  Mailbox mailbox;
  Range positions;  // Empty for a crew without work.

  DEVICE static u32 seat() { return threadIdx.x % SEATS; }
  DEVICE static u32 part() { return threadIdx.x / SEATS; }
  DEVICE static u32& counter(u32 digit) { return counters[digit * SEATS + seat()]; }
  DEVICE static u32 next_shift(u32 shift) { return shift - min(shift, DIGIT_BITS); }

  template <class Visit>
  DEVICE void visit_places(Visit visit) const {
    Range own = {positions.begin + part(), positions.end};
    visit_keys<8>(job, mailbox, own, PARTS, [&](Key key, u32 position, bool is_real) {
      visit(place_of(key, position, mailbox.row), Found{key, position}, is_real);
    });
  }

  // The whole block calls it, after a barrier since the counters' last use.
  DEVICE void count(const Search& search) const {
    for (u32 digit = part(); digit <= DIGITS; digit += PARTS) counter(digit) = 0;
    __syncthreads();  // The counters are at zero.
    u32 nans = 0;
    if (!search.is_done) {
      visit_places([&](Place place, Found message, bool is_real) {
        u32 digit = u32(place >> next_shift(search.shift)) % DIGITS;
        if (is_real & (place >> search.shift == search.prefix)) atomicAdd(&counter(digit), 1u);
        nans += is_real & (message.key == NAN_KEY);
      });
    }
    if (nans) atomicAdd(&counter(DIGITS), nans);
    __syncthreads();  // Every part has counted.
  }

  // Takes the next digit. The counts of a whole mailbox lie `stride` apart.
  DEVICE static void narrow(Search& search, const u32* counts, u64 stride,
                            const StatisticArrays& statistic, Row row, u32 end) {
    Ranks ranks = ranks_of(statistic, row.degree, counts[DIGITS * stride]);
    u32 rank = end == 0 ? ranks.low : ranks.high, before = search.below, chosen = 0, left = 0;
#pragma unroll 16
    for (u32 digit = 0; digit < DIGITS; digit++) {
      u32 count = counts[digit * stride];
      if (before <= rank) chosen = digit, search.below = before, left = count;
      before += count;
    }
    u32 shift = next_shift(search.shift);  // The last digit may overlap the one before.
    search.prefix = search.prefix << (search.shift - shift) | chosen;
    search.shift = shift;
    search.is_done = left == 1 || shift == 0;
  }

  // Writes the messages that the searches found, if this crew has them, and returns the sum of
  // its messages from the one to the other. The whole block calls it.
  DEVICE Real pick_up(u32 kind, const Search& low, const Search& high, Found* ends) const {
    Real sum = 0;
    visit_places([&](Place place, Found message, bool is_real) {
      Place from_low = place >> low.shift, from_high = place >> high.shift;
      if (is_real & (from_low == low.prefix)) ends[0] = message;
      if (is_real & (from_high == high.prefix)) ends[1] = message;
      bool is_used = (from_low >= low.prefix) & ((kind == TOPK_SUM) | (from_high <= high.prefix));
      sum += message_of(is_real & is_used ? message.key : ZERO_KEY);
    });
    part_sums[threadIdx.x] = sum;
    __syncthreads();  // Every part has its sum, and the ends are written.
    sum = 0;
    EACH(other, PARTS) sum += part_sums[other * SEATS + seat()];
    return sum;
  }
};

typedef Crew<1, 4> LoneThread;
typedef Crew<THREADS / 32, 6> WholeBlock;

template <class Workers>
DEVICE Search search_in_block(const Workers& crew, const StatisticArrays& statistic, u32 end) {
  Search search = begin_search(crew.mailbox.row);
  do {
    crew.count(search);
    if (!search.is_done) {
      crew.narrow(search, &crew.counter(0), crew.SEATS, statistic, crew.mailbox.row, end);
    }
  } while (__syncthreads_or(!search.is_done));  // The counters are read.
  return search;
}

template <class Workers>
DEVICE void rank_in_blocks(const ReduceJob& job, Tier tier) {
  u64 step = (u64)gridDim.x * Workers::SEATS;
  for (u64 first = (u64)blockIdx.x * Workers::SEATS; first < tier.mailboxes; first += step) {
    // A crew beyond the last mailbox repeats that one, and writes no result.
    u64 number = first + Workers::seat();
    Mailbox mailbox = tier.mailbox(job.layout, min(number, tier.mailboxes - 1));
    Workers crew = {job, mailbox, {0, mailbox.row.degree}};
    for (u32 index = 0; index < job.statistics.count; index++) {
      const StatisticArrays& statistic = job.statistics.each[index];
      Search low = search_in_block(crew, statistic, 0);
      Search high = has_two_ends(statistic.kind) ? search_in_block(crew, statistic, 1) : low;
      Found* ends = found_ends[crew.seat()];
      Real sum = crew.pick_up(statistic.kind, low, high, ends);
      if (number < tier.mailboxes && crew.part() == 0) {
        write_ranked(job, statistic, mailbox, ends[0], ends[1], sum);
      }
    }
  }
}

KERNEL(2) rank_middle_nodes(ReduceJob job) {
  rank_in_blocks<LoneThread>(job, Tier(job, LARGEST_NETWORK, THREAD_LIMIT));
}

KERNEL(2) rank_heavy_nodes(ReduceJob job) {
  rank_in_blocks<WholeBlock>(job, Tier(job, THREAD_LIMIT, BLOCK_LIMIT));
}

struct HubSearch {
  Search searches[2];
  Found ends[2];
};

static_assert(sizeof(HubSearch) <= 16 * sizeof(Key) && WholeBlock::DIGITS + 1 == 65,
              "the host makes room for these");

struct HubScratch {
  u32* arrivals;
  u32* unfinished;      // The last round after which a search had to go on.
  HubSearch* searches;  // For each mailbox of the tier.
  u32* counts;          // A row for each digit and for NaN, with an entry for each mailbox.
  Real* sums;           // For each window and feature.
};

// All hubs at once, on a cooperative grid.
struct Hubs {
  const ReduceJob& job;
  const HubScratch& scratch;
  Tier tier;

  // Gives each thread whole mailboxes, always the same ones.
  template <class Visit>
  DEVICE void visit_mailboxes(Visit visit) const {
    for (u64 number = grid_thread(); number < tier.mailboxes; number += grid_threads()) {
      visit(tier.mailbox(job.layout, number), number);
    }
  }

  // Gives each crew chunks, with the number of their mailbox and their entry in `sums`.
  template <class Visit>
  DEVICE void visit_chunks(Visit visit) const {
    u64 features = tier.features, step = (u64)gridDim.x * WholeBlock::SEATS;
    u64 begin = (job.layout.starts[tier.first_row] >> CHUNK_BITS) * features;
    u64 end = (job.layout.slots >> CHUNK_BITS) * features;
    for (u64 first = begin + (u64)blockIdx.x * WholeBlock::SEATS; first < end; first += step) {
      u64 entry = min(first + WholeBlock::seat(), end - 1);
      Window window(job.layout, entry / features, CHUNK_BITS, tier.first_row);
      Mailbox mailbox = {window.row, u32(entry % features)};
      bool has_work = first + WholeBlock::seat() < end && window.is_of_hub();
      Range positions = has_work ? window.share(0, window.row.degree) : Range{0, 0};
      u64 number = (tier.end_row - 1 - window.row.index) * features + mailbox.feature;
      visit(WholeBlock{job, mailbox, positions}, number, entry);
      __syncthreads();  // Shared memory is free for the next chunk.
    }
  }

  DEVICE void search(const StatisticArrays& statistic, u32 end, u32& round) const {
    auto clear_counts = [&](u64 number) {
      for (u32 digit = 0; digit <= WholeBlock::DIGITS; digit++) {
        scratch.counts[digit * tier.mailboxes + number] = 0;
      }
    };
    visit_mailboxes([&](Mailbox mailbox, u64 number) {
      scratch.searches[number].searches[end] = begin_search(mailbox.row);
      clear_counts(number);
    });
    grid_barrier(scratch.arrivals);  // The searches have begun.
    do {
      round++;
      visit_chunks([&](const WholeBlock& crew, u64 number, u64) {
        crew.count(scratch.searches[number].searches[end]);
        for (u32 digit = crew.part(); digit <= crew.DIGITS; digit += THREADS / crew.SEATS) {
          u32 count = crew.counter(digit);
          if (count) atomicAdd(&scratch.counts[digit * tier.mailboxes + number], count);
        }
      });
      grid_barrier(scratch.arrivals);  // Every chunk is counted.
      visit_mailboxes([&](Mailbox mailbox, u64 number) {
        Search search = scratch.searches[number].searches[end];
        if (search.is_done) return;
        const u32* counts = scratch.counts + number;
        WholeBlock::narrow(search, counts, tier.mailboxes, statistic, mailbox.row, end);
        scratch.searches[number].searches[end] = search;
        clear_counts(number);
        if (!search.is_done) *scratch.unfinished = round;
      });
      grid_barrier(scratch.arrivals);  // Every search has its next digit.
    } while (*scratch.unfinished == round);
  }

  DEVICE void finish(const StatisticArrays& statistic) const {
    visit_chunks([&](const WholeBlock& crew, u64 number, u64 entry) {
      HubSearch& hub = scratch.searches[number];
      Search low = hub.searches[0], high = hub.searches[has_two_ends(statistic.kind)];
      Real sum = crew.pick_up(statistic.kind, low, high, hub.ends);
      if (crew.part() == 0 && crew.positions.end) scratch.sums[entry] = sum;
    });
    grid_barrier(scratch.arrivals);  // Every chunk has its sum, and the ends are written.
    visit_mailboxes([&](Mailbox mailbox, u64 number) {
      u32 chunks = sums_ranks(statistic.kind) ? mailbox.row.degree >> CHUNK_BITS : 0;
      const Real* sums = scratch.sums + (mailbox.row.start >> CHUNK_BITS) * tier.features;
      double sum = 0;
      for (u32 chunk = 0; chunk < chunks; chunk++) {
        sum += sums[chunk * tier.features + mailbox.feature];
      }
      const Found* ends = scratch.searches[number].ends;
      write_ranked(job, statistic, mailbox, ends[0], ends[1], sum);
    });
  }
};

KERNEL(HUB_BLOCKS) rank_hubs(ReduceJob job, HubScratch scratch) {
  Hubs hubs = {job, scratch, Tier(job, BLOCK_LIMIT, ~0u)};
  if (hubs.tier.mailboxes == 0) return;
  if (grid_thread() == 0) *scratch.unfinished = 0;
  u32 round = 0;
  for (u32 index = 0; index < job.statistics.count; index++) {
    const StatisticArrays& statistic = job.statistics.each[index];
    u32 ends = has_two_ends(statistic.kind) ? 2 : 1;
    for (u32 end = 0; end < ends; end++) hubs.search(statistic, end, round);
    hubs.finish(statistic);
  }
}
