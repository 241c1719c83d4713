// The order statistics of a middle node: 2 to 32 lanes hold a mailbox in their registers.
//
// Each lane loads up to 32 keys, once, and transposes them into *planes*: plane b has bit b of
// each of those keys. The message of a rank is then found bit by bit, from the key's highest to
// the position's lowest, and a step takes one population count in each lane. So the time depends
// on neither ties nor the values, and no memory is shared.

constexpr u32 MIDDLE_LIMIT = (2 << CHUNK_BITS) - 1;
static_assert(LARGEST_NETWORK == 32 && 32 < MIDDLE_LIMIT && MIDDLE_LIMIT <= 32 * 32);

// Has bit i set where i has this bit set.
DEVICE constexpr u32 index_plane(u32 bit) { return ~(~0u / ((1u << (1u << bit)) + 1)); }

// Afterwards, bit i of word b is what bit b of word i was.
DEVICE void transpose_bits(u32 (&words)[32]) {
  EACH(level, 5) EACH(lower, 32) {
    u32 distance = 1 << level;
    if (lower & distance) continue;
    u32 differences = (words[lower] ^ words[lower + distance] << distance) & index_plane(level);
    words[lower] ^= differences;
    words[lower + distance] ^= differences >> distance;
  }
}

// Each mask has a bit for each of this lane's messages.
struct PlaneSearch {
  u32 candidates, lower;  // The messages that begin with the bits found so far, and those below.
  u32 rank;               // Among the candidates of all lanes.
  Found found;
};

// A lane's part of a mailbox: every `parts`th message from position `part` on. The lanes that
// share a mailbox lie `seats` apart, so that neighbours load neighbouring features.
struct Planes {
  u32 parts, seats, part;
  u32 words[KEY_BITS / 32][32];
  u32 real = 0, nans = 0;  // The mask of this lane's messages, and the NaN of all lanes.

  DEVICE Planes(const ReduceJob& job, Mailbox mailbox, u32 parts)
      : parts(parts), seats(32 / parts), part(lane() / seats) {
    constexpr u32 BATCH = 16;
    EACH(batch, 32 / BATCH) {
      Key keys[BATCH];
      load_keys(job, mailbox, part + batch * BATCH * parts, parts, mailbox.row.degree, keys);
      EACH(at, BATCH) {
        u32 item = batch * BATCH + at, is_real = part + item * parts < mailbox.row.degree;
        real |= is_real << item;
        nans += is_real & (keys[at] == NAN_KEY);
        EACH(half, KEY_BITS / 32) words[half][item] = keys[at] >> 32 * half;
      }
    }
    nans = sum_over_lanes(nans, seats);
    EACH(half, KEY_BITS / 32) transpose_bits(words[half]);
  }

  // Keeps the candidates that agree with the wanted message in this plane, and returns its bit.
  DEVICE u32 next_bit(PlaneSearch& search, u32 plane) const {
    u32 zeros = search.candidates & ~plane;
    u32 count = sum_over_lanes((u32)__popc(zeros), seats);
    bool is_set = search.rank >= count;
    search.rank -= is_set ? count : 0;
    search.lower |= is_set ? zeros : 0;
    search.candidates &= is_set ? plane : ~plane;
    return is_set;
  }

  // The whole warp calls it.
  DEVICE PlaneSearch find(u32 rank) const {
    PlaneSearch search = {real, 0, rank, {0, 0}};
    EACH(step, KEY_BITS) {
      u32 bit = KEY_BITS - 1 - step;
      search.found.key = 2 * search.found.key + next_bit(search, words[bit / 32][bit % 32]);
    }
    u32& position = search.found.position;
    EACH(step, 5) position = 2 * position + next_bit(search, index_plane(4 - step));
    for (u32 bit = parts / 2; bit; bit /= 2) {
      position = 2 * position + next_bit(search, part & bit ? ~0u : 0);
    }
    return search;
  }
};

// The whole warp calls it.
DEVICE Real sum_of_marked(const ReduceJob& job, Mailbox mailbox, const Planes& planes, u32 marks) {
  Real sum = 0;
  Range positions = {planes.part, mailbox.row.degree};
  visit_keys<8>(job, mailbox, positions, planes.parts, [&](Key key, u32, bool) {
    sum += message_of(marks & 1 ? key : ZERO_KEY);
    marks >>= 1;
  });
  return sum_over_lanes(sum, planes.seats);
}

DEVICE void rank_by_planes(const ReduceJob& job, Tier tier, u32 parts) {
  u32 seats = 32 / parts;
  u64 step = grid_threads() / parts;
  for (u64 first = grid_thread() / 32 * seats; first < tier.mailboxes; first += step) {
    // Lanes beyond the last mailbox repeat that one, and write no result.
    u64 number = first + lane() % seats;
    Mailbox mailbox = tier.mailbox(job.layout, min(number, tier.mailboxes - 1));
    Planes planes(job, mailbox, parts);
    for (u32 index = 0; index < job.statistics.count; index++) {
      const StatisticArrays& statistic = job.statistics.each[index];
      Ranks ranks = ranks_of(statistic, mailbox.row.degree, planes.nans);
      PlaneSearch low = planes.find(ranks.low), high = low;
      u32 used = planes.real & ~low.lower;
      if (has_two_ends(statistic.kind)) {
        high = planes.find(ranks.high);
        used &= high.lower | high.candidates;
      }
      Real sum = sums_ranks(statistic.kind) ? sum_of_marked(job, mailbox, planes, used) : 0;
      if (number < tier.mailboxes && planes.part == 0) {
        write_ranked(job, statistic, mailbox, low.found, high.found, sum);
      }
    }
  }
}

KERNEL(sizeof(Key) == 4 ? 2 : 1) rank_middle_nodes(ReduceJob job) {
  // Lane i finds where the rows end that 2^i lanes can hold.
  u32 own_end = first_row_above(job.layout, min(32u << min(lane(), 5u), MIDDLE_LIMIT));
  for (u32 level = 5; level > 0; level--) {
    u32 first_row = __shfl_sync(ALL_LANES, own_end, level - 1);
    u32 end_row = __shfl_sync(ALL_LANES, own_end, level);
    rank_by_planes(job, Tier(job, first_row, end_row), 1 << level);
  }
}
