#include "ops/scan/stock_recurrences.h"

#include "ops/scan/derivatives.h"

namespace hotops::ops::scan::stock {
namespace {

using at::Tensor;

/// Steps that multiply what they are handed. A floating factor is kept as fraction * 2^exponent, so
/// that no product of them overflows or underflows by itself.
struct Factors {
  static Factors of(const Tensor& gates) {
    if (!gates.is_floating_point()) return {gates, {}};
    const auto [fraction, exponent] = gates.frexp();
    return {fraction, exponent.to(gates.scalar_type())};
  }

  template <class View>
  Factors part(View view) const {
    return {view(fraction), exponent.defined() ? view(exponent) : exponent};
  }

  Factors then(const Factors& later) const {
    Factors product = of(fraction.mul(later.fraction));
    if (exponent.defined()) product.exponent = product.exponent.add(exponent).add(later.exponent);
    return product;
  }

  Tensor apply(const Tensor& state) const {
    if (!exponent.defined()) return fraction.mul(state);
    // Beyond this limit every state overflows or vanishes, and a third of it is a finite power.
    const double limit = exponent.scalar_type() == c10::kDouble ? 3000 : 360;
    const Tensor bounded = exponent.clamp(-limit, limit);
    const Tensor third = bounded.div(3, "trunc");
    const Tensor power = third.exp2();
    return state.mul(fraction.mul(bounded.sub(third, 2).exp2())).mul(power).mul(power);
  }

  Tensor fraction;
  Tensor exponent;
};

/// Steps that pass on what they are handed, or else 0.
struct Cuts {
  template <class View>
  Cuts part(View view) const {
    return {view(is_cut)};
  }
  Cuts then(const Cuts& later) const { return {is_cut.logical_or(later.is_cut)}; }
  Tensor apply(const Tensor& state) const { return state.masked_fill(is_cut, 0); }

  Tensor is_cut;
};

/// h[t] = steps[t].apply(h[t - 1]) + terms[t], from h[0] = terms[0]. Neighbours are merged in
/// pairs, whose scan gives the odd places, and the even places follow from those.
template <class Steps>
Tensor scan_in_pairs(const Steps& steps, const Tensor& terms, int64_t dim) {
  const int64_t length = terms.size(dim);
  if (length < 2) return terms;
  const auto every_other = [dim](int64_t begin, int64_t end) {
    return [=](const Tensor& x) { return x.slice(dim, begin, end, 2); };
  };
  const auto firsts = every_other(0, length - 1);
  const auto odd = every_other(1, length);
  const auto even = every_other(2, length);
  const Steps seconds = steps.part(odd);
  const Tensor pairs = scan_in_pairs(steps.part(firsts).then(seconds),
                                     seconds.apply(firsts(terms)).add(odd(terms)), dim);
  const Tensor result = terms.clone(c10::MemoryFormat::Contiguous);
  odd(result).copy_(pairs);
  even(result).add_(steps.part(even).apply(pairs.slice(dim, 0, (length - 1) / 2)));
  return result;
}

/// What the steps compute in. MPS has no double.
c10::ScalarType wide_dtype(c10::ScalarType dtype, c10::Device device) {
  if (c10::isIntegralType(dtype, /*includeBool=*/true)) return dtype;
  return c10::promoteTypes(dtype, device.is_mps() ? c10::kFloat : c10::kDouble);
}

/// vmap cannot flip a 0-d tensor.
Tensor flipped(const Tensor& x, int64_t dim, bool reverse) {
  return reverse && x.dim() > 0 ? x.flip(dim) : x;
}

}  // namespace

Tensor recurrence(const Tensor& a, const Tensor& b, int64_t dim, const OptionalTensor& initial,
                  bool reverse) {
  const Lines lines(a, b, dim, initial);
  const c10::ScalarType dtype = result_dtype(a, b, initial);
  const Tensor given = initial.value_or(Tensor());
  const c10::Device device = common_device({&a, &b, &given});
  const auto widened = [&](const Tensor& x) {
    return beside(x, device).to(operand_dtype(dtype, a)).to(wide_dtype(dtype, device));
  };
  const Tensor gates = flipped(lines.stretched(widened(a)), lines.dim, reverse);
  const Tensor start = given.defined() ? lines.as_step(widened(given)) : gates.new_zeros({});
  if (lines.rank() == 0) return gates.mul(start).add(widened(b)).to(dtype);

  const Tensor terms = flipped(widened(b).expand_symint(lines.sizes), lines.dim, reverse)
                           .clone(c10::MemoryFormat::Contiguous);
  terms.slice(lines.dim, 0, 1).add_(gates.slice(lines.dim, 0, 1).mul(start));
  const Tensor states = scan_in_pairs(Factors::of(gates), terms, lines.dim);
  return flipped(states.to(dtype), lines.dim, reverse).contiguous();
}

Tensor segmented_cumsum(const Tensor& x, const Tensor& starts, int64_t dim,
                        const ScanOptions& options) {
  const Lines lines(x, starts, dim);
  if (lines.rank() == 0) {
    return stock::segmented_cumsum(x.unsqueeze(0), starts, 0, options).squeeze(0);
  }
  dim = lines.dim;
  const c10::ScalarType dtype = result_dtype(x.scalar_type(), options);
  const c10::Device device = common_device({&x, &starts});
  Tensor terms = beside(x, device).to(dtype).to(wide_dtype(dtype, device));
  terms = flipped(terms.expand_symint(lines.sizes), dim, options.reverse);
  // In reverse, a segment is entered from the element before a start.
  Tensor is_cut = flipped(lines.stretched(beside(starts, device).ne(0)), dim, options.reverse);
  if (options.reverse) is_cut = is_cut.roll(1, dim);
  if (options.exclusive) {
    terms = terms.roll(1, dim).masked_fill(is_cut, 0);
    terms.slice(dim, 0, 1).zero_();
  }
  const Tensor sums = flipped(scan_in_pairs(Cuts{is_cut}, terms, dim), dim, options.reverse);
  return sums.to(dtype, /*non_blocking=*/false, /*copy=*/true, c10::MemoryFormat::Contiguous);
}

Tensor cumprod(const Tensor& x, int64_t dim, const ScanOptions& options) {
  const Tensor products = flipped(x, dim, options.reverse).cumprod(dim, options.dtype);
  return flipped(products, dim, options.reverse).contiguous();
}

Tensor logcumsumexp(const Tensor& x, int64_t dim, bool reverse) {
  return flipped(flipped(x, dim, reverse).logcumsumexp(dim), dim, reverse).contiguous();
}

TensorPair recurrence_backward(const Tensor& grad, const Tensor& a, const OptionalTensor& h,
                               const OptionalTensor& initial, int64_t dim, bool reverse,
                               bool of_b) {
  return Derivatives<recurrence>::recurrence_backward(grad, a, h, initial, dim, reverse, of_b);
}

Tensor cumprod_backward(const Tensor& grad, const Tensor& x, const Tensor& y, int64_t dim,
                        bool reverse) {
  return Derivatives<recurrence>::cumprod_backward(grad, x, y, dim, reverse);
}

Tensor logcumsumexp_backward(const Tensor& grad, const Tensor& x, const Tensor& y, int64_t dim,
                             bool reverse) {
  return Derivatives<recurrence>::logcumsumexp_backward(grad, x, y, dim, reverse);
}

}  // namespace hotops::ops::scan::stock
