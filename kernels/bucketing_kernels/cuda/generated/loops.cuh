// The loops around a formula's leaves.
//
// `Folds` has:
//   State, BATCH                               as folding.cuh wants them
//   begin(job, rows, position)                 the state of one edge
//   finish(job, row, position, degree, state)  writes every fold
//   fill(job, row, position)                   the same for a row without edges
//
// A `Map` has:
//   Real, Stored, TABLE        the type that it is computed in, and its table
//   SUMMED_AXES, READS_WALKED  a bit for each axis that it adds up; whether it needs `walked`
//   value(job, rows, position)

template <class Folds>
struct FormulaFold {
  typedef typename Folds::State State;
  static constexpr u32 BATCH = Folds::BATCH;

  const FormulaJob& job;
  Index walked;
  u32 degree;
  Position position;

  DEVICE FormulaFold(const FormulaJob& job, Row row, u32 column)
      : job(job), walked(job.layout.nodes[row.index]), degree(row.degree),
        position(position_of(job, column)) {}

  DEVICE void read(const u32 (&slots)[BATCH], State (&states)[BATCH]) const {
    EACH(item, BATCH) states[item] = Folds::begin(job, rows_of(job, walked, slots[item]), position);
  }

  DEVICE void finish(const State& state) const {
    Folds::finish(job, walked, position, degree, state);
  }
};

template <class Folds>
DEVICE void fold_edges(const FormulaJob& job, const FoldPass& pass) {
  write_degrees(job.layout, job.degrees);
  fold_pass<FormulaFold<Folds>, true>(job, pass);
}

// The last pass also fills the rows without edges. If no row can be a hub, it has nothing to merge.
template <class Folds>
DEVICE void merge_pieces(const FormulaJob& job, const FoldPass& pass) {
  fold_pass<FormulaFold<Folds>, false>(job, pass);
  if (job.layout.slots >> pass.chunk_bits >= 2) return;
  for (u64 item = grid_thread(); item < job.result_rows * pass.columns; item += grid_threads()) {
    u64 row = item / pass.columns;
    if (!job.degrees[row]) Folds::fill(job, row, position_of(job, item - row * pass.columns));
  }
}

struct MapPass {
  u64 kept, summed;  // The columns of a message, counted along the axes that stay and the others.
  u64 lanes;         // How many share a sum: a power of two, up to 32.
};

template <class Map>
DEVICE Position position_in(const FormulaJob& job, u32 kept, u32 summed) {
  Position position;
  EACH(step, AXES) {
    u32 axis = AXES - 1 - step;
    position.along[axis] = Map::SUMMED_AXES >> axis & 1 ? take_digit(job, axis, summed)
                                                        : take_digit(job, axis, kept);
  }
  return position;
}

// Lanes take one result of RUN consecutive slots, which need only one search for their row.
template <class Map>
DEVICE void map_edges(const FormulaJob& job, const MapPass& pass) {
  typedef typename Map::Real Real;
  constexpr bool SUMS_FEATURES = Map::SUMMED_AXES >> (AXES - 1) & 1;
  const LayoutArrays& layout = job.layout;
  u32 lanes = SUMS_FEATURES ? pass.lanes : 1, own_lane = lane() % lanes;
  u64 items = (layout.slots + RUN - 1) / RUN * pass.kept * lanes;
  // Whole warps take each turn, since they shuffle. Lanes beyond the end repeat the last item.
  for (u64 item = grid_thread(); item - lane() < items; item += grid_threads()) {
    u64 unit = min(item, items - 1) / lanes;
    u32 kept = unit % pass.kept, first = unit / pass.kept * RUN;
    u32 row = Map::READS_WALKED ? row_with(layout, first).index : 0;
    Position place = position_in<Map>(job, kept, 0);
#pragma unroll 1
    for (u32 wanted = first; wanted < first + RUN; wanted++) {
      u32 slot = min(wanted, (u32)layout.slots - 1);
      if (Map::READS_WALKED && (u32)layout.starts[row + 1] <= slot) row++;
      Rows rows = rows_of(job, layout.nodes[row], slot);
      Pack<Real> total = {};
      if constexpr (Map::SUMMED_AXES == 0) {
        total = Map::value(job, rows, place);
      } else {
#pragma unroll 1
        for (u32 summed = own_lane; summed < pass.summed; summed += lanes) {
          Pack<Real> part = Map::value(job, rows, position_in<Map>(job, kept, summed));
          EACH(at, WIDTH) total.at[at] += part.at[at];
        }
      }
      bool writes = item < items && slot == wanted && own_lane == 0;
      if constexpr (SUMS_FEATURES) {
        Real sum = 0;
        EACH(at, WIDTH) sum += total.at[at];
        for (u32 step = 1; step < lanes; step *= 2) sum += __shfl_xor_sync(ALL_LANES, sum, step);
        if (writes) *(typename Map::Stored*)address_in(job, Map::TABLE, rows.edge, place) = sum;
      } else if (writes) {
        store_pack<typename Map::Stored>(job, Map::TABLE, rows.edge, place, total);
      }
    }
  }
}
