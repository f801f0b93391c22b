// The scans beside the cumulative sum, as the kernels receive them: a kind and a `Problem`.
#pragma once

#include <cstdint>

namespace hotops::ops::scan {

/// All operands have the results' dtype, but for `starts`, which is bytes. That dtype is a floating
/// one for the gradients and the log-sum, and may also be int32 or int64 for the others. The first
/// operand, if it is dense, may be the first result too.
///
/// A gradient's problem runs against the direction of the forward pass, whose result is h or y.
enum class Kind : uint8_t {
  kRecurrence,           ///< (b, a), initial -> h
  kRecurrenceGradients,  ///< (grad, a, h), initial -> the gradients of a and of b
  kGateGradient,         ///< The same -> that of a alone
  kTermGradient,         ///< (grad, a) -> that of b alone
  kSegmentedSum,         ///< (x, starts) -> y. No other kind can be `exclusive`.
  kProduct,              ///< (x) -> y
  kLogSum,               ///< (x) -> y
  kLogSumGradient,       ///< (grad, y, x) -> the gradient of x
};

constexpr bool takes_integers(Kind kind) {
  return kind == Kind::kRecurrence || kind == Kind::kSegmentedSum || kind == Kind::kProduct;
}

}  // namespace hotops::ops::scan
