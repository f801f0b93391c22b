// Walks over inputs whose flat index is the number of a row, in runs of rows that are evenly spaced
// in all of them.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "ops/common/cpu/threads.h"
#include "ops/common/operand.h"

namespace hotops::ops::cpu {

/// Counts an input's rows as an odometer does, since a division would cost as much as a short run.
/// The slowest dim never wraps, so an input that is not given needs no sizes.
class RowCursor {
 public:
  RowCursor(const Operand& operand, int64_t row) : operand_(operand), last_(operand.dims - 1) {
    for (int dim = 0; dim < last_; row /= operand.sizes[dim++]) {
      digits_[dim] = row % operand.sizes[dim];
      offset_ += digits_[dim] * operand.strides[dim];
    }
    offset_ += row * operand.strides[last_];
  }

  /// How many of the next `count` rows are evenly spaced.
  int64_t evenly_spaced(int64_t count) const {
    return last_ == 0 ? count : std::min(count, operand_.sizes[0] - digits_[0]);
  }

  /// Gives the address of the next row, or null if the input has none, and moves past `count` rows.
  const void* take(int64_t count) {
    if (operand_.data == nullptr) return nullptr;
    const auto* first = static_cast<const std::byte*>(operand_.data) + offset_ * size_;
    for (int dim = 0;; ++dim, count = 1) {
      digits_[dim] += count;
      offset_ += count * operand_.strides[dim];
      if (dim == last_ || digits_[dim] < operand_.sizes[dim]) return first;
      digits_[dim] = 0;
      offset_ -= operand_.sizes[dim] * operand_.strides[dim];
    }
  }

 private:
  const Operand& operand_;
  int last_;
  int size_ = size_of(operand_.dtype);
  std::array<int64_t, Operand::kMaxDims> digits_{};
  int64_t offset_ = 0;
};

/// Calls `visit(run, address...)` for each run in `rows`, with the address of its first row in each
/// input. The others follow that one `strides[0]` elements apart.
template <class Visit, class... Operands>
void for_each_run(Range rows, Visit visit, const Operands&... inputs) {
  [&](auto... cursors) {
    while (rows.size() > 0) {
      const int64_t count = std::min({cursors.evenly_spaced(rows.size())...});
      visit(Range{rows.begin, rows.begin + count}, cursors.take(count)...);
      rows.begin += count;
    }
  }(RowCursor(inputs, rows.begin)...);
}

}  // namespace hotops::ops::cpu
