#pragma once

#include <cstdlib>
#include <string_view>

namespace hotops::ops {

/// For tests, HOTOPS_DECOMPOSE=1 runs our own steps and formulas also where stock's are faster.
inline bool always_decomposes() {
  const char* const set = std::getenv("HOTOPS_DECOMPOSE");
  return set && std::string_view(set) == "1";
}

}  // namespace hotops::ops
