#pragma once

#include <c10/core/ScalarType.h>

#include <optional>

namespace hotops::ops::scan {

/// The keyword arguments of the scans. Each has only some of them.
struct ScanOptions {
  std::optional<c10::ScalarType> dtype = std::nullopt;
  bool reverse = false;
  bool exclusive = false;
  bool drop_masked = false;
};

}  // namespace hotops::ops::scan
