// Chooses between the Hopper kernel and cuDNN, from a plain description of a convolution.
#pragma once

#include <variant>

#include "ops/common/gpu.h"
#include "ops/common/switches.h"
#include "ops/conv/unfolding.h"
#include "ops/split/plan.h"

namespace hotops::ops::conv {

struct HopperRoute {
  /// The kernel walks a window in the weight's order. If x lies the other way, the weight is copied
  /// to match it, and what follows is for that copy.
  bool reorders_weight = false;
  Unfolding unfolding{};
  split::Plan plan{};
};

/// The batch of one product that a convolution of one group is.
split::Shape shape_of(const Problem& problem);

/// For a problem of Kind::kProduct, with its epilogue. Where `allows_tf32`, our kernel must beat
/// cuDNN's in TF32. Gives a route, or one of ops::reasons.
std::variant<HopperRoute, const char*> choose_hopper_route(const Problem& problem, const Gpu& gpu,
                                                           bool allows_tf32, Switch setting);

/// Whether a network whose first layer this is runs faster with channels-last activations.
bool starts_channels_last(const Problem& first, const Gpu& gpu, bool allows_tf32);

}  // namespace hotops::ops::conv
