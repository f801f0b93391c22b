// The policies of a scan. The engine moves a tile at a time through three stages, each a vector
// loop over dense arrays in the first-level cache:
//
//   load    elements and their mask -> values, in the type that accumulates
//   sweep   values -> running values
//   store   running values and their mask -> elements of the result
//
// Since the stages meet in memory, their template instances add up instead of multiplying, and the
// engine itself needs to know neither types nor instruction sets.
#pragma once

#include <cstdint>

#include "ops/common/cpu/isa.h"
#include "ops/common/cpu/upcoming.h"
#include "ops/scan/problem.h"

namespace hotops::ops::scan::cpu {

using namespace ops::cpu;

/// Stages may read and write this many bytes on either side of an array of values.
constexpr int64_t kValuePadding = 128;

/// A dense (lines, rows, width) array of values to scan along its rows. Each of the three totals
/// is to `width` values or is null, as all are if there are several lines.
struct Sweep {
  const void* in = nullptr;
  void* out = nullptr;
  int64_t lines = 1;
  int64_t rows = 1;
  int64_t width = 1;
  const void* before_segment = nullptr;  ///< What all earlier segments come to.
  const void* before_tile = nullptr;     ///< What the earlier rows of this segment come to.
  void* after_tile = nullptr;            ///< Receives the same with this tile's rows.

  /// The next tile's x, mask and result, whose rows are `pitch` elements apart. The sweep
  /// prefetches them, since it would otherwise leave the memory idle.
  Upcoming upcoming[3] = {{}, {}, {}};
  int64_t pitch = 0;
};

struct ScanStages {
  int64_t value_size = 0;
  void (*load)(const void* x, const void* mask, int64_t count, void* values) = nullptr;
  void (*sweep)(const Sweep& sweep) = nullptr;
  void (*store)(const void* values, const void* mask, int64_t count, void* result) = nullptr;
  /// Combines each of `later` into its place in `earlier`.
  void (*append)(void* earlier, const void* later, int64_t count) = nullptr;
};

using ChooseScanStages = ScanStages(const ScanProblem& problem);

HOTOPS_DECLARE_PER_ISA(ChooseScanStages, sum_stages)

}  // namespace hotops::ops::scan::cpu
