// A layout as the reducers see it, and how the work on its hubs is cut up.
//
// INDEX is the type of the layout. Neighbouring threads have neighbouring features, and rows are in
// order of degree, so the loops of a warp have about one length.

typedef INDEX Index;  // Unsigned, which makes addresses cheaper. No unused row's node is read.

#define EACH(index, count) _Pragma("unroll") for (u32 index = 0; index < (count); index++)

struct LayoutArrays {
  const Index* nodes;
  const Index* starts;
  const Index* edges;
  u64 rows, slots;
};

struct Row {
  u32 index, start, degree;
};

DEVICE Row row_at(const LayoutArrays& layout, u32 index) {
  u32 start = layout.starts[index];
  return {index, start, (u32)layout.starts[index + 1] - start};
}

// The row that has this slot, which is `first_row` or a later one.
DEVICE Row row_with(const LayoutArrays& layout, u32 slot, u32 first_row = 0) {
  auto ends_later = [&](u32 row) { return (u32)layout.starts[row + 1] > slot; };
  return row_at(layout, first_where(first_row, layout.rows, ends_later));
}

// The first row with more than `degree` edges. Without one, it is the end of the rows in use.
DEVICE u32 first_row_above(const LayoutArrays& layout, u32 degree) {
  return first_where(0, layout.rows, [&](u32 row) {
    u32 row_degree = row_at(layout, row).degree;
    return row_degree > degree || row_degree == 0;
  });
}

// Part of a call's first kernel. The degrees are zero before it.
DEVICE void write_degrees(const LayoutArrays& layout, Index* degrees) {
  for (u64 index = grid_thread(); index < layout.rows; index += grid_threads()) {
    u32 degree = row_at(layout, index).degree;
    if (degree) degrees[layout.nodes[index]] = degree;
  }
}

struct Range {
  u32 begin, end;
};

// A hub of degree d is cut into `d >> bits` chunks, by its degree alone. The host cannot know the
// hubs without waiting, but it knows that `slots >> bits` *windows* number all chunks: a row's
// chunks take the windows from `start >> bits` on, and those of two rows never meet.
struct Window {
  Row row;
  u32 chunk, chunks;  // Windows that no chunk takes have `chunk >= chunks`.

  DEVICE Window(const LayoutArrays& layout, u32 number, u32 bits, u32 first_row = 0) {
    row = row_with(layout, ((number + 1) << bits) - 1, first_row);
    chunk = number - (row.start >> bits);
    chunks = row.degree >> bits;
  }

  DEVICE bool is_of_hub() const { return chunks >= 2 && chunk < chunks; }

  // This chunk's even share of `count` things that begin at `first`.
  DEVICE Range share(u32 first, u32 count) const {
    u32 each = count / chunks, extra = count % chunks;
    u32 begin = first + chunk * each + min(chunk, extra);
    return {begin, begin + each + (chunk < extra)};
  }
};
