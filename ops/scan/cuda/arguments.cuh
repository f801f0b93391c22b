#pragma once

#include <bit>
#include <cstdint>

#include "ops/common/cuda/divisor.cuh"
#include "ops/common/cuda/reader.cuh"
#include "ops/scan/cuda/plan.h"
#include "ops/scan/problem.h"

namespace hotops::ops::scan::cuda {

/// A problem and its plan, in the form that the kernel reads.
struct ScanArguments {
  ScanArguments(const ScanProblem& problem, const ScanPlan& scan_plan, void* scratch_bytes)
      : plan(scan_plan),
        rows(problem.outer * problem.length),
        inner(problem.inner),
        x(problem.x, rows * inner),
        mask(problem.mask_place == MaskPlace::kNone ? Reader()
                                                    : Reader(problem.mask, rows * inner)),
        result(problem.result),
        scratch(static_cast<char*>(scratch_bytes)),
        width(plan.width),
        strips(plan.strips),
        tiles_per_span(plan.tiles_per_span),
        restarts(plan.span_rows > problem.length),
        x_is_bool(problem.x.dtype == Dtype::kBool),
        mask_is_bool(problem.mask.dtype == Dtype::kBool),
        mask_place(problem.mask_place),
        drop_masked(problem.drop_masked),
        reverse(problem.reverse),
        exclusive(problem.exclusive),
        turned(problem.turned) {
    if (turned) turned_length = Divisor<uint64_t>(problem.length);
    if (restarts || plan.regime == ScanRegime::kColumns) length = Divisor<uint32_t>(problem.length);
    if (plan.strips == 1) return;
    for (int size = 2; size <= kTileAlignment; size *= 2) {
      const int64_t packs = ceil_div(plan.width, size) + (inner % size == 0 ? 0 : 1);
      row_packs[std::countr_zero(unsigned(size)) - 1] = Divisor<uint32_t>(packs);
    }
  }

  /// How many packs of `size` elements a row of a strip can touch.
  __device__ const Divisor<uint32_t>& packs_per_row(int size) const {
    return row_packs[__ffs(size) - 2];
  }

  ScanPlan plan;
  int64_t rows;
  int64_t inner;
  Reader x;
  Reader mask;
  void* result;
  char* scratch;
  Divisor<uint32_t> width;
  Divisor<uint32_t> strips;
  Divisor<uint32_t> tiles_per_span;
  Divisor<uint32_t> length;  ///< Set only where lines are short enough to matter inside a tile.
  Divisor<uint64_t> turned_length;
  Divisor<uint32_t> row_packs[4];
  bool restarts;  ///< Spans hold several lines.
  bool x_is_bool;
  bool mask_is_bool;
  MaskPlace mask_place;
  bool drop_masked;
  bool reverse;
  bool exclusive;
  bool turned;
};

}  // namespace hotops::ops::scan::cuda
