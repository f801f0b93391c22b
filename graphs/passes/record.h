// The note that `hotops optimize` leaves among an archive's extra files.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "hotops/optimize.h"

namespace hotops::graphs::passes {

inline constexpr const char* kRecordFile = "hotops.json";

/// Empty if the text is not a record.
std::optional<OptimizeRecord> parse_record(std::string_view text);

/// The text of the record `previous`, which may be empty, after the rewrites of `report`.
std::string updated_record(std::string_view previous, const OptimizeReport& report);

}  // namespace hotops::graphs::passes
