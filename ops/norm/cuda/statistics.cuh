// A row's mean and variance, with no cancellation.
//
// A first pass finds a rough mean, the *pivot*. The second adds up the items' *distances* from it
// and their squares. The mean of those distances is what the pivot lost to rounding, and is taken
// off separately, so a row such as 1e6 + noise keeps all the digits of its noise.
#pragma once

#include <type_traits>

#include "ops/norm/problem.h"

namespace hotops::ops::norm::cuda {

/// A thread's items of a row, and then their distances from the pivot. Those that it lacks are 0.
template <class S>
struct Values {
  Values() = default;
  __device__ explicit Values(const S::Items& items) {
#pragma unroll
    for (int i = 0; i < S::kItems; ++i) at[i] = items[i];
  }

  __device__ void subtract(const S& share, float pivot) {
#pragma unroll
    for (int i = 0; i < S::kItems; ++i) at[i] -= share.has(i) ? pivot : 0;
  }

  /// The sum of the items, each times factor(item).
  template <class Function>
  __device__ float dot(const Function& factor) const {
    float halves[2] = {};
#pragma unroll
    for (int i = 0; i < S::kItems; ++i) halves[i % 2] = fmaf(at[i], factor(i), halves[i % 2]);
    return halves[0] + halves[1];
  }
  __device__ float dot(const Values& other) const {
    return dot([&](int i) { return other.at[i]; });
  }
  __device__ float sum(float factor = 1) const {
    return dot([&](int) { return factor; });
  }

  float at[S::kItems];
};

/// What a thread adds its segments up in. A row may have so many that floats would drift.
template <bool kSegments>
using Total = std::conditional_t<kSegments, double, float>;

struct Statistics {
  /// The shorter form leaves a trace of rounding in a constant row, which only a float would show.
  template <class T>
  __device__ float normalized(float distance) const {
    return sizeof(T) == 2 ? fmaf(distance, inverse_deviation, -offset * inverse_deviation)
                          : (distance - offset) * inverse_deviation;
  }

  float offset;
  float inverse_deviation;
};

struct Moments {
  explicit Moments(const Norm& norm)
      : is_centered(norm.is_centered),
        width(static_cast<uint32_t>(norm.width)),
        inverse_width(static_cast<float>(1 / static_cast<double>(norm.width))),
        eps(norm.eps) {}

  /// From the row's sums of distances, and of their squares.
  __device__ Statistics statistics(float distances, float squares) const {
    const float offset = is_centered ? mean_of(distances) : 0;
    const float variance = fmaf(-offset, offset, mean_of(squares));
    return {offset, __frsqrt_rn((variance < 0 ? 0 : variance) + eps)};
  }

  /// The division, which is exact for a constant row. It needs no slow path, as a general one does.
  __device__ float mean_of(float sum) const {
    const float rough = sum * inverse_width;
    return isinf(sum) ? sum
                      : fmaf(fmaf(-rough, static_cast<float>(width), sum), inverse_width, rough);
  }

  bool is_centered;
  uint32_t width;
  float inverse_width;
  float eps;
};

}  // namespace hotops::ops::norm::cuda
