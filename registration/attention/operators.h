#pragma once

#include "ops/attention/attention.h"
#include "ops/attention/steps.h"
#include "ops/attention/stock.h"
#include "registration/common/operator.h"

namespace hotops::registration::attention {

using OptionalTensor = std::optional<Tensor>;
using Scale = std::optional<double>;
using ops::attention::Arguments;
using ops::attention::Forward;
using ops::attention::Gradients;
using ops::attention::or_absent;
using ops::attention::or_undefined;
using WantedThree = ops::attention::Wanted;
namespace steps = ops::attention::steps;

struct Attention : Operator<Attention, Tensor(const Tensor&, const Tensor&, const Tensor&,
                                              const OptionalTensor&, double, bool, Scale, bool)> {
  static constexpr auto kName = "hotops::attention";
  static constexpr auto stock = ops::attention::stock::attention;
};

/// `attention` without dropout, and the statistics that its backward pass reads.
struct AttentionForward
    : Operator<AttentionForward, Forward(const Tensor&, const Tensor&, const Tensor&,
                                         const OptionalTensor&, bool, Scale, bool)> {
  static constexpr auto kName = "hotops::_attention_forward";

  static Forward stock(const Tensor& query, const Tensor& key, const Tensor& value,
                       const OptionalTensor& mask, bool is_causal, Scale scale, bool enable_gqa) {
    return steps::forward({query, key, value, or_undefined(mask), is_causal, scale, enable_gqa});
  }
};

struct AttentionBackward
    : Operator<AttentionBackward,
               Gradients(const Tensor&, const Tensor&, const Tensor&, const Tensor&, const Tensor&,
                         const Tensor&, const OptionalTensor&, bool, Scale, bool, WantedThree)> {
  static constexpr auto kName = "hotops::_attention_backward";

  /// The result and statistics would count as constants, so this computes the weights again.
  static Gradients stock(const Tensor& grad, const Tensor& /*result*/, const Tensor& /*statistics*/,
                         const Tensor& query, const Tensor& key, const Tensor& value,
                         const OptionalTensor& mask, bool is_causal, Scale scale, bool enable_gqa,
                         WantedThree wanted) {
    const auto all = steps::gradients(
        grad, {query, key, value, or_undefined(mask), is_causal, scale, enable_gqa},
        {wanted[0], wanted[1], wanted[2], false});
    const auto one = [&](size_t i) {
      return wanted[i] ? all[i].to(query.scalar_type()) : query.new_empty({0});
    };
    return {one(0), one(1), one(2)};
  }
};

}  // namespace hotops::registration::attention
