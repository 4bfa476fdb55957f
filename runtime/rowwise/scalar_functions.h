// The arithmetic of each primitive, for every device. It is made of operations that IEEE 754 fixes,
// so all devices give the same bits, and of selects rather than branches, so that it vectorizes.
//
// NVRTC compiles this text too, which is why it includes nothing.
#ifndef LOCKSTEP_ROWWISE_SCALAR_FUNCTIONS_H
#define LOCKSTEP_ROWWISE_SCALAR_FUNCTIONS_H

// Static, so that the linker cannot take one instruction set's copy for another's.
#if defined(__CUDACC_RTC__)
#define LOCKSTEP_SCALAR static __device__ __forceinline__
#elif defined(__CUDACC__)
#define LOCKSTEP_SCALAR static __host__ __device__ __forceinline__
#else
#define LOCKSTEP_SCALAR [[gnu::always_inline]] static inline
#endif

namespace lockstep::rowwise {

#if defined(__CUDA_ARCH__)
LOCKSTEP_SCALAR unsigned bits_of(float x) { return __float_as_uint(x); }
LOCKSTEP_SCALAR float float_of(unsigned bits) { return __uint_as_float(bits); }
LOCKSTEP_SCALAR unsigned low_bits_of(double x) { return __double2loint(x); }
LOCKSTEP_SCALAR float fused(float x, float y, float z) { return __fmaf_rn(x, y, z); }
LOCKSTEP_SCALAR float sqrt_of(float x) { return __fsqrt_rn(x); }
#else
LOCKSTEP_SCALAR unsigned bits_of(float x) { return __builtin_bit_cast(unsigned, x); }
LOCKSTEP_SCALAR float float_of(unsigned bits) { return __builtin_bit_cast(float, bits); }
LOCKSTEP_SCALAR unsigned low_bits_of(double x) {
  return static_cast<unsigned>(__builtin_bit_cast(unsigned long long, x));
}
LOCKSTEP_SCALAR float fused(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
LOCKSTEP_SCALAR float sqrt_of(float x) { return __builtin_sqrtf(x); }
#endif

LOCKSTEP_SCALAR float infinity() { return float_of(0x7f800000U); }
LOCKSTEP_SCALAR float not_a_number() { return float_of(0x7fc00000U); }
LOCKSTEP_SCALAR bool is_not_a_number(float x) { return (bits_of(x) & 0x7fffffffU) > 0x7f800000U; }

LOCKSTEP_SCALAR float with_sign_of(float magnitude, float x) {
  return float_of(bits_of(magnitude) | (bits_of(x) & 0x80000000U));
}

// By Horner's rule, from the highest power.
LOCKSTEP_SCALAR float polynomial(float /*x*/, float constant) { return constant; }

template <typename... Lower>
LOCKSTEP_SCALAR float polynomial(float x, float highest, float next, Lower... lower) {
  return polynomial(x, fused(highest, x, next), lower...);
}

LOCKSTEP_SCALAR float add_of(float x, float y) { return x + y; }
LOCKSTEP_SCALAR float subtract_of(float x, float y) { return x - y; }
LOCKSTEP_SCALAR float multiply_of(float x, float y) { return x * y; }
LOCKSTEP_SCALAR float divide_of(float x, float y) { return x / y; }
LOCKSTEP_SCALAR float maximum_of(float x, float y) { return y > x || is_not_a_number(y) ? y : x; }
LOCKSTEP_SCALAR float greater_of(float x, float y) { return x > y ? 1.F : 0.F; }
LOCKSTEP_SCALAR float equal_of(float x, float y) { return x == y ? 1.F : 0.F; }
LOCKSTEP_SCALAR float select_of(float condition, float x, float y) {
  return condition != 0 ? x : y;
}
LOCKSTEP_SCALAR float negate_of(float x) { return -x; }
LOCKSTEP_SCALAR float abs_of(float x) { return float_of(bits_of(x) & 0x7fffffffU); }
LOCKSTEP_SCALAR float detach_of(float x) { return x; }

// Results that would be subnormal are zero, so a masked score of minus infinity weighs nothing.
LOCKSTEP_SCALAR float exp_of(float x) {
  constexpr float kRounder = 0x1.8p23F;
  constexpr float kLog2E = 0x1.715476p0F;
  constexpr float kLn2High = 0x1.62e43p-1F;
  constexpr float kLn2Low = -0x1.05c61p-29F;
  // x = n ln 2 + rest, with n in the low bits of `shifted`.
  const float shifted = fused(x, kLog2E, kRounder);
  const float n = shifted - kRounder;
  const float rest = fused(n, -kLn2Low, fused(n, -kLn2High, x));
  // The Taylor series. For |rest| <= ln 2 / 2, the next term is below a tenth of an ulp.
  const float series =
      polynomial(rest, 1.F / 5040, 1.F / 720, 1.F / 120, 1.F / 24, 1.F / 6, 1.F / 2, 1.F, 1.F);
  const float result = x > 88 ? infinity() : series * float_of((bits_of(shifted) + 127) << 23);
  return x < -87 ? 0 : result;
}

LOCKSTEP_SCALAR float expm1_of(float x) {
  const float series = polynomial(x, 1.F / 362880, 1.F / 40320, 1.F / 5040, 1.F / 720, 1.F / 120,
                                  1.F / 24, 1.F / 6, 1.F / 2, 1.F);
  const float closed = exp_of(x) - 1;
  return abs_of(x) < 0.5F ? x * series : closed;
}

LOCKSTEP_SCALAR float log_of(float x) {
  constexpr unsigned kRootOfHalf = 0x3f3504f3U;
  const bool is_subnormal = x < 0x1p-126F;
  // x = 2ⁿ m, with m between √½ and √2.
  const unsigned shifted = bits_of(is_subnormal ? x * 0x1p23F : x) - kRootOfHalf;
  const float n = static_cast<float>(static_cast<int>(shifted) >> 23) - (is_subnormal ? 23.F : 0.F);
  const float m = float_of((shifted & 0x7fffffU) + kRootOfHalf);
  // ln m = 2 artanh s
  const float s = (m - 1) / (m + 1);
  const float series = polynomial(s * s, 2.F / 11, 2.F / 9, 2.F / 7, 2.F / 5, 2.F / 3, 2.F);
  const float finite = fused(n, 0x1.62e43p-1F, s * series);
  const float of_positive = x == infinity() ? x : finite;
  const float of_others = x == 0 ? -infinity() : not_a_number();
  return x > 0 ? of_positive : of_others;
}

LOCKSTEP_SCALAR float log1p_of(float x) {
  // The ratio makes up for what the rounding of the sum lost.
  const float sum = 1 + x;
  const float corrected = log_of(sum) * (x / (sum - 1));
  return sum == 1 || x == infinity() ? x : corrected;
}

LOCKSTEP_SCALAR float sigmoid_of(float x) { return 1 / (1 + exp_of(-x)); }

LOCKSTEP_SCALAR float softplus_of(float x) {
  return maximum_of(x, 0) + log1p_of(exp_of(-abs_of(x)));
}

LOCKSTEP_SCALAR float tanh_of(float x) {
  // Near zero the closed form cancels. Up to 0.3, the Taylor series' next term is below an ulp.
  const float series =
      polynomial(x * x, -1382.F / 155925, 62.F / 2835, -17.F / 315, 2.F / 15, -1.F / 3, 1.F);
  const float closed = 1 - 2 / (1 + exp_of(2 * abs_of(x)));
  return abs_of(x) < 0.3F ? x * series : with_sign_of(closed, x);
}

LOCKSTEP_SCALAR float erf_of(float x) {
  constexpr float kTwoOverRootPi = 1.1283791671F;
  const float series =
      polynomial(x * x, 1.F / 76204800, -1.F / 6894720, 1.F / 685440, -1.F / 75600, 1.F / 9360,
                 -1.F / 1320, 1.F / 216, -1.F / 42, 1.F / 10, -1.F / 3, 1.F);
  // Formula 7.1.26 of Abramowitz and Stegun, which is within 1.5e-7.
  const float t = 1 / fused(0.3275911F, abs_of(x), 1);
  const float tail =
      t * polynomial(t, 1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F);
  const float closed = 1 - tail * exp_of(-x * x);
  return abs_of(x) < 1 ? kTwoOverRootPi * x * series : with_sign_of(closed, x);
}

// sin(x + quarters × π / 2). Its error grows with x, and is about 1e-16 x beside the rounding.
LOCKSTEP_SCALAR float shifted_sine(float x, unsigned quarters) {
  constexpr double kRounder = 0x1.8p52;
  constexpr double kHalfPi = 1.5707963267948966;
  const double shifted = x * (1 / kHalfPi) + kRounder;
  const auto rest = static_cast<float>(x - (shifted - kRounder) * kHalfPi);
  const unsigned quadrant = low_bits_of(shifted) + quarters;
  const float square = rest * rest;
  const float sine = rest * polynomial(square, 1.F / 362880, -1.F / 5040, 1.F / 120, -1.F / 6, 1.F);
  const float cosine =
      polynomial(square, -1.F / 3628800, 1.F / 40320, -1.F / 720, 1.F / 24, -1.F / 2, 1.F);
  const float value = (quadrant & 1) != 0 ? cosine : sine;
  return (quadrant & 2) != 0 ? -value : value;
}

LOCKSTEP_SCALAR float sin_of(float x) { return shifted_sine(x, 0); }
LOCKSTEP_SCALAR float cos_of(float x) { return shifted_sine(x, 1); }

// Both give the float that a tensor of that type would hold.
LOCKSTEP_SCALAR float to_bfloat16_of(float x) {
  const unsigned rounded = bits_of(x) + 0x7fffU + ((bits_of(x) >> 16) & 1);
  return is_not_a_number(x) ? not_a_number() : float_of(rounded & 0xffff0000U);
}

LOCKSTEP_SCALAR float to_float16_of(float x) {
  // Beside a number 2¹³ times its size, x keeps just the 11 bits of a float16.
  const float magnitude = abs_of(x);
  const float power = float_of(bits_of(x) & 0x7f800000U);
  const float rounder = (power < 0x1p-14F ? 0x1p-14F : power) * 0x1p13F;
  const float rounded = magnitude >= 65520 ? infinity() : (magnitude + rounder) - rounder;
  return is_not_a_number(x) ? not_a_number() : with_sign_of(rounded, x);
}

// Dropout. A choice depends only on the token's noise, the site in the model, and an index.

// The constants are those of MurmurHash3's finalizer.
LOCKSTEP_SCALAR unsigned scramble(unsigned word) {
  word = (word ^ (word >> 16)) * 0x85EBCA6BU;
  word = (word ^ (word >> 13)) * 0xC2B2AE35U;
  return word ^ (word >> 16);
}

// Multiples of 2³² over the golden ratio lie far apart.
LOCKSTEP_SCALAR unsigned scatter(unsigned index) { return index * 0x9E3779B9U; }

// What seeds the choices for one token, or one head of it. It is zero if nothing is dropped.
LOCKSTEP_SCALAR unsigned dropout_seed(unsigned noise, unsigned site, unsigned head) {
  const unsigned salt = scramble(scramble(site + scatter(1)) + head);
  return noise == 0 ? 0 : scramble(noise ^ salt) | 1;
}

LOCKSTEP_SCALAR unsigned dropout_threshold(double probability) {
  return static_cast<unsigned>(probability * 0x1p32);
}

LOCKSTEP_SCALAR float dropout_gain(double probability) {
  return static_cast<float>(1 / (1 - probability));
}

// What to multiply the element at `index` by.
LOCKSTEP_SCALAR float dropout_factor(unsigned seed, unsigned index, unsigned threshold,
                                     float gain) {
  const float if_on = scramble(seed + scatter(index)) < threshold ? 0 : gain;
  return seed == 0 ? 1 : if_on;
}

}  // namespace lockstep::rowwise

#endif
