// Chooses between our kernels and stock, from a plain description of the call.
#pragma once

#include <cstdint>
#include <optional>

#include "ops/common/operand.h"
#include "ops/common/reasons.h"

namespace hotops::ops::norm {

namespace routes {
inline constexpr char kCpu[] = "hotops::norm/cpu";
inline constexpr char kCuda[] = "hotops::norm/cuda";
inline constexpr char kStock[] = "hotops::norm/stock";
}  // namespace routes

struct Call {
  /// The one that all tensors have. Empty if they differ, or kernels cannot serve them otherwise.
  std::optional<Dtype> dtype;
  int64_t rows = 1;
  int64_t width = 1;
  /// The most rows, and the widest, that the device's kernels take. 0 if it has none.
  int64_t max_size = 0;
};

/// One of ops::reasons, or nullptr for our kernels.
constexpr const char* why_stock(const Call& call) {
  if (call.max_size == 0) return reasons::kDevice;
  if (!call.dtype || !is_floating(*call.dtype) || call.dtype == Dtype::kDouble)
    return reasons::kInput;
  if (call.rows == 0 || call.width == 0) return reasons::kSize;
  return call.rows > call.max_size || call.width > call.max_size ? reasons::kInput : nullptr;
}

}  // namespace hotops::ops::norm
