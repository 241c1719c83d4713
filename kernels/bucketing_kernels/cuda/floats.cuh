// Half precision, which is only ever loaded and stored, and products that are not fused.

#ifdef __CUDACC_RTC__  // A compiler for the CPU brings its own.
DEVICE float float16_to_float(u16 bits) {
  float number;
  asm("cvt.f32.f16 %0, %1;" : "=f"(number) : "h"(bits));
  return number;
}

DEVICE u16 float_to_float16(float number) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(number));
  return bits;
}
#endif

struct Float16 {
  u16 bits;

  Float16() = default;
  DEVICE Float16(float number) : bits(float_to_float16(number)) {}
  DEVICE operator float() const { return float16_to_float(bits); }
};

// The upper half of a float. Only sm_80 and later have an instruction that rounds to it.
struct BFloat16 {
  u16 bits;

  BFloat16() = default;
  DEVICE BFloat16(float number) {
    u32 all = __float_as_uint(number);
    bits = number == number ? (all + (all >> 16 & 1) + 0x7fff) >> 16 : 0x7fc0;
  }
  DEVICE operator float() const { return __uint_as_float((u32)bits << 16); }
};

// Never fused with a later addition, so that every pass sees the same bits in a message.
DEVICE float product(float a, float b) { return __fmul_rn(a, b); }
DEVICE double product(double a, double b) { return __dmul_rn(a, b); }
