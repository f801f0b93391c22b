#pragma once

#include <cstdint>
#include <optional>

#include "ops/rotary/stock.h"
#include "registration/common/operator.h"

namespace hotops::registration::rotary {

struct Rotary : Operator<Rotary, Tensor(const Tensor&, const Tensor&, const Tensor&)> {
  static constexpr auto kName = "hotops::rotary";
  static constexpr auto stock = ops::rotary::stock::rotary;
};

struct RotaryBackward
    : Operator<RotaryBackward, Tensor(const Tensor&, const Tensor&, const Tensor&)> {
  static constexpr auto kName = "hotops::_rotary_backward";
  static constexpr auto stock = ops::rotary::stock::rotary_backward;
};

struct SlicedRotary : Operator<SlicedRotary, Tensor(const Tensor&, const Tensor&, const Tensor&,
                                                    int64_t, std::optional<int64_t>, int64_t)> {
  static constexpr auto kName = "hotops::sliced_rotary";
};

}  // namespace hotops::registration::rotary
