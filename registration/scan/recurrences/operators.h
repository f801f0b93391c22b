#pragma once

#include "ops/scan/stock_recurrences.h"
#include "registration/scan/operators.h"

namespace hotops::registration::scan {

using ops::is_given;
using ops::scan::Lines;
using ops::scan::OptionalTensor;
using ops::scan::TensorPair;

/// A function that takes ScanOptions, as a kernel for the schema of `segmented_cumsum`.
template <auto kScan>
Tensor segmented_kernel(const Tensor& x, const Tensor& starts, int64_t dim, OptionalDtype dtype,
                        bool reverse, bool exclusive) {
  return kScan(x, starts, dim, {dtype, reverse, exclusive});
}

/// The same, for the schema of `cumprod`.
template <auto kScan>
Tensor product_kernel(const Tensor& x, int64_t dim, OptionalDtype dtype, bool reverse) {
  return kScan(x, dim, {dtype, reverse});
}

struct Recurrence : Operator<Recurrence, decltype(ops::scan::recurrence)> {
  static constexpr auto kName = "hotops::recurrence";
  static constexpr auto stock = ops::scan::stock::recurrence;
};

struct RecurrenceBackward : Operator<RecurrenceBackward, decltype(ops::scan::recurrence_backward)> {
  static constexpr auto kName = "hotops::_recurrence_backward";
  static constexpr auto stock = ops::scan::stock::recurrence_backward;
};

struct SegmentedCumsum : Operator<SegmentedCumsum, Tensor(const Tensor&, const Tensor&, int64_t,
                                                          OptionalDtype, bool, bool)> {
  static constexpr auto kName = "hotops::segmented_cumsum";
  static constexpr auto stock = segmented_kernel<ops::scan::stock::segmented_cumsum>;

  static Tensor with(const Tensor& x, const Tensor& starts, int64_t dim,
                     const ops::scan::ScanOptions& options) {
    return call(x, starts, dim, options.dtype, options.reverse, options.exclusive);
  }
};

struct Cumprod : Operator<Cumprod, Tensor(const Tensor&, int64_t, OptionalDtype, bool)> {
  static constexpr auto kName = "hotops::cumprod";
  static constexpr auto stock = product_kernel<ops::scan::stock::cumprod>;
};

struct CumprodBackward : Operator<CumprodBackward, decltype(ops::scan::cumprod_backward)> {
  static constexpr auto kName = "hotops::_cumprod_backward";
  static constexpr auto stock = ops::scan::stock::cumprod_backward;
};

struct Logcumsumexp : Operator<Logcumsumexp, decltype(ops::scan::logcumsumexp)> {
  static constexpr auto kName = "hotops::logcumsumexp";
  static constexpr auto stock = ops::scan::stock::logcumsumexp;
};

struct LogcumsumexpBackward
    : Operator<LogcumsumexpBackward, decltype(ops::scan::logcumsumexp_backward)> {
  static constexpr auto kName = "hotops::_logcumsumexp_backward";
  static constexpr auto stock = ops::scan::stock::logcumsumexp_backward;
};

}  // namespace hotops::registration::scan
