// Read in the result's order, a transposed input would cost a cache miss for each element. So it
// is first copied into the result block by block, masked on the way, and then scanned in place.
#include "ops/scan/cpu/cumsum.h"

#include <algorithm>
#include <cstddef>
#include <optional>

#include "ops/common/cpu/reader.h"
#include "ops/common/cpu/threads.h"
#include "ops/common/integers.h"
#include "ops/scan/cpu/engine.h"
#include "ops/scan/cpu/worker.h"

namespace hotops::ops::scan::cpu {
namespace {

using ops::cpu::on_threads;
using ops::cpu::threads_for;

constexpr int64_t kBlockSide = 32;
static_assert(kBlockSide * kBlockSide <= Reader::kCapacity);

/// The result as a stack of matrices, down whose columns an operand's elements are close together.
struct Matrices {
  int64_t rows;
  int64_t width;
};

std::optional<Matrices> transposed(const Operand& operand) {
  constexpr int64_t kFewStreams = 8;  // A cache follows so many, whatever their stride.
  std::optional<Matrices> best;
  int64_t closest = operand.strides[0];
  int64_t width = 1;
  for (int dim = 1; dim < operand.dims; ++dim) {
    width *= operand.sizes[dim - 1];
    if (width > kFewStreams && operand.strides[dim] > 0 && operand.strides[dim] < closest) {
      closest = operand.strides[dim];
      best = {operand.sizes[dim], width};
    }
  }
  return best;
}

/// Whether the result's dtype holds a masked element as the lift stage computes it.
bool can_mask_first(const SumProblem& problem) {
  return problem.mask_place == MaskPlace::kBeforeScan &&
         (size_of(problem.result_dtype) > 2 || problem.drop_masked ||
          problem.mask().dtype == Dtype::kBool);
}

/// The lift and project stages with no sweep between them.
void copy_in_blocks(const SumProblem& problem, const Stages& stages, Matrices matrices) {
  const int64_t count = problem.outer * problem.length * problem.inner;
  const int64_t down = ceil_div(matrices.rows, kBlockSide);
  const int64_t across = ceil_div(matrices.width, kBlockSide);
  const Range blocks{0, count / (matrices.rows * matrices.width) * down * across};
  const int threads = threads_for(count);
  on_threads(threads, [&](int thread) {
    Reader x(problem.x());
    Reader mask(problem.mask());
    const Values values(kBlockSide * kBlockSide * stages.value_size);
    const auto [begin, end] = blocks.part(thread, threads);
    for (int64_t block = begin; block < end; ++block) {
      const int64_t pitch = matrices.width;
      const int64_t top = block / across % down * kBlockSide;
      const int64_t left = block % across * kBlockSide;
      const int64_t start = (block / across / down * matrices.rows + top) * pitch + left;
      const int64_t rows = std::min(kBlockSide, matrices.rows - top);
      const int64_t width = std::min(kBlockSide, pitch - left);
      const int64_t size = size_of(problem.result_dtype);
      std::byte* result = static_cast<std::byte*>(problem.results[0]) + start * size;
      ops::cpu::prefetch_runs(result, rows, pitch * size, width * size);
      const bool masked = problem.mask_place != MaskPlace::kNone;
      stages.lift({x.read_block(start, rows, pitch, width),
                   masked ? mask.read_block(start, rows, pitch, width) : nullptr},
                  rows * width, values.data());
      for (int64_t row = 0; row < rows; ++row) {
        stages.project(values.data() + row * width * stages.value_size, {}, width,
                       {result + row * pitch * size});
      }
    }
  });
}

}  // namespace

void cumsum(const SumProblem& problem) {
  cumsum(problem, HOTOPS_FOR_ISA(ops::cpu::chosen_isa(), sum_stages));
}

void cumsum(const SumProblem& problem, ChooseSumStages* choose) {
  const bool mask_first = can_mask_first(problem);
  std::optional<Matrices> matrices = transposed(problem.x());
  if (!matrices && mask_first) matrices = transposed(problem.mask());
  if (!matrices) return run_scan(problem, choose(problem));

  SumProblem copy = problem;
  SumProblem rest = problem;
  (mask_first ? rest : copy).mask_place = MaskPlace::kNone;
  rest.x() = {.data = problem.results[0], .dtype = problem.result_dtype};
  copy_in_blocks(copy, choose(copy), *matrices);
  run_scan(rest, choose(rest));
}

}  // namespace hotops::ops::scan::cpu
