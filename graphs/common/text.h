// Text for messages and reports.
#pragma once

#include <c10/util/StringUtil.h>

#include <cstdint>
#include <exception>
#include <string>
#include <string_view>
#include <vector>

#include "hotops/errors.h"

namespace hotops::graphs {

/// Throws an InputError whose message is the parts, one after another.
template <typename... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw InputError(c10::str(parts...));
}

/// The cause in an exception from libtorch, on one line, without tracebacks.
std::string cause(const std::exception& error);

/// Escapes control characters and invalid UTF-8, so that a name from a file cannot steer a
/// terminal.
std::string printable(std::string_view text);

/// What follows the first `start`, up to the next `end` if there is one. Empty without a `start`.
std::string_view between(std::string_view text, std::string_view start, std::string_view end);

/// "a, b, c", with long lists cut short.
std::string listing(const std::vector<std::string>& names);

/// "1 output", "2 outputs".
std::string counted(uint64_t count, std::string_view noun);

/// `value` to so many significant digits.
std::string rounded(double value, int digits = 3);

/// "512 B", "1.5 MiB".
std::string byte_size(uint64_t bytes);

}  // namespace hotops::graphs
