// Each thread takes one range of rows, and hands it to the inner loops in evenly spaced runs.
//
// The gradients of the weight and the bias are sums over all rows. For those, the rows are cut into
// groups at places that depend on the sizes alone. Each group has its own column sums in the
// scratch, which are added up in order at the end.
#include "ops/norm/cpu/norm.h"

#include <algorithm>
#include <cstddef>
#include <initializer_list>

#include "ops/common/cpu/threads.h"
#include "ops/common/integers.h"

namespace hotops::ops::norm::cpu {
namespace {

using ops::cpu::on_threads;
using ops::cpu::Range;

/// For a pass over `elements`, which can be cut into so many `parts`.
int threads_for(int64_t elements, int64_t parts) {
  return static_cast<int>(std::min<int64_t>(ops::cpu::threads_for(elements), parts));
}

/// Moves an operand's start to `row`, and shortens `rows` to those that are evenly spaced from it.
void start_at(Operand& operand, int64_t row, int64_t& rows) {
  if (operand.data == nullptr) return;
  if (operand.dims > 1) rows = std::min(rows, operand.sizes[0] - row % operand.sizes[0]);
  int64_t offset = 0;
  for (int dim = 0; dim + 1 < operand.dims; row /= operand.sizes[dim++])
    offset += row % operand.sizes[dim] * operand.strides[dim];
  offset += row * operand.strides[operand.dims - 1];
  operand.data = static_cast<const std::byte*>(operand.data) + offset * size_of(operand.dtype);
  operand.dims = 1;
}

/// The address of one element of a result, which may be null.
void* element(void* result, int64_t index, Dtype dtype) {
  return result ? static_cast<std::byte*>(result) + index * size_of(dtype) : nullptr;
}

/// The first run of `rows`.
Forward run_of(Forward run, Range rows) {
  run.rows = rows.end - rows.begin;
  for (Operand* operand : {&run.x, &run.residual}) start_at(*operand, rows.begin, run.rows);
  run.result = element(run.result, rows.begin * run.width, run.x.dtype);
  run.sum = element(run.sum, rows.begin * run.width, run.x.dtype);
  return run;
}

Backward run_of(Backward run, Range rows) {
  run.rows = rows.end - rows.begin;
  for (Operand* operand : {&run.x, &run.grad, &run.sum_grad})
    start_at(*operand, rows.begin, run.rows);
  run.x_grad = element(run.x_grad, rows.begin * run.width, run.x.dtype);
  return run;
}

template <class Problem, class Kernel>
void for_each_run(const Problem& problem, Range rows, Kernel kernel) {
  while (rows.begin < rows.end) {
    const Problem run = run_of(problem, rows);
    kernel(run);
    rows.begin += run.rows;
  }
}

int group_count(const Backward& problem) {
  constexpr int64_t kRows = 16;         // Fewer would make the sums a large part of the work,
  constexpr int64_t kFewest = 8;        // but a few wide rows should still keep some threads busy.
  constexpr int64_t kMost = 128;        // Enough threads to use all of the memory's bandwidth.
  constexpr int64_t kElements = 16384;  // A smaller group is not worth a thread.
  return static_cast<int>(std::min({std::clamp(problem.rows / kRows, kFewest, kMost), problem.rows,
                                    ceil_div(problem.rows * problem.width, kElements)}));
}

/// The floats from one group's sums to the next's. The weight's come first, and then the bias's.
int64_t group_pitch(const Backward& problem) {
  const int arrays = (problem.weight_grad ? 1 : 0) + (problem.bias_grad ? 1 : 0);
  return arrays * round_up(problem.width, kSumPadding);
}

}  // namespace

ChooseKernels* chosen_kernels() { return HOTOPS_FOR_ISA(ops::cpu::chosen_isa(), norm_kernels); }

void forward(const Forward& problem, ChooseKernels* choose) {
  const Kernels kernels = choose(problem.x.dtype, problem.is_centered);
  const int threads = threads_for(problem.rows * problem.width, problem.rows);
  on_threads(threads, [&](int thread) {
    for_each_run(problem, Range{0, problem.rows}.part(thread, threads), kernels.forward);
  });
}

int64_t scratch_bytes(const Backward& problem) {
  return group_count(problem) * group_pitch(problem) * int64_t{sizeof(float)};
}

void backward(const Backward& problem, void* scratch, ChooseKernels* choose) {
  const Kernels kernels = choose(problem.x.dtype, problem.is_centered);
  const int groups = group_count(problem);
  const int64_t pitch = group_pitch(problem);
  const int64_t vectors = ceil_div(problem.width, kSumPadding);
  const int64_t bias_start = problem.weight_grad ? vectors * kSumPadding : 0;
  auto* const all_sums = static_cast<float*>(scratch);

  const int threads = threads_for(problem.rows * problem.width, groups);
  on_threads(threads, [&](int thread) {
    const auto [first, last] = Range{0, groups}.part(thread, threads);
    for (auto group = static_cast<int>(first); group < last; ++group) {
      float* sums = all_sums + group * pitch;
      std::fill_n(sums, pitch, 0.0F);
      for_each_run(problem, Range{0, problem.rows}.part(group, groups), [&](const Backward& run) {
        kernels.backward(run, run.weight_grad ? sums : nullptr,
                         run.bias_grad ? sums + bias_start : nullptr);
      });
    }
  });

  const int adders = threads_for(groups * pitch, vectors);
  on_threads(adders, [&](int thread) {
    const auto [first, last] = Range{0, vectors}.part(thread, adders);
    const int64_t begin = first * kSumPadding;
    const int64_t columns = std::min(last * kSumPadding, problem.width) - begin;
    const auto add_up = [&](int64_t start, void* result) {
      if (result == nullptr) return;
      kernels.add_up(all_sums + start + begin, groups, pitch, columns,
                     element(result, begin, problem.x.dtype));
    };
    add_up(0, problem.weight_grad);
    add_up(bias_start, problem.bias_grad);
  });
}

}  // namespace hotops::ops::norm::cpu
