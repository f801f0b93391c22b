#pragma once

#include <cstdint>

namespace hotops::ops::cpu {

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  constexpr int64_t size() const { return end - begin; }

  /// The `index`th of `parts` nearly equal parts.
  constexpr Range part(int64_t index, int64_t parts) const {
    return {begin + size() * index / parts, begin + size() * (index + 1) / parts};
  }

  /// The `index`th piece, when the range is cut every `step`.
  constexpr Range piece(int64_t index, int64_t step) const {
    const int64_t first = begin + index * step;
    return {first, first + step < end ? first + step : end};
  }
};

}  // namespace hotops::ops::cpu
