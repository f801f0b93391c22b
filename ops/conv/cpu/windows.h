// Where in x the output pixels of a block find each of their taps.
//
// Pixels are numbered through the whole batch, and a vector holds consecutive ones. A *run* is
// those lanes of one vector whose windows are evenly spaced in x, so that one masked load fetches
// a tap for them all. With a stride of 1 and padding that keeps the width, a run goes on from one
// row into the next.
#pragma once

#include <cstdint>
#include <vector>

#include "ops/common/cpu/range.h"
#include "ops/conv/problem.h"

namespace hotops::ops::conv::cpu {

using ops::cpu::Range;

/// A bit for each lane of a vector.
using Lanes = uint16_t;

struct Run {
  int64_t offset;  ///< In x, of the first tap of lane 0, even if that lane is not in the run.
  int vector;      ///< Counted from the block's first. Runs are in the order of their vectors.
  bool is_first;   ///< Of its vector.
};

struct Windows {
  const Run* runs;
  int64_t count;
  /// For each run: for each tap along the first axis, then the second and the third, the lanes for
  /// which it is not padding.
  const Lanes* inside;
};

/// Finds the windows of one block after another, in the same memory.
class WindowFinder {
 public:
  WindowFinder(const Problem& problem, int64_t lanes) : problem_(problem), lanes_(lanes) {}

  /// Valid until the next call.
  Windows find(Range pixels);

 private:
  void list_runs();

  const Problem& problem_;
  int64_t lanes_;
  Range pixels_;  // Those that the runs are for.
  std::vector<Run> runs_;
  std::vector<Lanes> inside_;
};

}  // namespace hotops::ops::conv::cpu
