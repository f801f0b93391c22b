// Chooses between the Hopper kernels and stock, from a plain description of the call.
#pragma once

#include "ops/attention/problem.h"
#include "ops/common/gpu.h"
#include "ops/common/switches.h"

namespace hotops::ops::attention {

namespace routes {
inline constexpr char kHopper[] = "hotops::attention/hopper";
inline constexpr char kStock[] = "hotops::attention/stock";
}  // namespace routes

/// Up to this many keys, the scores take no more memory than the result commonly does.
inline constexpr int kFewKeys = 32;

/// FP32 attention on a GPU, with no size zero.
struct Call {
  Sizes sizes;
  Gpu gpu;
  Switch tensor_cores = Switch::kWhereFaster;
};

/// One of ops::reasons, or nullptr for our kernels.
const char* why_stock(const Call& call);

}  // namespace hotops::ops::attention
