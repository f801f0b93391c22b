#pragma once

#include "ops/norm/stock.h"
#include "registration/common/operator.h"

namespace hotops::registration::norm {

using ops::norm::Gradients;
using ops::norm::NormAndSum;
using ops::norm::OptionalTensor;
using ops::norm::Shape;
using OptionalEps = std::optional<double>;

struct LayerNorm : Operator<LayerNorm, Tensor(const Tensor&, Shape, const OptionalTensor&,
                                              const OptionalTensor&, double)> {
  static constexpr auto kName = "hotops::layer_norm";
  static constexpr auto stock = ops::norm::stock::layer_norm;
};

struct RmsNorm
    : Operator<RmsNorm, Tensor(const Tensor&, Shape, const OptionalTensor&, OptionalEps)> {
  static constexpr auto kName = "hotops::rms_norm";
  static constexpr auto stock = ops::norm::stock::rms_norm;
};

struct AddLayerNorm
    : Operator<AddLayerNorm, NormAndSum(const Tensor&, const Tensor&, Shape, const OptionalTensor&,
                                        const OptionalTensor&, double)> {
  static constexpr auto kName = "hotops::add_layer_norm";
  static constexpr auto stock = ops::norm::stock::add_layer_norm;
};

struct AddRmsNorm : Operator<AddRmsNorm, NormAndSum(const Tensor&, const Tensor&, Shape,
                                                    const OptionalTensor&, OptionalEps)> {
  static constexpr auto kName = "hotops::add_rms_norm";
  static constexpr auto stock = ops::norm::stock::add_rms_norm;
};

struct NormBackward : Operator<NormBackward, Gradients(const Tensor&, const OptionalTensor&,
                                                       const Tensor&, const OptionalTensor&,
                                                       int64_t, double, bool, ops::norm::Wanted)> {
  static constexpr auto kName = "hotops::_norm_backward";
  static constexpr auto stock = ops::norm::stock::backward;
};

/// Stock's sum, and then our `Norm` of it.
template <class Norm, class... Rest>
NormAndSum add_then(const Tensor& x, const Tensor& residual, const Rest&... rest) {
  const Tensor sum = x.add(residual);
  return {Norm::call(sum, rest...), sum};
}

}  // namespace hotops::registration::norm
