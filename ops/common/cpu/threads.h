// Dividing work among torch's threads.
#pragma once

#include <c10/util/FunctionRef.h>

#include <cstdint>

#include "ops/common/cpu/range.h"

namespace hotops::ops::cpu {

/// How many threads a pass over so many elements is worth, within torch's setting.
int threads_for(int64_t elements);

/// The same for so many sums of so many products.
int threads_for_sums(int64_t sums, int64_t terms);

/// Calls `task` with each of 0 to `threads` - 1, side by side, and waits for them all.
void on_threads(int threads, c10::function_ref<void(int)> task);

}  // namespace hotops::ops::cpu
