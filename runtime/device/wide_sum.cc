#include "runtime/device/wide_sum.h"

#include <cmath>
#include <limits>

namespace lockstep {
namespace {

__extension__ using Unsigned128 = unsigned __int128;

constexpr int kDigitBits = 32;
constexpr int64_t kDigitMask = (int64_t{1} << kDigitBits) - 1;
constexpr int kDigits = kWideSumWords - 1;
constexpr int kLowestExponent = -184;

// The unit of a squared gradient falls on the boundary of this digit.
constexpr int kSquareDigit = (-2 * kFixedPointBits - kLowestExponent) / kDigitBits;
static_assert(kSquareDigit * kDigitBits + kLowestExponent == -2 * kFixedPointBits);

// Brings every digit but the top one into [0, 2^32), which makes the form of a value unique.
void propagate_carries(WideSum& sum) {
  for (int digit = 0; digit + 1 < kDigits; ++digit) {
    sum.words[digit + 1] += sum.words[digit] >> kDigitBits;
    sum.words[digit] &= kDigitMask;
  }
}

}  // namespace

void WideSum::add(float term) {
  if (!std::isfinite(term)) {
    ++words.back();
    return;
  }
  constexpr int kPrecision = std::numeric_limits<float>::digits;
  int exponent = 0;
  const auto mantissa = static_cast<int64_t>(std::ldexp(std::frexp(term, &exponent), kPrecision));
  const int position = exponent - kPrecision - kLowestExponent;
  const int64_t shifted = mantissa * (int64_t{1} << (position % kDigitBits));
  words[position / kDigitBits] += shifted & kDigitMask;
  words[position / kDigitBits + 1] += shifted >> kDigitBits;
}

void WideSum::add_squares(const int64_t* gradients, int64_t count) {
  Unsigned128 total = 0;
  int64_t carries = 0;
  for (int64_t i = 0; i < count; ++i) {
    __extension__ const auto square =
        static_cast<Unsigned128>(static_cast<__int128>(gradients[i]) * gradients[i]);
    carries += __builtin_add_overflow(total, square, &total) ? 1 : 0;
  }
  for (int digit = 0; digit < 4; ++digit) {
    words[kSquareDigit + digit] += static_cast<int64_t>(total >> (digit * kDigitBits)) & kDigitMask;
  }
  words[kSquareDigit + 4] += carries;
}

void WideSum::merge(const WideSum& other) {
  for (size_t i = 0; i < words.size(); ++i) {
    words[i] += other.words[i];
  }
}

double WideSum::value() const {
  if (words.back() != 0) {
    return std::numeric_limits<double>::quiet_NaN();
  }
  WideSum magnitude = *this;
  propagate_carries(magnitude);
  // A negative value would be a huge negative top digit that the others nearly cancel.
  const bool negative = magnitude.words[kDigits - 1] < 0;
  if (negative) {
    for (int64_t& word : magnitude.words) {
      word = -word;
    }
    propagate_carries(magnitude);
  }
  double total = 0;
  for (int digit = 0; digit < kDigits; ++digit) {
    total += std::ldexp(magnitude.words[digit], digit * kDigitBits + kLowestExponent);
  }
  return negative ? -total : total;
}

}  // namespace lockstep
