// A transposed input is moved into the result first, as transposed.h describes, and masked on the
// way.
#include "ops/scan/cpu/cumsum.h"

#include <cstddef>
#include <optional>

#include "ops/common/cpu/reader.h"
#include "ops/common/cpu/threads.h"
#include "ops/scan/cpu/engine.h"
#include "ops/scan/cpu/transposed.h"
#include "ops/scan/cpu/worker.h"

namespace hotops::ops::scan::cpu {
namespace {

/// Whether the result's dtype holds a masked element as the lift stage computes it.
bool can_mask_first(const SumProblem& problem) {
  return problem.mask_place == MaskPlace::kBeforeScan &&
         (size_of(problem.result_dtype) > 2 || problem.drop_masked ||
          problem.mask().dtype == Dtype::kBool);
}

/// The lift and project stages with no sweep between them.
void copy_in_blocks(const SumProblem& problem, const Stages& stages, Matrices matrices) {
  const Blocks blocks(problem, matrices);
  const int64_t size = size_of(problem.result_dtype);
  const bool masked = problem.mask_place != MaskPlace::kNone;
  ops::cpu::on_threads(blocks.threads(), [&](int thread) {
    Reader x(problem.x());
    Reader mask(problem.mask());
    const Values values(Reader::kCapacity * stages.value_size);
    blocks.visit(thread, [&](const Block& block, std::byte* result) {
      const auto [start, rows, width, pitch] = block;
      stages.lift({x.read_block(start, rows, pitch, width),
                   masked ? mask.read_block(start, rows, pitch, width) : nullptr},
                  rows * width, values.data());
      for (int64_t row = 0; row < rows; ++row) {
        stages.project(values.data() + row * width * stages.value_size, {}, width,
                       {result + row * pitch * size});
      }
    });
  });
}

}  // namespace

void cumsum(const SumProblem& problem) {
  cumsum(problem, HOTOPS_FOR_ISA(ops::cpu::chosen_isa(), sum_stages));
}

void cumsum(const SumProblem& problem, ChooseSumStages* choose) {
  const bool mask_first = can_mask_first(problem);
  if (!mask_first && problem.x().dtype == problem.result_dtype) {
    return run_scan(untransposed(problem), choose(problem));
  }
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
