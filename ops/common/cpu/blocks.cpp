#include "ops/common/cpu/blocks.h"

#include <algorithm>

#include "ops/common/integers.h"

namespace hotops::ops::cpu {

int64_t Blocks::Side::steps() const { return ceil_div(size, step); }

Range Blocks::Side::part(int64_t index, int64_t parts) const {
  const Range range = Range{0, steps()}.part(index, parts);
  return {range.begin * step, std::min(range.end * step, size)};
}

Blocks::Blocks(int64_t groups, Side rows, Side columns, int threads)
    : groups_(groups),
      rows_(rows),
      columns_(columns),
      down_(ceil_div(rows.steps(), rows.most / rows.step)),
      across_(ceil_div(columns.steps(), columns.most / columns.step)) {
  const auto is_even = [&] { return round_up(count(), threads) * 32 <= count() * 33; };
  while (!is_even() && (down_ < rows.steps() || across_ < columns.steps())) {
    const bool is_tall = rows.size / down_ >= columns.size / across_;
    ++(across_ == columns.steps() || (is_tall && down_ < rows.steps()) ? down_ : across_);
  }
}

int64_t Blocks::most_rows() const { return ceil_div(rows_.steps(), down_) * rows_.step; }

Block Blocks::operator[](int64_t index) const {
  const int64_t group = index / down_ % groups_;
  const auto [first, last] = rows_.part(index % down_, down_);
  return {group,
          {group * rows_.size + first, group * rows_.size + last},
          columns_.part(index / down_ / groups_, across_)};
}

}  // namespace hotops::ops::cpu
