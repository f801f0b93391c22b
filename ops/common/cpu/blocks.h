// Cuts a result, which is a matrix for each group, into blocks of nearly equal sizes.
#pragma once

#include <cstdint>

#include "ops/common/cpu/range.h"

namespace hotops::ops::cpu {

struct Block {
  int64_t group = 0;
  Range rows;  ///< Counted through all groups.
  Range columns;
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
  Blocks(int64_t groups, Side rows, Side columns, int threads);

  int64_t count() const { return groups_ * down_ * across_; }

  /// In whole steps.
  int64_t most_rows() const;

  /// Those of the same columns follow one another.
  Block operator[](int64_t index) const;

 private:
  int64_t groups_;
  Side rows_;
  Side columns_;
  int64_t down_;  // The blocks along the rows of a group, and those along the columns.
  int64_t across_;
};

}  // namespace hotops::ops::cpu
