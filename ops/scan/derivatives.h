// Each derivative of these scans is one linear recurrence between element-wise steps. The stock
// route runs them on stock's recurrence, and autograd on the operator, which it can differentiate.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/cat.h>

#include <limits>

#include "ops/scan/recurrences.h"

namespace hotops::ops::scan {

template <decltype(recurrence)* kRecurrence>
class Derivatives {
  using Tensor = at::Tensor;

 public:
  static TensorPair recurrence_backward(const Tensor& grad, const Tensor& a,
                                        const OptionalTensor& h, const OptionalTensor& initial,
                                        int64_t dim, bool reverse, bool of_b) {
    const Lines lines = gradient_lines(grad, {a, h.value_or(a)}, dim, initial);
    const c10::ScalarType dtype = grad.scalar_type();
    const Tensor terms = backwards(a.to(operand_dtype(dtype, a)), grad, lines, reverse);
    Tensor gates;
    if (is_given(h)) {
      // A gate that multiplies 0 has no effect, even if the later gates' product overflows.
      const Tensor before = previous(*h, initial, lines, reverse);
      gates = terms.masked_fill(terms.isinf().logical_and(before.eq(0)), 0).mul(before);
      gates = gates.to(operand_dtype(dtype, a)).contiguous();
    }
    return {gates, of_b ? terms.to(dtype) : Tensor()};
  }

  static Tensor cumprod_backward(const Tensor& grad, const Tensor& x, const Tensor& y, int64_t dim,
                                 bool reverse) {
    return std::get<0>(
        recurrence_backward(grad, x, y, y.new_ones({}), dim, reverse, /*of_b=*/false));
  }

  static Tensor logcumsumexp_backward(const Tensor& grad, const Tensor& x, const Tensor& y,
                                      int64_t dim, bool reverse) {
    const Lines lines = gradient_lines(grad, {x, y}, dim);
    const Tensor sums = backwards(kept_share(y, lines, reverse), grad, lines, reverse);
    return sums.mul(own_share(x, y)).to(grad.scalar_type()).contiguous();
  }

  /// The tangent of a recurrence's result `h` that is due to one of its gates.
  static Tensor gate_tangent(const Tensor& tangent, const Tensor& a, const Tensor& h,
                             const OptionalTensor& initial, int64_t dim, bool reverse) {
    const Tensor before = previous(h, initial, Lines(h, h, dim), reverse);
    return kRecurrence(a, tangent.mul(before), dim, std::nullopt, reverse);
  }

  static Tensor logcumsumexp_tangent(const Tensor& tangent, const Tensor& x, const Tensor& y,
                                     int64_t dim, bool reverse) {
    return kRecurrence(kept_share(y, Lines(y, y, dim), reverse), tangent.mul(own_share(x, y)), dim,
                       std::nullopt, reverse);
  }

 private:
  static constexpr double kInfinity = std::numeric_limits<double>::infinity();

  /// What each step of a scan finds before it: x one step later, behind `first` or zeros.
  static Tensor previous(const Tensor& x, const OptionalTensor& first, const Lines& lines,
                         bool reverse) {
    const Tensor whole = lines.stretched(x);
    const Tensor edge = lines.rank() == 0 ? whole : whole.slice(lines.dim, 0, 1);
    Tensor head = edge.new_zeros_symint(edge.sym_sizes());
    if (is_given(first)) head = head.add(lines.as_step(*first)).to(x.scalar_type());
    if (lines.rank() == 0) return head;
    const Tensor rest = reverse ? whole.slice(lines.dim, 1) : whole.slice(lines.dim, 0, -1);
    at::SymDimVector sizes(head.sym_sizes().begin(), head.sym_sizes().end());
    sizes[lines.dim] = rest.sym_size(lines.dim);
    const Tensor tail = rest.expand_symint(sizes);
    return reverse ? at::cat({tail, head}, lines.dim) : at::cat({head, tail}, lines.dim);
  }

  /// The gradient of the terms of a recurrence with these gates.
  static Tensor backwards(const Tensor& gates, const Tensor& grad, const Lines& lines,
                          bool reverse) {
    return kRecurrence(previous(gates, std::nullopt, lines, !reverse), grad, lines.dim,
                       std::nullopt, !reverse);
  }

  /// exp(part - whole), which is 1 for equal infinities too.
  static Tensor share(const Tensor& part, const Tensor& whole) {
    return part.sub(whole).masked_fill(part.eq(whole).logical_and(part.isinf()), 0).exp();
  }

  /// The part of a sum of exponentials that its own element brings, and that the earlier ones do.
  static Tensor own_share(const Tensor& x, const Tensor& y) {
    return share(x, y).masked_fill(x.eq(-kInfinity), 0);
  }
  static Tensor kept_share(const Tensor& y, const Lines& lines, bool reverse) {
    return share(previous(y, y.new_full({}, -kInfinity), lines, reverse), y);
  }
};

}  // namespace hotops::ops::scan
