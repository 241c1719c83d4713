// Folds each row's slots into one state, without atomics and in an order that its degree decides.
//
// The first pass finishes the light rows, a thread for each row and column, and folds each chunk
// of a hub into a *piece*. Each later pass does the same with the pieces of the pass before. So no
// thread has more than two chunks' length to do, whatever the degree.
//
// A `Fold` is made from a job, a row and a column, and has:
//   State                  with `merge(earlier, later)`
//   read(slots, states)    the state of each of BATCH slots alone
//   finish(state)          takes the state of the whole row

struct FoldPass {
  u64 columns;
  u64 piece_bits, chunk_bits;  // A piece that it reads, and one that it writes, in bits of slots.
  const void* pieces;          // A state for each window and column. The first pass has none.
  void* chunks;                // The same, for the next pass.
};

// `read` gets BATCH places at a time, so that their loads are in flight together. The last batch
// repeats its last place.
template <u32 BATCH, class State, class Read>
DEVICE State fold_range(Range range, Read read) {
  State total = {};
  for (u32 first = range.begin; first < range.end; first += BATCH) {
    u32 places[BATCH];
    State states[BATCH];
    EACH(item, BATCH) places[item] = min(first + item, range.end - 1);
    read(places, states);
    EACH(item, BATCH) {
      State merged = merge(total, states[item]);
      if (item == 0 && first == range.begin) merged = states[0];
      total = first + item < range.end ? merged : total;
    }
  }
  return total;
}

// The threads' items are the chunks and then the whole rows, each with the heaviest first.
template <class Fold, bool IS_FIRST, class Job>
DEVICE void fold_pass(const Job& job, const FoldPass& pass) {
  typedef typename Fold::State State;
  const LayoutArrays& layout = job.layout;
  u32 piece_bits = IS_FIRST ? 0 : pass.piece_bits, chunk_bits = pass.chunk_bits;
  u64 windows = layout.slots >> chunk_bits;
  u64 wholes = IS_FIRST ? layout.rows : layout.slots >> (piece_bits + 1);
  for (u64 item = grid_thread(); item < (windows + wholes) * pass.columns; item += grid_threads()) {
    u32 unit = item / pass.columns, column = item - unit * pass.columns;
    bool is_chunk = unit < windows;
    u32 number = (is_chunk ? windows : windows + wholes) - 1 - unit;
    Row row;
    Range range;
    if (is_chunk) {
      Window window(layout, number, chunk_bits);
      if (!window.is_of_hub()) continue;
      row = window.row;
      range = window.share(row.start >> piece_bits, row.degree >> piece_bits);
    } else {
      if constexpr (IS_FIRST) {
        row = row_at(layout, number);
      } else {  // A row with two pieces or more is found by the first of its windows of that size.
        Window window(layout, number, piece_bits + 1);
        if (window.chunk != 0 || window.chunks == 0) continue;
        row = window.row;
      }
      if (row.degree == 0 || (u64)row.degree >> chunk_bits >= 2) continue;
      range = {row.start >> piece_bits, (row.start >> piece_bits) + (row.degree >> piece_bits)};
    }

    Fold fold(job, row, column);
    State total;
    if constexpr (IS_FIRST) {
      auto read = [&](auto& slots, auto& states) { fold.read(slots, states); };
      total = fold_range<Fold::BATCH, State>(range, read);
    } else {
      constexpr u32 BATCH = sizeof(State) <= 16 ? 8 : 2;
      total = fold_range<BATCH, State>(range, [&](auto& places, auto& states) {
        const State* pieces = (const State*)pass.pieces + column;
        EACH(at, BATCH) states[at] = pieces[places[at] * pass.columns];
      });
    }
    if (is_chunk) ((State*)pass.chunks)[number * pass.columns + column] = total;
    else fold.finish(total);
  }
}
