// Dividing work among torch's threads.
#pragma once

#include <c10/util/FunctionRef.h>

#include <cstdint>

namespace hotops::ops::cpu {

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  /// The `index`th of `parts` nearly equal parts.
  constexpr Range part(int index, int parts) const {
    return {begin + (end - begin) * index / parts, begin + (end - begin) * (index + 1) / parts};
  }
};

/// How many threads a pass over so many elements is worth, within torch's setting.
int threads_for(int64_t elements);

/// Calls `task` with each of 0 to `threads` - 1, side by side, and waits for them all.
void on_threads(int threads, c10::function_ref<void(int)> task);

}  // namespace hotops::ops::cpu
