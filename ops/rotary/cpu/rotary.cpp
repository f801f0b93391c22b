// Each thread takes neighbouring rows of the result, and hands them to the inner loop in runs that
// are evenly spaced in every input.
#include "ops/rotary/cpu/rotary.h"

#include <algorithm>
#include <array>
#include <cstddef>

#include "ops/common/cpu/threads.h"

namespace hotops::ops::rotary::cpu {
namespace {

using ops::cpu::Isa;
using ops::cpu::Range;

/// Walks an input's rows as an odometer does, since a division would cost as much as a short run.
class Cursor {
 public:
  Cursor(const Operand& operand, int64_t row) : operand_(operand) {
    for (int dim = 0; row > 0; row /= operand.sizes[dim++]) {
      digits_[dim] = row % operand.sizes[dim];
      offset_ += digits_[dim] * operand.strides[dim];
    }
  }

  int64_t evenly_spaced_rows() const { return operand_.sizes[0] - digits_[0]; }

  /// Gives so many of those, and moves past them.
  Rows take(int64_t count) {
    const Rows rows{.data = operand_.data, .first = offset_, .pitch = operand_.strides[0]};
    for (int dim = 0; dim < operand_.dims; ++dim, count = 1) {
      digits_[dim] += count;
      offset_ += count * operand_.strides[dim];
      if (digits_[dim] < operand_.sizes[dim]) break;
      digits_[dim] = 0;
      offset_ -= operand_.sizes[dim] * operand_.strides[dim];
    }
    return rows;
  }

 private:
  const Operand& operand_;
  std::array<int64_t, Operand::kMaxDims> digits_{};
  int64_t offset_ = 0;
};

void run_part(const Problem& problem, Kernel* kernel, Range part) {
  Cursor x(problem.x, part.begin);
  Cursor cos(problem.cos, part.begin);
  Cursor sin(problem.sin, part.begin);
  const int64_t row_bytes = problem.width * size_of(problem.x.dtype);
  for (int64_t row = part.begin; row < part.end;) {
    const int64_t count = std::min({part.end - row, x.evenly_spaced_rows(),
                                    cos.evenly_spaced_rows(), sin.evenly_spaced_rows()});
    kernel({.is_backward = problem.is_backward,
            .count = count,
            .width = problem.width,
            .x = x.take(count),
            .cos = cos.take(count),
            .sin = sin.take(count),
            .result = static_cast<std::byte*>(problem.result) + row * row_bytes});
    row += count;
  }
}

/// A narrow row takes the widest build whose vector half of it fills. If it fills none, that is
/// AVX2, which converts 16-bit floats faster than the baseline does.
Isa isa_for(int64_t width) {
  const Isa widest = width >= 32                ? Isa::kAvx512
                     : width >= 8 && width < 16 ? Isa::kBaseline
                                                : Isa::kAvx2;
  return std::min(widest, ops::cpu::chosen_isa());
}

}  // namespace

void rotary(const Problem& problem) {
  const Isa isa = isa_for(problem.width);
  rotary(problem, HOTOPS_FOR_ISA(isa, rotary_kernel));
}

void rotary(const Problem& problem, ChooseKernel* choose) {
  Kernel* kernel = choose(problem.x.dtype);
  const int threads = ops::cpu::threads_for(problem.rows * problem.width);
  ops::cpu::on_threads(threads, [&](int thread) {
    run_part(problem, kernel, Range{0, problem.rows}.part(thread, threads));
  });
}

}  // namespace hotops::ops::rotary::cpu
