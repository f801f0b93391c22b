#include "ops/matmul/cpu_route.h"

#include <algorithm>

#include "ops/common/reasons.h"

namespace hotops::ops::matmul::on_cpu {
namespace {

double results_of(const Call& call) {
  return static_cast<double>(call.m) * static_cast<double>(call.n);
}

/// Packing takes too large a share of a product that is thin or small.
bool wins_by_its_kernel(const Call& call) {
  // The sums of a longer K would pass the bound on the error.
  constexpr int64_t kLongest = 1 << 17;
  return std::min({call.m, call.n, call.k}) >= 64 && call.k <= kLongest &&
         results_of(call) >= 1 << 16;
}

/// With few rows, packing a large right operand is most of the work on both sides.
bool wins_by_its_packing(const Call& call) {
  constexpr int64_t kShortest = 512;
  constexpr int64_t kLongest = 1 << 14;
  const bool gains_most = call.has_dense_columns && call.n >= (1 << 20) / call.k;
  return call.m >= (call.has_dense_columns ? 4 : 32) && call.m <= (gains_most ? 128 : 64) &&
         std::min(call.n, call.k) >= kShortest && call.k <= kLongest;
}

/// Stock's BLAS is a few percent faster, which weighs more the longer K is. What makes up for that
/// is the intermediate that is spared, and the page faults that our result's huge pages avoid.
bool wins_by_its_epilogue(const Call& call) {
  constexpr double kOftenFaults = 1 << 20;   // 4 MiB, from which a result gets huge pages.
  constexpr double kAlwaysFaults = 1 << 23;  // 32 MiB, from which glibc never reuses memory.
  if (call.fused == Fused::kNothing || std::min(call.m, call.n) < 256 || call.k < 128) return false;
  if (results_of(call) >= kAlwaysFaults) return call.k <= 1024;
  return call.fused == Fused::kExponential && results_of(call) >= kOftenFaults && call.k <= 768 &&
         call.has_dense_rows;
}

}  // namespace

const char* why_stock(const Call& call) {
  if (call.setting == Switch::kNever) return reasons::kSwitch;
  if (call.setting == Switch::kAlways) return nullptr;
  if (call.kernel == Kernel::kSlower) return reasons::kDevice;
  if (call.kernel == Kernel::kFasterOnFewRows && wins_by_its_packing(call)) return nullptr;
  const bool wins =
      call.kernel == Kernel::kFaster ? wins_by_its_kernel(call) : wins_by_its_epilogue(call);
  return wins ? nullptr : reasons::kSize;
}

}  // namespace hotops::ops::matmul::on_cpu
