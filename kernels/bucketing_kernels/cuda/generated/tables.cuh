// The job of a generated kernel, and how it reads and writes its tables.
//
// A message has AXES axes, whose last has the features. A thread works on a *column* of WIDTH
// consecutive features, which it loads at once.

struct FormulaJob {
  LayoutArrays layout;
  const Index* others;  // The row at the other end of each slot's edge.
  u64 result_rows;
  Index* degrees;
  double fill;
  char* tables[TABLES];  // The operands, and then the outputs.
#if NUMBERS
  double numbers[NUMBERS];
#endif
  u64 sizes[AXES];                // The last counts columns.
  i64 strides[TABLES][1 + AXES];  // In bytes: of the rows and of each axis, the last by column.
};

// The rows of one edge: at the end that the layout is by, at the other, and its own.
struct Rows {
  Index walked, other, edge;
};

struct Position {
  u32 along[AXES];
};

template <class T>
struct alignas(sizeof(T) * WIDTH < 16 ? sizeof(T) * WIDTH : 16) Pack {
  T at[WIDTH];
};

// Of the features of a column.
enum Spacing { DENSE, STRIDED, NONE };

DEVICE char* address_in(const FormulaJob& job, u32 table, u64 row, Position position) {
  char* address = job.tables[table];
  EACH(axis, AXES) address += position.along[axis] * job.strides[table][1 + axis];
  return address + (i64)row * job.strides[table][0];
}

template <class T, Spacing SPACING>
DEVICE Pack<T> load_pack(const FormulaJob& job, u32 table, u64 row, Position position) {
  const char* address = address_in(job, table, row, position);
  if constexpr (SPACING == DENSE) {
    return *(const Pack<T>*)address;
  } else {
    i64 step = SPACING == NONE ? 0 : job.strides[table][AXES] / WIDTH;
    Pack<T> pack;
    EACH(at, WIDTH) pack.at[at] = *(const T*)(address + at * step);
    return pack;
  }
}

template <class Stored, class T>
DEVICE void store_pack(const FormulaJob& job, u32 table, u64 row, Position position, Pack<T> pack) {
  Pack<Stored> stored;
  EACH(at, WIDTH) stored.at[at] = pack.at[at];
  *(Pack<Stored>*)address_in(job, table, row, position) = stored;
}

// Takes the next digit off a number whose digits count along the axes, last axis first.
DEVICE u32 take_digit(const FormulaJob& job, u32 axis, u32& number) {
  u32 size = job.sizes[axis], digit = axis ? number % size : number;
  if (axis) number /= size;
  return digit;
}

DEVICE Position position_of(const FormulaJob& job, u32 column) {
  Position position;
  EACH(step, AXES) position.along[AXES - 1 - step] = take_digit(job, AXES - 1 - step, column);
  return position;
}

// A load whose result no leaf reads is left out.
DEVICE Rows rows_of(const FormulaJob& job, Index walked, u32 slot) {
  return {walked, job.others[slot], job.layout.edges[slot]};
}
