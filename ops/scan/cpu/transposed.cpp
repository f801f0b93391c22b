#include "ops/scan/cpu/transposed.h"

#include <algorithm>
#include <cstring>

#include "ops/common/cpu/reader.h"
#include "ops/common/cpu/threads.h"
#include "ops/common/integers.h"

namespace hotops::ops::scan::cpu {
namespace {

using ops::cpu::Range;
using ops::cpu::Reader;

constexpr int64_t kBlockSide = 32;
static_assert(kBlockSide * kBlockSide <= Reader::kCapacity);

}  // namespace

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

Blocks::Blocks(const Problem& problem, Matrices matrices)
    : problem_(problem),
      matrices_(matrices),
      count_(problem.outer * problem.length * problem.inner),
      threads_(ops::cpu::threads_for(count_)) {}

void Blocks::visit(int thread, c10::function_ref<void(const Block&, std::byte*)> fill) const {
  const auto [rows, pitch] = matrices_;
  const int64_t size = size_of(problem_.result_dtype);
  // A flat matrix has wider blocks, so that they are still full.
  const int64_t width = Reader::kCapacity / std::min(rows, kBlockSide) / kBlockSide * kBlockSide;
  const int64_t down = ceil_div(rows, kBlockSide);
  const int64_t across = ceil_div(pitch, width);
  const auto [begin, end] =
      Range{0, count_ / (rows * pitch) * down * across}.part(thread, threads_);
  for (int64_t number = begin; number < end; ++number) {
    const int64_t top = number / across % down * kBlockSide;
    const int64_t left = number % across * width;
    const Block block{.start = (number / across / down * rows + top) * pitch + left,
                      .rows = std::min(kBlockSide, rows - top),
                      .width = std::min(width, pitch - left),
                      .pitch = pitch};
    std::byte* result = static_cast<std::byte*>(problem_.results[0]) + block.start * size;
    ops::cpu::prefetch_runs(result, block.rows, pitch * size, block.width * size);
    fill(block, result);
  }
}

Problem untransposed(const Problem& problem) {
  const std::optional<Matrices> matrices = transposed(problem.operands[0]);
  if (!matrices) return problem;
  const Blocks blocks(problem, *matrices);
  const int64_t size = size_of(problem.result_dtype);
  ops::cpu::on_threads(blocks.threads(), [&](int thread) {
    Reader reader(problem.operands[0]);
    blocks.visit(thread, [&](const Block& block, std::byte* result) {
      const auto [start, rows, width, pitch] = block;
      const auto* from =
          static_cast<const std::byte*>(reader.read_block(start, rows, pitch, width));
      for (int64_t row = 0; row < rows; ++row)
        std::memcpy(result + row * pitch * size, from + row * width * size, width * size);
    });
  });
  Problem rest = problem;
  rest.operands[0] = {.data = problem.results[0], .dtype = problem.result_dtype};
  return rest;
}

}  // namespace hotops::ops::scan::cpu
