// The product of some rows of the weight, read where they lie, and panels of the unfolded x.
#pragma once

#include "ops/common/cpu/simd.h"
#include "ops/common/cpu/upcoming.h"
#include "ops/conv/cpu/kernels.h"

namespace hotops::ops::conv::cpu::HOTOPS_ISA {

using namespace ops::cpu::HOTOPS_ISA;

constexpr int kWidth = kLanes<float>;
constexpr int64_t kPanel = kPanelVectors * kWidth;

/// Their sums, a row of the panel and a weight fill the 32 or 16 registers.
constexpr int kRows = kVectorBytes == 64 ? 8 : 4;
static_assert(kChannelStep % kRows == 0);

constexpr int64_t kLine = 16;  // The floats in a cache line.

inline void prefetch_a_row(AllAhead& all) {
  for (Ahead& ahead : all) {
    if (ahead.rows == 0) continue;
    const ops::cpu::Upcoming row(ahead.data, sizeof(float), ahead.offset);
    for (int64_t i = 0; i < ahead.width + kLine - 1; i += kLine) row.prefetch_far(i);
    ahead.offset += ahead.pitch;
    --ahead.rows;
    return;
  }
}

/// `weights` has the first term of each row. The rows after those are `next` further on.
template <int kVectors>
void multiply_rows(const float* const (&weights)[kRows], int64_t next, int64_t terms,
                   const float* panel, bool continues, float* to, int64_t pitch, AllAhead& ahead) {
  Vec<float> sums[kRows][kVectors] = {};
  for (int64_t first = 0; first < terms; first += kLine) {
    for (const float* row : weights) ops::cpu::Upcoming(row, sizeof(float)).prefetch(next + first);
    prefetch_a_row(ahead);
    const int64_t end = first + kLine < terms ? first + kLine : terms;
    for (int64_t term = first; term < end; ++term) {
      Vec<float> x[kVectors];
      for (int i = 0; i < kVectors; ++i)
        x[i] = load<Vec<float>>(panel + term * kPanel + i * kWidth);
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row) {
        const Vec<float> weight = splat(weights[row][term]);
        for (int i = 0; i < kVectors; ++i) sums[row][i] = multiply_add(weight, x[i], sums[row][i]);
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

inline void multiply(const Problem& problem, Range terms, const float* panels, const Tile& tile,
                     AllAhead& ahead) {
  const int64_t depth = problem.depth();
  for (int64_t pixel = 0; pixel < tile.pixels.size(); pixel += kPanel, panels += kChunk * kPanel) {
    const int64_t left = tile.pixels.size() - pixel;
    static_assert(kPanelVectors == 3);
    const auto rows = left > 2 * kWidth ? multiply_rows<3>
                      : left > kWidth   ? multiply_rows<2>
                                        : multiply_rows<1>;
    for (int64_t first = tile.channels.begin; first < tile.channels.end; first += kRows) {
      const float* weights[kRows];
      for (int row = 0; row < kRows; ++row)
        weights[row] = problem.weight + tile.channel_or_last(first + row) * depth + terms.begin;
      rows(weights, kRows * depth, terms.size(), panels, /*continues=*/terms.begin > 0,
           tile.sums + (first - tile.channels.begin) * tile.pitch + pixel, tile.pitch, ahead);
    }
  }
}

}  // namespace hotops::ops::conv::cpu::HOTOPS_ISA
