// Division by a number that is known at launch, as one multiplication and one shift.
#pragma once

#include <bit>
#include <cstdint>

namespace hotops::ops {

/// `Word` is uint32_t or uint64_t. The divisor and every dividend must leave its top bit clear.
template <class Word>
struct Divisor {
  Word value = 1;
  Word magic = 1;
  int shift = 0;

  Divisor() = default;
  explicit Divisor(int64_t divisor)
      : value(static_cast<Word>(divisor)), shift(static_cast<int>(std::bit_width(value - 1))) {
    const auto excess = static_cast<__uint128_t>((Word{1} << shift) - value);
    magic = static_cast<Word>((excess << (8 * sizeof(Word))) / value) + 1;
  }

  struct Result {
    Word quotient;
    Word remainder;
  };

  __device__ Result divide(Word n) const {
    Word high;
    if constexpr (sizeof(Word) == 4) {
      high = __umulhi(n, magic);
    } else {
      high = __umul64hi(n, magic);
    }
    const Word quotient = (high + n) >> shift;
    return {quotient, n - quotient * value};
  }
};

}  // namespace hotops::ops
