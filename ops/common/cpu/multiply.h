// The innermost loop of the CPU's products and convolutions. The left operand is read where it
// lies, and the right one from panels that the caller fills.
//
// - A block is the rows and columns of a result that a thread takes at once, in its cache.
// - A chunk is the terms of a block's sums that are packed and multiplied in one step.
// - A strip is the rows of a block that go through the epilogue together.
// - A panel is kChunk rows of the few vectors of columns whose sums are in registers together.
#pragma once

#include <array>
#include <cstdint>

#include "ops/common/cpu/isa.h"

namespace hotops::ops::cpu {

/// Longer is faster, but a sum may be rounded 256 times in all: for each term of a chunk, and for
/// each further chunk.
constexpr int64_t kChunk = 192;

constexpr int64_t kPanelVectors = 3;

/// Odd, so that the rows of a block's sums use all of the cache's sets.
constexpr int64_t kBlockVectors = 3 * kPanelVectors;

/// Rows are computed in whole steps of so many.
constexpr int64_t kRowStep = 8;

constexpr int64_t kStripRows = 2 * kRowStep;  // What is prefetched for a strip is soon used.

/// sums = left @ panels, for up to kChunk terms. `sums` has room for whole vectors and row steps.
struct Multiplication {
  const float* left;
  int64_t left_pitch;
  int64_t rows;
  int64_t terms;
  const float* panels;
  int64_t columns;
  float* sums;
  int64_t pitch;
  bool continues;  ///< Adds to the sums.
};

/// Rows of floats that will be needed next. The loop prefetches one now and then, so that a
/// product with little arithmetic for each byte does not wait for memory.
struct Ahead {
  const float* data = nullptr;
  int64_t offset = 0;  ///< Of the next row. It may lie outside the tensor.
  int64_t pitch = 0;
  int64_t rows = 0;
  int64_t width = 0;
};

/// In the order of their need.
using AllAhead = std::array<Ahead, 3>;

using Multiply = void(const Multiplication& product, AllAhead& ahead);

#ifdef HOTOPS_ISA
namespace HOTOPS_ISA {
Multiply multiply;
}
#endif

}  // namespace hotops::ops::cpu
