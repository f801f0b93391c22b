// Times, as `bench` and `optimize` print them.
#pragma once

#include <string>

#include "graphs/driver/console.h"
#include "hotops/bench.h"

namespace hotops::graphs::driver {

/// "0.25", "1810": three digits or more, and no exponent for large numbers.
std::string plain(double value);

/// "0.25 ms", "1.81 s".
std::string duration(double ms);

/// "37%" for 0.37.
std::string percent(double share);

/// "speed-up 2.1x", which also says if the difference is no more than noise.
std::string speedup_text(const Latency& before, const Latency& after);

}  // namespace hotops::graphs::driver
