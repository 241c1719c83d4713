// The table of instructions, after NVIDIA's PTX ISA. Each runs for the chosen lanes of one warp.
//
// lowering.py has reduced PTX to these: .bNN is spelled .uNN, rounding to nearest goes unnamed,
// and .ftz, .sat, .cc and the other roundings are instructions of their own.

#pragma once

#include <fenv.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <map>

#include "warp.h"

using f16 = _Float16;
using f32 = float;
using f64 = double;

template <class T>
constexpr int BITS = 8 * sizeof(T);
template <class T>
constexpr bool IS_FLOAT = !std::is_integral_v<T>;
template <class T>
using Bits = std::conditional_t<BITS<T> == 16, u16, std::conditional_t<BITS<T> == 32, u32, u64>>;

template <class T>
T from_bits(u64 bits) {
  if constexpr (IS_FLOAT<T>) return std::bit_cast<T>(Bits<T>(bits));
  return std::is_same_v<T, bool> ? T(bits & 1) : T(bits);
}

template <class T>
u64 to_bits(T value) {
  if constexpr (IS_FLOAT<T>) return std::bit_cast<Bits<T>>(value);
  return u64(value);
}

template <class T>
std::string suffix() {
  return (IS_FLOAT<T> ? ".f" : std::is_signed_v<T> ? ".s" : ".u") + std::to_string(BITS<T>);
}

struct Operation {
  Execute execute;
  int operand_count;
  Flow flow = NEXT;
};

inline std::map<std::string, Operation> operations;

template <class Function, class Result, class... Operands, size_t... position>
Execute each_lane(Result (Function::*)(Operands...) const, std::index_sequence<position...>) {
  return [](Warp& warp, const Instruction& instruction, LaneMask lanes) {
    const u64* sources[] = {warp.read(instruction.operands[1 + position])...};
    Register result;
    for (int lane = 0; lane < WARP_SIZE; ++lane)
      result.lanes[lane] = to_bits(Function{}(from_bits<Operands>(sources[position][lane])...));
    warp.write(instruction.operands[0], result, lanes);
  };
}

template <class Function, class Result, class... Operands>
constexpr int count_operands(Result (Function::*)(Operands...) const) {
  return sizeof...(Operands);
}

// An instruction that is a function of one lane's operands. Idle lanes compute it too, on any bits.
template <class Function>
void define(const std::string& opcode, Function) {
  constexpr int sources = count_operands(&Function::operator());
  Execute execute = each_lane(&Function::operator(), std::make_index_sequence<sources>());
  operations[opcode] = {execute, 1 + sources};
}

template <class T>
void define_comparisons() {
  const std::string type = suffix<T>();
  define("setp.eq" + type, [](T a, T b) { return a == b; });
  define("setp.ne" + type, [](T a, T b) { return a < b || a > b; });
  define("setp.lt" + type, [](T a, T b) { return a < b; });
  define("setp.le" + type, [](T a, T b) { return a <= b; });
  define("setp.gt" + type, [](T a, T b) { return a > b; });
  define("setp.ge" + type, [](T a, T b) { return a >= b; });
  if constexpr (IS_FLOAT<T>) {
    define("setp.equ" + type, [](T a, T b) { return !(a < b || a > b); });
    define("setp.neu" + type, [](T a, T b) { return a != b; });
    define("setp.ltu" + type, [](T a, T b) { return !(a >= b); });
    define("setp.leu" + type, [](T a, T b) { return !(a > b); });
    define("setp.gtu" + type, [](T a, T b) { return !(a <= b); });
    define("setp.geu" + type, [](T a, T b) { return !(a < b); });
    define("setp.num" + type, [](T a, T b) { return a == a && b == b; });
    define("setp.nan" + type, [](T a, T b) { return a != a || b != b; });
  }
}

template <class T>
void define_arithmetic() {
  const std::string type = suffix<T>();
  define_comparisons<T>();
  define("mov" + type, [](T a) { return a; });
  define("selp" + type, [](T a, T b, bool first) { return first ? a : b; });
  define("add" + type, [](T a, T b) { return T(a + b); });
  define("sub" + type, [](T a, T b) { return T(a - b); });
  define("neg" + type, [](T a) { return T(-a); });
}

// The quotient by zero is unspecified, and a GPU does not trap on it.
template <class T>
T quotient(T a, T b) {
  return b == 0 ? T(-1) : std::is_signed_v<T> && b == T(-1) ? T(-a) : T(a / b);
}

template <class T, class Wide>
void define_integers() {
  const std::string type = suffix<T>();
  define_arithmetic<T>();
  define("mul.lo" + type, [](T a, T b) { return T(a * b); });
  define("mul.hi" + type, [](T a, T b) { return T(Wide(a) * b >> BITS<T>); });
  define("mad.lo" + type, [](T a, T b, T c) { return T(a * b + c); });
  if constexpr (BITS<T> < 64) {
    define("mul.wide" + type, [](T a, T b) { return Wide(a) * b; });
    define("mad.wide" + type, [](T a, T b, Wide c) { return Wide(a) * b + c; });
  }
  define("div" + type, [](T a, T b) { return quotient(a, b); });
  define("rem" + type, [](T a, T b) { return T(a - quotient(a, b) * b); });
  define("min" + type, [](T a, T b) { return std::min(a, b); });
  define("max" + type, [](T a, T b) { return std::max(a, b); });
  if constexpr (std::is_signed_v<T>) {
    define("abs" + type, [](T a) { return a < 0 ? T(-a) : a; });
    define("shr" + type, [](T a, u32 count) { return T(a >> std::min<u32>(count, BITS<T> - 1)); });
  }
}

inline u64 low_bits(u32 count) { return count < 64 ? (u64(1) << count) - 1 : ~u64(0); }

template <class T>
void define_bitwise() {
  const std::string type = suffix<T>();
  define("not" + type, [](T a) { return T(~a); });
  define("and" + type, [](T a, T b) { return T(a & b); });
  define("or" + type, [](T a, T b) { return T(a | b); });
  define("xor" + type, [](T a, T b) { return T(a ^ b); });
  define("shl" + type, [](T a, u32 count) { return T(count < BITS<T> ? a << count : 0); });
  define("shr" + type, [](T a, u32 count) { return T(count < BITS<T> ? a >> count : 0); });
  define("addc" + type, [](T a, T b, bool carry) { return T(a + b + carry); });
  define("subc" + type, [](T a, T b, bool borrow) { return T(a - b - borrow); });
  define("carry.addc" + type, [](T a, T b, bool carry) { return carry ? a >= T(~b) : a > T(~b); });
  define("carry.subc" + type, [](T a, T b, bool borrow) { return borrow ? a <= b : a < b; });
  define("clz" + type, [](T a) { return std::countl_zero(a); });
  define("popc" + type, [](T a) { return std::popcount(a); });
  define("bfe" + type, [](T a, u8 start, u8 length) {
    return T(start < BITS<T> ? a >> start & low_bits(length) : 0);
  });
  define("bfi" + type, [](T field, T base, u8 start, u8 length) {
    if (start >= BITS<T>) return base;
    u64 mask = low_bits(length) << start;
    return T(u64(field) << start & mask | base & ~mask);
  });
}

inline u32 permute_bytes(u32 low, u32 high, u32 selectors) {
  u32 result = 0;
  for (int position = 0; position < 4; ++position, selectors >>= 4) {
    s8 byte = (u64(high) << 32 | low) >> 8 * (selectors & 7);
    result |= u32(u8(selectors & 8 ? byte >> 7 : byte)) << 8 * position;
  }
  return result;
}

// A NaN loses to any number, and -0 is below +0.
template <class T>
T smaller(T a, T b) {
  return b != b || a < b || (a == b && std::signbit(a)) ? a : b;
}

// The approximate instructions arrive here too, and are more exact than a GPU's.
template <class T>
void define_floats() {
  const std::string type = suffix<T>();
  define_arithmetic<T>();
  define("mul" + type, [](T a, T b) { return a * b; });
  define("div" + type, [](T a, T b) { return a / b; });
  define("fma" + type, [](T a, T b, T c) { return std::fma(a, b, c); });
  define("min" + type, [](T a, T b) { return smaller(a, b); });
  define("max" + type, [](T a, T b) { return -smaller(-a, -b); });
  define("abs" + type, [](T a) { return std::abs(a); });
  define("copysign" + type, [](T sign, T a) { return std::copysign(a, sign); });
  define("rcp" + type, [](T a) { return 1 / a; });
  define("sqrt" + type, [](T a) { return std::sqrt(a); });
  define("rsqrt" + type, [](T a) { return 1 / std::sqrt(a); });
  define("ex2" + type, [](T a) { return std::exp2(a); });
  define("lg2" + type, [](T a) { return std::log2(a); });
  define("rni" + type, [](T a) { return std::nearbyint(a); });
  define("rzi" + type, [](T a) { return std::trunc(a); });
  define("rmi" + type, [](T a) { return std::floor(a); });
  define("rpi" + type, [](T a) { return std::ceil(a); });
  define("sat" + type, [](T a) { return a > 0 ? std::min(a, T(1)) : T(0); });
  define("ftz" + type, [](T a) {
    return std::abs(a) < std::numeric_limits<T>::min() ? std::copysign(T(0), a) : a;
  });
}

// A float that is too large for an integer type gives the nearest one.
template <class To, class From>
To convert(From value) {
  if constexpr (IS_FLOAT<From> && !IS_FLOAT<To>) {
    using Limits = std::numeric_limits<To>;
    if (value != value) return BITS<From> == 64 || BITS<To> == 64 ? To(1) << (BITS<To> - 1) : 0;
    if (f64(value) <= f64(Limits::min())) return Limits::min();
    if (f64(value) >= f64(Limits::max())) return Limits::max();
  }
  return To(value);
}

template <class To, class... From>
void define_conversions_to() {
  (define("cvt" + suffix<To>() + suffix<From>(), [](From a) { return convert<To>(a); }), ...);
}

template <class... T>
void define_conversions() {
  (define_conversions_to<T, T...>(), ...);
}

// The operands of an access begin with its state space, a base address and an offset.
template <class Visit>
void for_each_access(Warp& warp, const Instruction& instruction, LaneMask lanes, u64 length,
                     bool writes, Visit visit) {
  const int* operands = instruction.operands;
  const Space space = Space(*warp.read(operands[0]));
  const u64 *bases = warp.read(operands[1]), offset = *warp.read(operands[2]);
  for_each_lane(lanes, [&](int lane) {
    u64 address = bases[lane] + offset;
    visit(lane, warp.access(space, space == SHARED ? u32(address) : address, length, lane, writes));
  });
}

template <class T, int count>
void load(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  for_each_access(warp, instruction, lanes, count * sizeof(T), false, [&](int lane, u8* bytes) {
    T values[count];
    memcpy(values, bytes, sizeof values);
    for (int item = 0; item < count; ++item)
      warp.registers[instruction.operands[3 + item]].lanes[lane] = values[item];
  });
}

template <class T, int count>
void store(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  for_each_access(warp, instruction, lanes, count * sizeof(T), true, [&](int lane, u8* bytes) {
    T values[count];
    for (int item = 0; item < count; ++item)
      values[item] = warp.read(instruction.operands[3 + item])[lane];
    memcpy(bytes, values, sizeof values);
  });
}

template <class... T>
void define_accesses() {
  ((operations["ld" + suffix<T>()] = {load<T, 1>, 4}), ...);
  ((operations["ld.v2" + suffix<T>()] = {load<T, 2>, 5}), ...);
  ((operations["ld.v4" + suffix<T>()] = {load<T, 4>, 7}), ...);
  ((operations["st" + suffix<T>()] = {store<T, 1>, 4}), ...);
  ((operations["st.v2" + suffix<T>()] = {store<T, 2>, 5}), ...);
  ((operations["st.v4" + suffix<T>()] = {store<T, 4>, 7}), ...);
}

// After the address come the register for the old value, and the operand.
template <class T, class Update>
void define_atomic(const std::string& name, Update) {
  Execute execute = [](Warp& warp, const Instruction& instruction, LaneMask lanes) {
    for_each_access(warp, instruction, lanes, sizeof(T), true, [&](int lane, u8* bytes) {
      T old;
      memcpy(&old, bytes, sizeof old);
      T updated = Update{}(old, from_bits<T>(warp.read(instruction.operands[4])[lane]));
      memcpy(bytes, &updated, sizeof updated);
      warp.registers[instruction.operands[3]].lanes[lane] = to_bits(old);
    });
  };
  operations["atom." + name + suffix<T>()] = {execute, 5};
}

template <class... T>
void define_atomics() {
  (define_atomic<T>("add", [](auto old, auto value) { return old + value; }), ...);
  (define_atomic<T>("min", [](auto old, auto value) { return std::min(old, value); }), ...);
  (define_atomic<T>("max", [](auto old, auto value) { return std::max(old, value); }), ...);
}

enum Shuffle { UP, DOWN, BUTTERFLY, INDEX };

// The operands are the result, whether its source was in range, the value, a lane or a distance,
// the bounds of a segment, and the members.
template <Shuffle mode>
void shuffle(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const int* operands = instruction.operands;
  Register result, in_range;
  for_each_lane(lanes, [&](int lane) {
    const int step = warp.read(operands[3])[lane] & 31, bounds = warp.read(operands[4])[lane];
    const int segment = bounds >> 8 & 31, first = lane & segment;
    const int limit = first | bounds & 31 & ~segment;
    int source = mode == UP          ? lane - step
                 : mode == DOWN      ? lane + step
                 : mode == BUTTERFLY ? lane ^ step
                                     : first | step & ~segment;
    in_range.lanes[lane] = mode == UP ? source >= limit : source <= limit;
    if (!in_range.lanes[lane]) source = lane;
    const bool is_defined = (lanes & warp.read(operands[5])[lane]) >> source & 1;
    result.lanes[lane] = is_defined ? u32(warp.read(operands[2])[source]) : POISON * 0x01010101u;
  });
  warp.write(operands[0], result, lanes);
  warp.write(operands[1], in_range, lanes);
}

inline void ballot(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const LaneMask votes = warp.where(instruction.operands[1]) & lanes;
  const u64* members = warp.read(instruction.operands[2]);
  Register result;
  for (int lane = 0; lane < WARP_SIZE; ++lane) result.lanes[lane] = votes & members[lane];
  warp.write(instruction.operands[0], result, lanes);
}

// The operand is the address of the text.
inline void fail_assertion(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const int lane = __builtin_ctz(lanes);
  u64 address = warp.read(instruction.operands[0])[lane];
  std::string text;
  while (char letter = *warp.access(GENERIC, address++, 1, lane, false)) text += letter;
  fail(ASSERTION, "device assertion: %s", text.c_str());
}

inline void no_effect(Warp&, const Instruction&, LaneMask) {}

template <int mode>
void set_rounding(Warp&, const Instruction&, LaneMask) {
  fesetround(mode);
}

inline void define_operations() {
  define_integers<u16, u32>();
  define_integers<u32, u64>();
  define_integers<u64, unsigned __int128>();
  define_integers<s16, s32>();
  define_integers<s32, s64>();
  define_integers<s64, __int128>();
  define_bitwise<u16>();
  define_bitwise<u32>();
  define_bitwise<u64>();
  define_floats<f32>();
  define_floats<f64>();
  define_conversions<u8, u16, u32, u64, s8, s16, s32, s64, f16, f32, f64>();
  define_accesses<u8, u16, u32, u64, s8, s16, s32, s64>();
  define_atomics<u32, u64, s32, s64>();
  define("prmt.u32", [](u32 a, u32 b, u32 selectors) { return permute_bytes(a, b, selectors); });
  define("mov.pred", [](bool a) { return a; });
  define("not.pred", [](bool a) { return !a; });
  define("and.pred", [](bool a, bool b) { return a && b; });
  define("or.pred", [](bool a, bool b) { return a || b; });
  define("xor.pred", [](bool a, bool b) { return a != b; });
  operations.insert({
      {"rounding.rn", {set_rounding<FE_TONEAREST>, 0}},
      {"rounding.rz", {set_rounding<FE_TOWARDZERO>, 0}},
      {"rounding.rm", {set_rounding<FE_DOWNWARD>, 0}},
      {"rounding.rp", {set_rounding<FE_UPWARD>, 0}},
      // The last operand of a warp's barrier holds its members.
      {"shfl.sync.up.u32", {shuffle<UP>, 6, WARP_BARRIER}},
      {"shfl.sync.down.u32", {shuffle<DOWN>, 6, WARP_BARRIER}},
      {"shfl.sync.bfly.u32", {shuffle<BUTTERFLY>, 6, WARP_BARRIER}},
      {"shfl.sync.idx.u32", {shuffle<INDEX>, 6, WARP_BARRIER}},
      {"vote.sync.ballot.u32", {ballot, 3, WARP_BARRIER}},
      {"bar.warp.sync", {no_effect, 1, WARP_BARRIER}},
      {"bar.sync", {no_effect, 1, BLOCK_BARRIER}},
      {"membar.gl", {no_effect, 0}},  // Every write is visible at once.
      {"nanosleep.u32", {no_effect, 1, SLEEP}},
      {"bra", {no_effect, 1, BRANCH}},
      {"exit", {no_effect, 0, EXIT}},
      {"assertfail", {fail_assertion, 1}},
  });
}
