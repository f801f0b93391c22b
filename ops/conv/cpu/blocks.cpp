#include "ops/conv/cpu/blocks.h"

#include <algorithm>

#include "ops/common/integers.h"

namespace hotops::ops::conv::cpu {

int64_t Blocks::Side::steps() const { return ceil_div(size, step); }

Range Blocks::Side::part(int64_t index, int64_t parts) const {
  const Range range = Range{0, steps()}.part(index, parts);
  return {range.begin * step, std::min(range.end * step, size)};
}

Blocks::Blocks(int64_t groups, Side channels, Side pixels, int threads)
    : groups_(groups),
      channels_(channels),
      pixels_(pixels),
      rows_(ceil_div(channels.steps(), channels.most / channels.step)),
      columns_(ceil_div(pixels.steps(), pixels.most / pixels.step)) {
  const auto is_even = [&] { return round_up(count(), threads) * 32 <= count() * 33; };
  while (!is_even() && (rows_ < channels.steps() || columns_ < pixels.steps())) {
    const bool is_tall = channels.size / rows_ >= pixels.size / columns_;
    ++(columns_ == pixels.steps() || (is_tall && rows_ < channels.steps()) ? rows_ : columns_);
  }
}

Block Blocks::operator[](int64_t index) const {
  const int64_t group = index / rows_ % groups_;
  const auto [first, last] = channels_.part(index % rows_, rows_);
  return {group,
          {group * channels_.size + first, group * channels_.size + last},
          pixels_.part(index / rows_ / groups_, columns_)};
}

}  // namespace hotops::ops::conv::cpu
