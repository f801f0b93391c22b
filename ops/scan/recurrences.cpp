#include "ops/scan/recurrences.h"

#include <c10/util/accumulate.h>

#include <algorithm>
#include <array>

#include "ops/common/results.h"
#include "ops/common/route.h"
#include "ops/common/tensors.h"
#include "ops/scan/cpu/kinds.h"
#include "ops/scan/route.h"
#include "ops/scan/stock_recurrences.h"

namespace hotops::ops::scan {
namespace {

using at::Tensor;

/// What a `Kind` computes on, as tensors. Those that it lacks are undefined.
struct Inputs {
  std::array<Tensor, kMaxOperands> operands;
  Tensor initial = {};
};

/// One call, worked out as far as its route.
class KindScan {
 public:
  KindScan(Kind kind, Inputs inputs, const Lines& lines, c10::ScalarType dtype, bool reverse,
           bool exclusive = false)
      : kind_(kind), inputs_(std::move(inputs)), dtype_(dtype) {
    bool on_cpu = true;
    bool plain = true;
    const auto look_at = [&](const Tensor& input) {
      if (!input.defined()) return;
      on_cpu &= input.is_cpu();
      plain &= is_plain(input) && !input.is_complex();
    };
    std::ranges::for_each(inputs_.operands, look_at);
    look_at(inputs_.initial);
    sizes_ = c10::asIntArrayRefSlow(lines.sizes, __FILE__, __LINE__);
    const bool is_empty = c10::multiply_integers(sizes_) == 0;
    reason_ = !on_cpu ? reasons::kDevice : is_empty ? reasons::kSize : reasons::kInput;

    KindCall call{.kind = kind, .on_cpu = on_cpu};
    if (on_cpu && plain && !is_empty) {
      across_ = sizes_;
      if (!across_.empty()) across_.erase(across_.begin() + lines.dim);
      set_shape(problem_, sizes_, lines.dim);
      call.result = kernel_dtype(dtype);
      for (int k = 0; k < kMaxOperands; ++k)
        call.is_readable &= read(inputs_.operands[k], dtype_of(k), sizes_, problem_.operands[k]);
      call.is_readable &= read(inputs_.initial, dtype, across_, problem_.initial);
    }
    route_ = choose_route(call);
    problem_.result_dtype = call.result.value_or(Dtype::kFloat);
    problem_.reverse = reverse;
    problem_.exclusive = exclusive;
  }

  bool is_stock() const { return route_ == Route::kStock; }
  const char* stock_reason() const { return reason_; }

  /// The second result is undefined unless the kind has two.
  TensorPair run() {
    const Tensor first = empty_result(sizes_, dtype_, c10::kCPU);
    const Tensor second =
        kind_ == Kind::kRecurrenceGradients ? empty_result(sizes_, first) : Tensor();
    problem_.results = {first.mutable_data_ptr(),
                        second.defined() ? second.mutable_data_ptr() : nullptr};
    if (route_ == Route::kConvertFirst) convert(first);
    HOTOPS_ROUTE(routes::kCpu);
    cpu::scan(kind_, problem_);
    return {first, second};
  }

  Tensor result() { return std::get<0>(run()); }

 private:
  c10::ScalarType dtype_of(int operand) const {
    return kind_ == Kind::kSegmentedSum && operand == 1 ? c10::kBool : dtype_;
  }

  static bool read(const Tensor& input, c10::ScalarType dtype, c10::IntArrayRef sizes,
                   Operand& operand) {
    if (!input.defined()) return true;
    const std::optional<Operand> described = describe(input, sizes);
    if (described) operand = *described;
    return described && input.scalar_type() == dtype;
  }

  /// The first operand is converted into the result, and any other into a tensor of its own size.
  void convert(const Tensor& result) {
    HOTOPS_ROUTE(routes::kConvert);
    const auto make_readable = [](Tensor& input, c10::ScalarType dtype, c10::IntArrayRef sizes,
                                  Operand& operand) {
      if (read(input, dtype, sizes, operand)) return;
      input = unexpanded(input).to(dtype);
      if (read(input, dtype, sizes, operand)) return;
      input = input.expand(sizes).contiguous();
      read(input, dtype, sizes, operand);
    };
    Tensor& first = inputs_.operands[0];
    if (!read(first, dtype_, sizes_, problem_.operands[0])) {
      first = result.copy_(first);
      read(first, dtype_, sizes_, problem_.operands[0]);
    }
    for (int k = 1; k < kMaxOperands; ++k)
      make_readable(inputs_.operands[k], dtype_of(k), sizes_, problem_.operands[k]);
    make_readable(inputs_.initial, dtype_, across_, problem_.initial);
  }

  Kind kind_;
  Inputs inputs_;
  c10::ScalarType dtype_;
  at::DimVector sizes_;
  at::DimVector across_;  ///< The shape of `initial`.
  Route route_ = Route::kStock;
  const char* reason_ = nullptr;
  Problem problem_;
};

Tensor rounded(const Tensor& result, c10::ScalarType dtype) {
  return !result.defined() || result.scalar_type() == dtype ? result : result.to(dtype);
}

}  // namespace

Tensor recurrence(const Tensor& a, const Tensor& b, int64_t dim, const OptionalTensor& initial,
                  bool reverse) {
  const c10::ScalarType dtype = result_dtype(a, b, initial);
  KindScan scan(Kind::kRecurrence, {{b, a}, initial.value_or(Tensor())}, Lines(a, b, dim, initial),
                operand_dtype(dtype, a), reverse);
  if (!scan.is_stock()) return rounded(scan.result(), dtype);
  HOTOPS_STOCK_ROUTE(routes::kStock, scan.stock_reason());
  return stock::recurrence(a, b, dim, initial, reverse);
}

TensorPair recurrence_backward(const Tensor& grad, const Tensor& a, const OptionalTensor& h,
                               const OptionalTensor& initial, int64_t dim, bool reverse,
                               bool of_b) {
  const Lines lines = gradient_lines(grad, {a, h.value_or(a)}, dim, initial);
  if (!is_given(h) && !of_b) return {};
  const Kind kind = !is_given(h) ? Kind::kTermGradient
                    : of_b       ? Kind::kRecurrenceGradients
                                 : Kind::kGateGradient;
  const c10::ScalarType dtype = grad.scalar_type();
  KindScan scan(kind, {{grad, a, h.value_or(Tensor())}, initial.value_or(Tensor())}, lines,
                operand_dtype(dtype, a), !reverse, /*exclusive=*/true);
  if (scan.is_stock()) {
    HOTOPS_STOCK_ROUTE(routes::kStock, scan.stock_reason());
    return stock::recurrence_backward(grad, a, h, initial, dim, reverse, of_b);
  }
  auto [first, second] = scan.run();
  if (kind == Kind::kTermGradient) std::swap(first, second);
  // That of a single gate is yet to be summed, which would overflow fp16.
  return {first, rounded(second, dtype)};
}

Tensor segmented_cumsum(const Tensor& x, const Tensor& starts, int64_t dim,
                        const ScanOptions& options) {
  KindScan scan(Kind::kSegmentedSum, {{x, starts}}, Lines(x, starts, dim),
                result_dtype(x.scalar_type(), options), options.reverse, options.exclusive);
  if (!scan.is_stock()) return scan.result();
  HOTOPS_STOCK_ROUTE(routes::kStock, scan.stock_reason());
  return stock::segmented_cumsum(x, starts, dim, options);
}

Tensor cumprod(const Tensor& x, int64_t dim, const ScanOptions& options) {
  KindScan scan(Kind::kProduct, {{x}}, Lines(x, x, dim), result_dtype(x.scalar_type(), options),
                options.reverse);
  if (!scan.is_stock()) return scan.result();
  HOTOPS_STOCK_ROUTE(routes::kStock, scan.stock_reason());
  return stock::cumprod(x, dim, options);
}

Tensor logcumsumexp(const Tensor& x, int64_t dim, bool reverse) {
  // Releases of torch differ in whether a wrong dtype or a wrong dim is reported first.
  if (!x.is_floating_point()) {
    HOTOPS_STOCK_ROUTE(routes::kStock, reasons::kInput);
    return stock::logcumsumexp(x, dim, reverse);
  }
  KindScan scan(Kind::kLogSum, {{x}}, Lines(x, x, dim), x.scalar_type(), reverse);
  if (!scan.is_stock()) return scan.result();
  HOTOPS_STOCK_ROUTE(routes::kStock, scan.stock_reason());
  return stock::logcumsumexp(x, dim, reverse);
}

// A product is the recurrence with no terms, from 1.
Tensor cumprod_backward(const Tensor& grad, const Tensor& x, const Tensor& y, int64_t dim,
                        bool reverse) {
  return std::get<0>(recurrence_backward(grad, x, y, y.new_ones({}), dim, reverse, /*of_b=*/false));
}

Tensor logcumsumexp_backward(const Tensor& grad, const Tensor& x, const Tensor& y, int64_t dim,
                             bool reverse) {
  KindScan scan(Kind::kLogSumGradient, {{grad, y, x}}, gradient_lines(grad, {x, y}, dim),
                grad.scalar_type(), !reverse);
  if (!scan.is_stock()) return scan.result();
  HOTOPS_STOCK_ROUTE(routes::kStock, scan.stock_reason());
  return stock::logcumsumexp_backward(grad, x, y, dim, reverse);
}

}  // namespace hotops::ops::scan
