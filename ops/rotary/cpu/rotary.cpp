// Each thread takes neighbouring rows of the result, and hands them to the inner loop in runs that
// are evenly spaced in every input.
#include "ops/rotary/cpu/rotary.h"

#include <algorithm>
#include <cstddef>

#include "ops/common/cpu/rows.h"
#include "ops/common/cpu/threads.h"

namespace hotops::ops::rotary::cpu {
namespace {

using ops::cpu::Isa;
using ops::cpu::Range;

void run_part(const Problem& problem, Kernel* kernel, Range part) {
  const int64_t row_bytes = problem.width * size_of(problem.x.dtype);
  const auto visit = [&](Range rows, const void* x, const void* cos, const void* sin) {
    kernel({.is_backward = problem.is_backward,
            .count = rows.size(),
            .width = problem.width,
            .x = {x, problem.x.strides[0]},
            .cos = {cos, problem.cos.strides[0]},
            .sin = {sin, problem.sin.strides[0]},
            .result = static_cast<std::byte*>(problem.result) + rows.begin * row_bytes});
  };
  ops::cpu::for_each_run(part, visit, problem.x, problem.cos, problem.sin);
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
