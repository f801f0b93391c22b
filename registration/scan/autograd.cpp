// A scan is linear in x and in the mask, and its adjoint is the same scan from the other end.
#include "registration/common/autograd.h"

#include "registration/scan/operators.h"

namespace hotops::registration::scan {
namespace {

class ScanFormulas : public Formulas {
 public:
  ScanFormulas(int64_t dim, const ops::scan::ScanOptions& options) : dim_(dim), forward_(options) {}

  std::string options() const override {
    return c10::str(dim_, forward_.reverse, forward_.exclusive, forward_.drop_masked);
  }

 protected:
  ops::scan::ScanOptions adjoint() const {
    return {std::nullopt, !forward_.reverse, forward_.exclusive, forward_.drop_masked};
  }

  int64_t dim_;
  ops::scan::ScanOptions forward_;
};

struct CumsumFormulas final : ScanFormulas {
  using ScanFormulas::ScanFormulas;

  std::string name() const override { return "CumsumBackward"; }

  bool reads_input(size_t /*input*/, Wanted /*wanted*/) const override { return false; }

  Tensors gradients(TensorList grads, const Saved& /*saved*/, Wanted /*wanted*/) const override {
    return {Cumsum::with(grads[0], dim_, adjoint())};
  }

  Tensors tangents(size_t /*input*/, const Tensor& tangent, const Saved& /*saved*/) const override {
    return {Cumsum::with(tangent, dim_, forward_)};
  }
};

/// Inputs are (x, mask), and each one's derivative reads the other.
struct MaskedCumsumFormulas final : ScanFormulas {
  using ScanFormulas::ScanFormulas;

  std::string name() const override { return "MaskedCumsumBackward"; }

  bool reads_input(size_t input, Wanted wanted) const override { return wanted[1 - input]; }

  Tensors gradients(TensorList grads, const Saved& saved, Wanted wanted) const override {
    Tensors results(2);
    for (const size_t i : {0, 1}) {
      if (wanted[i])
        results[i] = CumsumThenMask::with(grads[0], saved.inputs[1 - i], dim_, adjoint());
    }
    return results;
  }

  Tensors tangents(size_t input, const Tensor& tangent, const Saved& saved) const override {
    return {MaskedCumsum::with(tangent, saved.inputs[1 - input], dim_, forward_)};
  }
};

Tensor cumsum_autograd(c10::DispatchKeySet keys, const Tensor& x, int64_t dim, OptionalDtype dtype,
                       bool reverse, bool exclusive) {
  const auto compute = [&] {
    return Cumsum::below_autograd(keys, x, dim, dtype, reverse, exclusive);
  };
  if (!any_wants_derivative(x)) return compute();
  const ops::scan::ScanOptions options{dtype, reverse, exclusive};
  if (!suit_formulas({x}) || !is_real_floating(dtype)) {
    return ops::scan::stock::cumsum(x, dim, options);
  }
  return differentiate(std::make_shared<CumsumFormulas>(dim, options), {x}, compute);
}

Tensor masked_cumsum_autograd(c10::DispatchKeySet keys, const Tensor& x, const Tensor& mask,
                              int64_t dim, OptionalDtype dtype, bool reverse, bool exclusive,
                              bool drop_masked) {
  const auto compute = [&] {
    return MaskedCumsum::below_autograd(keys, x, mask, dim, dtype, reverse, exclusive, drop_masked);
  };
  // A mask that only selects has no derivative.
  const Tensor factor = drop_masked && any_wants_derivative(mask) ? mask.detach() : mask;
  if (!any_wants_derivative(x, factor)) return compute();
  const ops::scan::ScanOptions options{dtype, reverse, exclusive, drop_masked};
  if (!suit_formulas({x, mask}) || !is_real_floating(dtype)) {
    return ops::scan::stock::masked_cumsum(x, mask, dim, options);
  }
  return differentiate(std::make_shared<MaskedCumsumFormulas>(dim, options), {x, factor}, compute);
}

/// Fused for a first derivative; in two differentiable steps when a higher one may follow.
Tensor cumsum_then_mask_autograd(c10::DispatchKeySet keys, const Tensor& x, const Tensor& mask,
                                 int64_t dim, OptionalDtype dtype, bool reverse, bool exclusive,
                                 bool drop_masked) {
  if (any_wants_derivative(x, mask)) {
    return ops::scan::stock::apply_mask(Cumsum::call(x, dim, dtype, reverse, exclusive), mask,
                                        drop_masked);
  }
  return CumsumThenMask::below_autograd(keys, x, mask, dim, dtype, reverse, exclusive, drop_masked);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(hotops, library) {
  Cumsum::add(library, DispatchKey::Autograd, cumsum_autograd);
  MaskedCumsum::add(library, DispatchKey::Autograd, masked_cumsum_autograd);
  CumsumThenMask::add(library, DispatchKey::Autograd, cumsum_then_mask_autograd);
}

}  // namespace hotops::registration::scan
