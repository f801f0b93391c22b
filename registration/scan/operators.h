#pragma once

#include <c10/core/WrapDimMinimal.h>

#include "ops/scan/stock.h"
#include "registration/common/operator.h"

namespace hotops::registration::scan {

using OptionalDtype = std::optional<at::ScalarType>;

/// CUDA's autocast sums half and bfloat16 into float unless told otherwise. The CPU's does not.
inline ops::scan::ScanOptions autocast_options(at::ScalarType summed,
                                               ops::scan::ScanOptions options) {
  if (!options.dtype && at::isReducedFloatingType(summed)) options.dtype = at::kFloat;
  return options;
}

inline bool is_real_floating(OptionalDtype dtype) { return !dtype || at::isFloatingType(*dtype); }

/// Counted from the end, a dim stays where it is when vmap's batch goes in front.
inline int64_t from_end(int64_t dim, int64_t rank) { return c10::maybe_wrap_dim(dim, rank) - rank; }

/// A function that takes ScanOptions, as a kernel for the schema of `cumsum`.
template <auto kScan>
Tensor plain_kernel(const Tensor& x, int64_t dim, OptionalDtype dtype, bool reverse,
                    bool exclusive) {
  return kScan(x, dim, {dtype, reverse, exclusive});
}

/// The same, for the schema of `masked_cumsum`.
template <auto kScan>
Tensor masked_kernel(const Tensor& x, const Tensor& mask, int64_t dim, OptionalDtype dtype,
                     bool reverse, bool exclusive, bool drop_masked) {
  return kScan(x, mask, dim, {dtype, reverse, exclusive, drop_masked});
}

struct Cumsum : Operator<Cumsum, Tensor(const Tensor&, int64_t, OptionalDtype, bool, bool)> {
  static constexpr auto kName = "hotops::cumsum";
  static constexpr auto stock = plain_kernel<ops::scan::stock::cumsum>;

  static Tensor with(const Tensor& x, int64_t dim, const ops::scan::ScanOptions& options) {
    return call(x, dim, options.dtype, options.reverse, options.exclusive);
  }
};

template <class Op>
struct MaskedScan  // NOLINT(bugprone-crtp-constructor-accessibility): no object is ever made.
    : Operator<Op, Tensor(const Tensor&, const Tensor&, int64_t, OptionalDtype, bool, bool, bool)> {
  static Tensor with(const Tensor& x, const Tensor& mask, int64_t dim,
                     const ops::scan::ScanOptions& options) {
    return Op::call(x, mask, dim, options.dtype, options.reverse, options.exclusive,
                    options.drop_masked);
  }
};

struct MaskedCumsum : MaskedScan<MaskedCumsum> {
  static constexpr auto kName = "hotops::masked_cumsum";
  static constexpr auto stock = masked_kernel<ops::scan::stock::masked_cumsum>;
};

/// The backward pass of `masked_cumsum`.
struct CumsumThenMask : MaskedScan<CumsumThenMask> {
  static constexpr auto kName = "hotops::_cumsum_then_mask";
  static constexpr auto stock = masked_kernel<ops::scan::stock::cumsum_then_mask>;
};

}  // namespace hotops::registration::scan
