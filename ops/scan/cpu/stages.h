// What the engine calls to compute. It moves a tile at a time through three stages, each a vector
// loop over dense arrays in the first-level cache:
//
//   lift      elements of the operands -> values
//   sweep     values -> running values
//   project   running values, and the operands again -> elements of the results
//
// Since the stages meet in memory, their template instances add up instead of multiplying, and the
// engine itself needs to know neither types nor instruction sets. policy.h makes them.
#pragma once

#include <array>
#include <cstdint>

#include "ops/common/cpu/upcoming.h"
#include "ops/scan/problem.h"

namespace hotops::ops::scan::cpu {

using ops::cpu::Upcoming;

/// Stages may read and write this many bytes on either side of an array of values.
constexpr int64_t kValuePadding = 256;

/// Dense arrays of the same elements of each operand, or null for those that a stage does not read.
using Operands = std::array<const void*, kMaxOperands>;
using Results = std::array<void*, kMaxResults>;

/// Bit k stands for operand k.
using OperandSet = unsigned;

/// A dense (lines, rows, width) array of values to scan along its rows. Each of the three totals
/// points to `width` values or is null. With several lines, only `before_tile` may be given, and it
/// has `width` values for each.
struct Sweep {
  const void* in = nullptr;
  void* out = nullptr;
  int64_t lines = 1;
  int64_t rows = 1;
  int64_t width = 1;
  const void* before_segment = nullptr;  ///< The total of all earlier segments.
  const void* before_tile = nullptr;     ///< That of this segment's earlier rows, or the start.
  void* after_tile = nullptr;            ///< Receives the same with this tile's rows.

  /// The next tile's operands and then its results, whose rows are `pitch` elements apart. The
  /// sweep prefetches them, since it would otherwise leave the memory idle.
  Upcoming upcoming[kMaxOperands + kMaxResults] = {{}, {}, {}, {}, {}};
  int64_t pitch = 0;
};

/// Some consecutive elements. Taking them in the direction of the scan keeps each array one stream,
/// which the hardware prefetches.
struct Run {
  int64_t size = 0;
  bool descending = false;
};

/// Whole lines that lie one after another, or a piece of a single line.
struct Walk {
  int64_t lines = 1;
  int64_t length = 0;
  bool reverse = false;
  bool continues = false;         ///< The piece is not its line's first, and starts from `state`.
  const void* initial = nullptr;  ///< An element for each line, if the stages have `start`.
  double* state = nullptr;        ///< Receives the last.
};

struct Stages {
  int64_t value_size = 0;
  int operands = 0;
  int results = 0;
  OperandSet lifted = 0;     ///< Those that `lift` reads.
  OperandSet projected = 0;  ///< Those that `project` reads.
  /// The operand that is read one step further along the scan, if any. It has the results' dtype.
  int ahead = -1;
  /// Lines are not cut into segments, so that each running value continues from the one before.
  bool whole_lines = false;

  void (*lift)(const Operands& operands, int64_t count, void* values) = nullptr;
  void (*sweep)(const Sweep& sweep) = nullptr;
  void (*project)(const void* values, const Operands& operands, int64_t count,
                  const Results& results) = nullptr;
  /// Combines each of `later` into its place in `earlier`.
  void (*append)(void* earlier, const void* later, int64_t count) = nullptr;
  /// Writes the values that `count` lines start from. Null for the identity.
  void (*start)(const void* initial, int64_t count, void* values) = nullptr;

  /// Whole lines that lie side by side need no tile: all three stages for a run of one
  /// row, on one 8-byte state for each line. `first_states` writes those. Both may be null.
  void (*step)(const Operands& operands, Run run, void* states, const Results& results) = nullptr;
  void (*first_states)(const void* initial, int64_t count, void* states) = nullptr;

  /// If not null, lines lie along memory and this takes the place of all the above.
  void (*walk)(const Operands& operands, const Walk& walk, const Results& results) = nullptr;
};

}  // namespace hotops::ops::scan::cpu
