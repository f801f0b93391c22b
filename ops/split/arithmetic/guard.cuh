// The guard: the arithmetic that says whether a result of split operands can be trusted.
//
// A faint element (fp16.cuh) is off by up to kFaintError in scaled units, whatever its size. Each
// operand adds up the errors of its own, which bounds the *harm* to each result:
//
//   harm <= (errors in the row of a) * (largest in the column of b)
//         + (errors in the column of b) * (largest in the row of a)
//
// A result stands if the harm is under kHarmAllowed times a *witness*: any number that |a| @ |b|
// cannot be under, such as the magnitude of a partial sum. docs/accuracy.md has the error budget.
#pragma once

#include <cstdint>

namespace hotops::ops::split {

inline constexpr float kFaintError = 0x1p-25F;
inline constexpr float kHarmAllowed = 0x1p-19F;

/// Threads that share a column add up its errors in whole ticks, since a sum of integers does not
/// depend on the order.
inline constexpr float kTick = kFaintError / 256;

/// More than a faint element loses, which is its distance from a multiple of fp16's least number.
__device__ inline uint32_t error_in_ticks(float scaled) {
  const float steps = scaled / (2 * kFaintError);
  return __float2uint_rz(fabsf(steps - rintf(steps)) * (2 * kFaintError / kTick)) + 1;
}

/// What the guard knows of a column of b, in that column's scaled units.
struct ColumnRisk {
  /// An infinity gives infinite errors, which no witness outweighs.
  __device__ static ColumnRisk of(float largest, float scale_factor, uint32_t ticks) {
    return {largest * scale_factor, isinf(largest) ? largest : __uint2float_ru(ticks) * kTick};
  }

  float largest;
  float errors;
};

/// What the guard knows of a row of a, unscaled.
class RowRisk {
 public:
  /// `largest` may be rounded down to 8 bits. `faint_inverses` adds up the inverse scale of each
  /// faint element.
  __device__ RowRisk(float largest, float faint_inverses)
      : largest_(largest), per_largest_(faint_inverses * (kFaintError / kHarmAllowed)) {}

  __device__ bool has_faint() const { return per_largest_ > 0; }

  /// Whether a sum over `steps` steps of K, which still carries b's scale, may have overflowed.
  __device__ bool may_overflow(int steps) const {
    return isinf(largest_ * (0x1p17F * static_cast<float>(steps)));
  }

  /// Whether the result in `column` must be computed again. `witness` carries that column's scale.
  /// A NaN is never refused, since it is the right result.
  __device__ bool refuses(ColumnRisk column, float witness) const {
    const float per_error = largest_ * ((1 + 0x1p-7F) / kHarmAllowed);
    return witness < fmaf(column.errors, per_error, per_largest_ * column.largest);
  }

 private:
  float largest_;
  float per_largest_;
};

}  // namespace hotops::ops::split
