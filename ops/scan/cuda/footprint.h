// The memory that a policy needs, and the sizes that follow from it. A plan takes them at run time,
// and a kernel at compile time.
#pragma once

#include <algorithm>
#include <array>
#include <numeric>

#include "ops/scan/problem.h"

namespace hotops::ops::scan::cuda {

inline constexpr int kThreads = 256;

/// What look_back.cuh takes to post a value of so many bytes. Integers take double.
constexpr int node_bytes_for(int posted_bytes, bool is_floating) {
  return posted_bytes * (is_floating ? 1 : 2);
}

/// Sizes in bytes.
struct Footprint {
  /// An element of each operand as it is loaded, or 0 for an operand that the call lacks.
  std::array<int, kMaxOperands> input_bytes{};
  /// An element of each array that is scanned in shared memory; 0 past the last.
  std::array<int, kMaxOperands> staged_bytes{};
  int result_bytes = 0;
  int value_bytes = 0;  ///< The running value.
  int node_bytes = 0;   ///< The same, as it is posted.

  constexpr bool operator==(const Footprint&) const = default;

  constexpr int element_bytes() const {
    return std::accumulate(staged_bytes.begin(), staged_bytes.end(), 0);
  }

  /// The rows that one thread scans: about 128 bytes, which makes a tile of about 33 KB, or 228
  /// where values are costly to combine and to post. It is an odd number of words of the widest
  /// array. Threads then start in different banks without padding: at any width of the tile if
  /// there is one array, and at powers of two if there are several.
  constexpr int run_length() const {
    const int per_word = std::max(4 / std::ranges::max(staged_bytes), 1);
    return ((value_bytes > 16 ? 228 : 128) / element_bytes() / per_word | 1) * per_word;
  }

  /// Elements by which rows are aligned: 16 bytes of the result, and at least the 4 bytes of a byte
  /// operand that an asynchronous copy needs.
  constexpr int row_alignment() const { return result_bytes == 2 ? 8 : 4; }

  /// As many as shared memory holds, so that some are always loading while the others scan or wait.
  /// A wide value needs the registers of the fifth, and the longer runs the memory of the fourth.
  constexpr int blocks_per_sm() const { return value_bytes <= 8 ? 5 : value_bytes <= 16 ? 4 : 3; }

  /// The most shared memory that the kernel needs beside the tile.
  constexpr int static_shared_bytes() const {
    return 2 * kThreads * std::max(value_bytes, 8) + 1024;
  }
};

}  // namespace hotops::ops::scan::cuda
