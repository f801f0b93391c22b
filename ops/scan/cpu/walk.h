// The loop of the walk stage: one element at a time along each line.
//
// Vectors lose to it in two cases. On short lines they are mostly empty, while a core runs several
// such loops at once by itself. And regrouping a recurrence's steps takes more than twice as long
// as waiting for each.
#pragma once

#include <cstdint>
#include <type_traits>

#include "ops/scan/cpu/stages.h"
#include "ops/scan/problem.h"

namespace hotops::ops::scan::cpu::HOTOPS_ISA {

/// Only vectors convert 16-bit numbers quickly, and integers regroup for free.
template <class T>
concept Walkable = std::is_floating_point_v<T>;

/// Whether a sum or a product of these lines is the faster for walking them.
inline bool has_short_lines(const Problem& problem) { return problem.length <= 48; }

/// Calls `step(state, index)` for each element in the order of the scan. A line's state begins as
/// `start(line)`.
template <class Start, class Step>
void walk_lines(const Walk& walk, Start start, Step step) {
  const auto [lines, length, reverse, continues, initial, last_state] = walk;
  const int64_t direction = reverse ? -1 : 1;
  double state = *last_state;
  for (int64_t line = 0; line < lines; ++line) {
    if (!continues) state = start(line);
    int64_t index = line * length + (reverse ? length - 1 : 0);
#pragma GCC unroll 2
    for (int64_t left = length; left > 0; --left, index += direction) step(state, index);
  }
  *last_state = state;
}

/// A walk whose results are its states, where `next(state, element)` gives the next.
template <Walkable T, class Next>
void walk_running(const Operands& in, const Walk& walk, const Results& out, double identity,
                  Next next) {
  const auto* const x = static_cast<const T*>(in[0]);
  auto* const y = static_cast<T*>(out[0]);
  walk_lines(
      walk, [=](int64_t) { return identity; },
      [=](double& state, int64_t i) { y[i] = static_cast<T>(state = next(state, x[i])); });
}

}  // namespace hotops::ops::scan::cpu::HOTOPS_ISA
