// The order statistics of hubs, by radix selection on a cooperative grid.
//
// A message's *place* is its key followed by its position, so no two are equal and ties need no
// care. Each round counts the next digit among the *candidates*, whose places begin with the digits
// found so far. Once they are few, they are collected, and a warp compares each with each.
//
// A block has 32 chunks side by side, one for each lane, and each of its warps a part of their
// messages. The counts of a mailbox's chunks meet in global memory. They are integers, so their
// atomics give the same bits in any order.

template <u32 BYTES> struct PlaceOfSize { typedef u64 Type; };
template <> struct PlaceOfSize<8> { typedef unsigned __int128 Type; };
typedef PlaceOfSize<sizeof(Key)>::Type Place;

constexpr u32 PARTS = THREADS / 32, DIGIT_BITS = 6, DIGITS = 1 << DIGIT_BITS;
constexpr u32 FEW = 32;  // Candidates that one warp can compare.

DEVICE u32 position_bits(Row row) { return 32 - __clz(row.degree); }

DEVICE Place place_of(Found message, Row row) {
  return (Place)message.key << position_bits(row) | message.position;
}

struct Search {
  Place prefix;  // The wanted place, shifted right by `shift`.
  u32 shift, candidates;
  u32 rank, below;  // How many places come before the wanted one, and before all candidates.

  DEVICE bool is_done() const { return candidates <= FEW; }
  DEVICE bool is_candidate(Place place) const { return place >> shift == prefix; }
  DEVICE u32 next_shift() const { return shift - min(shift, DIGIT_BITS); }
};

struct HubSearch {
  Search search;
  Found ends[2];
};

static_assert(sizeof(HubSearch) <= 10 * sizeof(Key) && DIGITS + 1 == 65,
              "the host makes room for these");

struct HubScratch {
  u32* arrivals;
  u32* unfinished;      // The last round after which a search had to go on.
  HubSearch* searches;  // For each mailbox of the tier.
  u32* counts;          // A row for each digit and for NaN, with an entry for each mailbox.
  Real* sums;           // For each window and feature.
};

__shared__ u32 chunk_counts[DIGITS + 1][32];
__shared__ Real part_sums[PARTS][32];

struct HubChunk {
  Mailbox mailbox;
  Range positions;    // Empty for a lane without work.
  u64 number, entry;  // Of the mailbox, and in `sums`.
};

// All threads of the grid call `find` and `write`.
struct Hubs {
  const ReduceJob& job;
  const HubScratch& scratch;
  Tier tier;

  DEVICE u32& count(u32 digit, u64 number) const {
    return scratch.counts[digit * tier.mailboxes + number];
  }

  // Gives whole mailboxes to groups of 1 or 32 threads, always the same ones.
  template <u32 GROUP, class Visit>
  DEVICE void visit_mailboxes(Visit visit) const {
    u64 step = grid_threads() / GROUP;
    for (u64 number = grid_thread() / GROUP; number < tier.mailboxes; number += step) {
      visit(tier.mailbox(job.layout, number), number);
    }
  }

  template <class Visit>
  DEVICE void visit_chunks(Visit visit) const {
    u64 features = tier.features, step = (u64)gridDim.x * 32;
    u64 begin = (job.layout.starts[tier.first_row] >> CHUNK_BITS) * features;
    u64 end = (job.layout.slots >> CHUNK_BITS) * features;
    for (u64 first = begin + (u64)blockIdx.x * 32; first < end; first += step) {
      u64 entry = min(first + lane(), end - 1);
      Window window(job.layout, entry / features, CHUNK_BITS, tier.first_row);
      Mailbox mailbox = {window.row, u32(entry % features)};
      bool has_work = first + lane() < end && window.is_of_hub();
      Range positions = has_work ? window.share(0, window.row.degree) : Range{0, 0};
      u64 number = (tier.end_row - 1 - window.row.index) * features + mailbox.feature;
      visit(HubChunk{mailbox, positions, number, entry});
    }
  }

  // Visits this warp's part of a chunk.
  template <class Visit>
  DEVICE void visit_places(const HubChunk& chunk, Visit visit) const {
    Range positions = {chunk.positions.begin + warp(), chunk.positions.end};
    visit_keys<8>(job, chunk.mailbox, positions, PARTS, [&](Key key, u32 position, bool is_real) {
      Found message = {key, position};
      visit(place_of(message, chunk.mailbox.row), message, is_real);
    });
  }

  DEVICE void count_digits(const HubChunk& chunk) const {
    Search search = scratch.searches[chunk.number].search;
    // A thread clears the counters that it alone read for the chunk before.
    for (u32 digit = warp(); digit <= DIGITS; digit += PARTS) chunk_counts[digit][lane()] = 0;
    __syncthreads();  // The counters are at zero.
    u32 nans = 0;
    if (!search.is_done()) {
      visit_places(chunk, [&](Place place, Found message, bool is_real) {
        u32 digit = u32(place >> search.next_shift()) % DIGITS;
        if (is_real & search.is_candidate(place)) atomicAdd(&chunk_counts[digit][lane()], 1u);
        nans += is_real & (message.key == NAN_KEY);
      });
    }
    if (nans) atomicAdd(&chunk_counts[DIGITS][lane()], nans);
    __syncthreads();  // Every part has counted.
    for (u32 digit = warp(); digit <= DIGITS; digit += PARTS) {
      u32 tally = chunk_counts[digit][lane()];
      if (tally) atomicAdd(&count(digit, chunk.number), tally);
    }
  }

  DEVICE void clear_counts(u64 number) const {
#pragma unroll 1  // Here and below, more unrolling would take registers from other blocks.
    for (u32 digit = 0; digit <= DIGITS; digit++) count(digit, number) = 0;
  }

  DEVICE Search with_next_digit(Search search, u64 number) const {
    u32 before = search.below, chosen = 0;
#pragma unroll 8
    for (u32 digit = 0; digit < DIGITS; digit++) {
      u32 tally = count(digit, number);
      if (before <= search.rank) {
        chosen = digit;
        search.below = before;
        search.candidates = tally;
      }
      before += tally;
    }
    u32 shift = search.next_shift();  // The last digit may overlap the one before.
    search.prefix = search.prefix << (search.shift - shift) | chosen;
    search.shift = shift;
    return search;
  }

  // Leaves each mailbox with few candidates, and its counts at zero.
  DEVICE void narrow(const StatisticArrays& statistic, u32 end, u32& round) const {
    visit_mailboxes<1>([&](Mailbox mailbox, u64 number) {
      Row row = mailbox.row;
      scratch.searches[number].search = {0, KEY_BITS + position_bits(row), row.degree, 0, 0};
      clear_counts(number);
    });
    grid_barrier(scratch.arrivals);  // The searches have begun.
    do {
      round++;
      visit_chunks([&](const HubChunk& chunk) { count_digits(chunk); });
      grid_barrier(scratch.arrivals);  // Every chunk is counted.
      visit_mailboxes<1>([&](Mailbox mailbox, u64 number) {
        Search search = scratch.searches[number].search;
        if (search.is_done()) return;
        Ranks ranks = ranks_of(statistic, mailbox.row.degree, count(DIGITS, number));
        search.rank = end == 0 ? ranks.low : ranks.high;
        search = with_next_digit(search, number);
        scratch.searches[number].search = search;
        clear_counts(number);
        if (!search.is_done()) *scratch.unfinished = round;
      });
      grid_barrier(scratch.arrivals);  // Every search has its next digit.
    } while (*scratch.unfinished == round);
  }

  // The counts become a list of the candidates' positions, in any order. NaN's row is its length.
  DEVICE void collect_candidates(const HubChunk& chunk) const {
    Search search = scratch.searches[chunk.number].search;
    visit_places(chunk, [&](Place place, Found message, bool is_real) {
      if (is_real & search.is_candidate(place)) {
        count(atomicAdd(&count(DIGITS, chunk.number), 1u), chunk.number) = message.position;
      }
    });
  }

  // The whole warp calls it. Lanes beyond the last candidate repeat that one.
  DEVICE void choose_candidate(Mailbox mailbox, u64 number, u32 end) const {
    Search search = scratch.searches[number].search;
    u32 position = count(min(lane(), search.candidates - 1), number), rank = search.below;
    Key keys[1];
    load_keys(job, mailbox, position, 1, mailbox.row.degree, keys);
    Found candidate = {keys[0], position};
    for (u32 other = 0; other < search.candidates; other++) {
      Found rival = {__shfl_sync(ALL_LANES, candidate.key, other),
                     __shfl_sync(ALL_LANES, candidate.position, other)};
      rank += place_of(rival, mailbox.row) < place_of(candidate, mailbox.row);
    }
    if (lane() < search.candidates && rank == search.rank) scratch.searches[number].ends[end] = candidate;
  }

  // Finds the message of the lowest rank in use or, with `end` at 1, of the highest.
  DEVICE void find(const StatisticArrays& statistic, u32 end, u32& round) const {
    narrow(statistic, end, round);
    visit_chunks([&](const HubChunk& chunk) { collect_candidates(chunk); });
    grid_barrier(scratch.arrivals);  // The candidates are listed.
    visit_mailboxes<32>([&](Mailbox mailbox, u64 number) {
      choose_candidate(mailbox, number, end);
    });
    grid_barrier(scratch.arrivals);  // The ends are written, and the lists are free.
  }

  DEVICE void sum_chunk(const HubChunk& chunk, u32 kind) const {
    const Found* ends = scratch.searches[chunk.number].ends;
    Place low = place_of(ends[0], chunk.mailbox.row);
    Place high = has_two_ends(kind) ? place_of(ends[1], chunk.mailbox.row) : ~Place(0);
    Real sum = 0;
    visit_places(chunk, [&](Place place, Found message, bool is_real) {
      sum += message_of(is_real & (low <= place) & (place <= high) ? message.key : ZERO_KEY);
    });
    __syncthreads();  // The sums of the chunk before are read.
    part_sums[warp()][lane()] = sum;
    __syncthreads();  // Every part has its sum.
    if (warp() > 0 || chunk.positions.end == 0) return;
    for (u32 part = 1; part < PARTS; part++) sum += part_sums[part][lane()];
    scratch.sums[chunk.entry] = sum;
  }

  DEVICE void write(const StatisticArrays& statistic) const {
    if (sums_ranks(statistic.kind)) {
      visit_chunks([&](const HubChunk& chunk) { sum_chunk(chunk, statistic.kind); });
      grid_barrier(scratch.arrivals);  // Every chunk has its sum.
    }
    visit_mailboxes<32>([&](Mailbox mailbox, u64 number) {
      u32 chunks = sums_ranks(statistic.kind) ? mailbox.row.degree >> CHUNK_BITS : 0;
      const Real* sums = scratch.sums + (mailbox.row.start >> CHUNK_BITS) * tier.features;
      double sum = 0;
      for (u32 chunk = lane(); chunk < chunks; chunk += 32) {
        sum += sums[chunk * tier.features + mailbox.feature];
      }
      sum = sum_over_lanes(sum, 1);
      if (lane() > 0) return;
      const Found* ends = scratch.searches[number].ends;
      write_ranked(job, statistic, mailbox, ends[0], ends[has_two_ends(statistic.kind)], sum);
    });
  }
};

KERNEL(HUB_BLOCKS) rank_hubs(ReduceJob job, HubScratch scratch) {
  u32 first_row = first_row_above(job.layout, MIDDLE_LIMIT);
  Hubs hubs = {job, scratch, Tier(job, first_row, first_row_above(job.layout, ~0u))};
  if (hubs.tier.mailboxes == 0) return;
  if (grid_thread() == 0) *scratch.unfinished = 0;
  u32 round = 0;
  for (u32 index = 0; index < job.statistics.count; index++) {
    const StatisticArrays& statistic = job.statistics.each[index];
    u32 ends = has_two_ends(statistic.kind) ? 2 : 1;
    for (u32 end = 0; end < ends; end++) hubs.find(statistic, end, round);
    hubs.write(statistic);
  }
}
