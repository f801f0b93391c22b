// Read in the result's order, a transposed operand would cost a cache miss for each element. So it
// is first copied into the result block by block, and then scanned in place.
#pragma once

#include <c10/util/FunctionRef.h>

#include <cstddef>
#include <cstdint>
#include <optional>

#include "ops/scan/problem.h"

namespace hotops::ops::scan::cpu {

/// The result as a stack of matrices, down whose columns an operand's elements are close together.
struct Matrices {
  int64_t rows;
  int64_t width;
};

/// Empty if the operand is read as fast where it is.
std::optional<Matrices> transposed(const Operand& operand);

/// Part of one matrix, of at most `Reader::kCapacity` elements.
struct Block {
  int64_t start;  ///< Its first element's index in the result.
  int64_t rows;
  int64_t width;
  int64_t pitch;
};

/// The blocks of the first result, in parts for threads.
class Blocks {
 public:
  Blocks(const Problem& problem, Matrices matrices);

  int threads() const { return threads_; }

  /// Calls `fill` with each of a thread's blocks, and the address of its first element.
  void visit(int thread, c10::function_ref<void(const Block&, std::byte*)> fill) const;

 private:
  const Problem& problem_;
  Matrices matrices_;
  int64_t count_;
  int threads_;
};

/// The same problem, with its first operand moved into its first result if it is transposed. The
/// two must have one dtype.
Problem untransposed(const Problem& problem);

}  // namespace hotops::ops::scan::cpu
