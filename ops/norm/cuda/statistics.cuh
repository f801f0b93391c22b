// A row's mean and variance, with no cancellation.
//
// A first pass finds a rough mean, the *pivot*. The second adds up the items' distances from it and
// their squares. The mean of those distances is what the pivot lost to rounding, and is taken off
// separately, so a row such as 1e6 + noise keeps all the digits of its noise.
#pragma once

#include "ops/norm/problem.h"

namespace hotops::ops::norm::cuda {

struct Statistics {
  __device__ float normalized(float x) const { return (x - pivot - offset) * inverse_deviation; }

  float pivot = 0;
  float offset = 0;
  float inverse_deviation = 0;
};

class Moments {
 public:
  explicit Moments(const Norm& norm)
      : is_centered(norm.is_centered),
        width(static_cast<int>(norm.width)),
        inverse_width(static_cast<float>(1 / static_cast<double>(norm.width))),
        eps_(norm.eps) {}

  /// `for_each` calls its argument with each of the thread's items.
  template <class Team, class ForEach>
  __device__ float pivot(Team& team, const ForEach& for_each) const {
    if (!is_centered) return 0;
    float mean[1] = {};
    for_each([&](float x) { mean[0] = fmaf(x, inverse_width, mean[0]); });
    team.add_up(mean);
    return mean[0];
  }

  /// From the row's sums of distances from the pivot, and of their squares.
  __device__ Statistics statistics(float pivot, float distances, float squares) const {
    const float offset = is_centered ? distances * inverse_width : 0;
    const float variance = fmaf(-offset, offset, squares * inverse_width);
    return {pivot, offset, __frsqrt_rn((variance < 0 ? 0 : variance) + eps_)};
  }

  bool is_centered;
  int width;
  float inverse_width;

 private:
  float eps_;
};

}  // namespace hotops::ops::norm::cuda
