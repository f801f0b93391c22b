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

/// A job takes a whole SM for about 2.5 us however few its rows. So does each head in stock's fused
/// kernel. But grouped heads make stock use its unfused steps, which take about 40 us to start and
/// are then quicker on tiny heads.
bool is_faster_in_steps(const Sizes& s, const Gpu& gpu) {
  constexpr int kFewQueries = 16;
  constexpr int kJobsInStartUp = 12;
  const int64_t jobs = int64_t{s.batches} * (s.queries == 1 ? s.key_heads() : s.heads);
  return s.group > 1 && s.queries <= kFewQueries && s.keys <= kFewKeys &&
         jobs > int64_t{kJobsInStartUp} * gpu.sm_count;
}

}  // namespace

const char* why_stock(const Call& call) {
  if (!call.gpu.has_hopper_kernels) return reasons::kDevice;
  if (call.sizes.padded_size() > kLargestHeadSize || is_lopsided(call.sizes))
    return reasons::kInput;
  if (call.tensor_cores == Switch::kNever) return reasons::kSwitch;
  if (call.tensor_cores == Switch::kAlways) return nullptr;
  return is_faster_in_steps(call.sizes, call.gpu) ? reasons::kSize : nullptr;
}

}  // namespace hotops::ops::attention
