// Cuts the results, which are channels by pixels in each group, into blocks of nearly equal sizes.
#pragma once

#include <cstdint>

#include "ops/common/cpu/range.h"

namespace hotops::ops::conv::cpu {

using ops::cpu::Range;

struct Block {
  int64_t group = 0;
  Range channels;  ///< Counted through all groups.
  Range pixels;
};

class Blocks {
 public:
  /// A block takes at most `most` of `size`, in whole `step`s but at the end.
  struct Side {
    int64_t size;
    int64_t step;
    int64_t most;

    int64_t steps() const;
    Range part(int64_t index, int64_t parts) const;
  };

  /// As few as let each thread take an equal range of them, or nearly so.
  Blocks(int64_t groups, Side channels, Side pixels, int threads);

  int64_t count() const { return groups_ * rows_ * columns_; }

  /// Those of the same pixels follow one another.
  Block operator[](int64_t index) const;

 private:
  int64_t groups_;
  Side channels_;
  Side pixels_;
  int64_t rows_;
  int64_t columns_;
};

}  // namespace hotops::ops::conv::cpu
