// Shows in the PyTorch profiler which code serves a call. Each family names its own routes, as
// "hotops::FAMILY/ROUTE".
#pragma once

#include <ATen/record_function.h>

#include "ops/common/reasons.h"

/// Makes the rest of the scope a range with a route's name.
#define HOTOPS_ROUTE(name) RECORD_FUNCTION(name, {})

/// The same for a stock route. The range's one input is the reason, which is worked out only while
/// something records.
#define HOTOPS_STOCK_ROUTE(name, reason) RECORD_FUNCTION(name, {c10::IValue(reason)})
