// Compiled once per instruction set.
#include "ops/common/cpu/multiply.h"

#include "ops/common/cpu/simd.h"
#include "ops/common/cpu/upcoming.h"

namespace hotops::ops::cpu::HOTOPS_ISA {
namespace {

constexpr int kWidth = kLanes<float>;
constexpr int64_t kPanel = kPanelVectors * kWidth;

/// Their sums, a row of the panel and a factor fill the 32 or 16 registers.
constexpr int kRows = kVectorBytes == 64 ? 8 : 4;
static_assert(kRowStep % kRows == 0);

constexpr int64_t kLine = 16;  // The floats in a cache line.

void prefetch_a_row(AllAhead& all) {
  for (Ahead& ahead : all) {
    if (ahead.rows == 0) continue;
    const Upcoming row(ahead.data, sizeof(float), ahead.offset);
    for (int64_t i = 0; i < ahead.width + kLine - 1; i += kLine) row.prefetch_far(i);
    ahead.offset += ahead.pitch;
    --ahead.rows;
    return;
  }
}

/// `left` has the first term of each row. The rows after those are `next` further on.
template <int kVectors>
void multiply_rows(const float* const (&left)[kRows], int64_t next, int64_t terms,
                   const float* panel, bool continues, float* to, int64_t pitch, AllAhead& ahead) {
  Vec<float> sums[kRows][kVectors] = {};
  for (int64_t first = 0; first < terms; first += kLine) {
    for (const float* row : left) Upcoming(row, sizeof(float)).prefetch(next + first);
    prefetch_a_row(ahead);
    const int64_t end = first + kLine < terms ? first + kLine : terms;
    for (int64_t term = first; term < end; ++term) {
      Vec<float> x[kVectors];
      for (int i = 0; i < kVectors; ++i)
        x[i] = load<Vec<float>>(panel + term * kPanel + i * kWidth);
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row) {
        const Vec<float> factor = splat(left[row][term]);
        for (int i = 0; i < kVectors; ++i) sums[row][i] = multiply_add(factor, x[i], sums[row][i]);
      }
    }
  }
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row, to += pitch) {
    for (int i = 0; i < kVectors; ++i) {
      float* const at = to + i * kWidth;
      store(at, continues ? sums[row][i] + load<Vec<float>>(at) : sums[row][i]);
    }
  }
}

}  // namespace

void multiply(const Multiplication& product, AllAhead& ahead) {
  for (int64_t column = 0; column < product.columns; column += kPanel) {
    const int64_t rest = product.columns - column;
    static_assert(kPanelVectors == 3);
    const auto kernel = rest > 2 * kWidth ? multiply_rows<3>
                        : rest > kWidth   ? multiply_rows<2>
                                          : multiply_rows<1>;
    for (int64_t first = 0; first < product.rows; first += kRows) {
      // Past the last row, that one is multiplied again.
      const float* left[kRows];
      for (int64_t row = first; row < first + kRows; ++row) {
        left[row - first] =
            product.left + (row < product.rows ? row : product.rows - 1) * product.left_pitch;
      }
      kernel(left, kRows * product.left_pitch, product.terms, product.panels + column * kChunk,
             product.continues, product.sums + first * product.pitch + column, product.pitch,
             ahead);
    }
  }
}

}  // namespace hotops::ops::cpu::HOTOPS_ISA
