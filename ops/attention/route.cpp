#include "ops/attention/route.h"

#include <algorithm>

#include "ops/common/reasons.h"

namespace hotops::ops::attention {
namespace {

/// Our kernels add up one tile after another in FP32, and over more rows than this, the error
/// passes 1e-6. Stock's is larger still, unless the other side is so short that it adds in a tree.
constexpr int kLongSum = 1 << 16;
constexpr int kShortSide = 1024;

bool is_lopsided(const Sizes& s) {
  return std::max(s.queries, s.keys) > kLongSum && std::min(s.queries, s.keys) < kShortSide;
}

}  // namespace

const char* why_stock(const Call& call) {
  if (!call.gpu.has_hopper_kernels) return reasons::kDevice;
  if (call.sizes.padded_size() > kLargestHeadSize || is_lopsided(call.sizes))
    return reasons::kInput;
  if (call.tensor_cores == TensorCores::kNever) return reasons::kSwitch;
  return nullptr;
}

}  // namespace hotops::ops::attention
