#include "graphs/common/text.h"

#include <c10/util/Exception.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdio>
#include <sstream>

namespace hotops::graphs {
namespace {

constexpr size_t kLongestCause = 600;
constexpr size_t kLongestListing = 12;

/// Whether a line starts like "RuntimeError: " or "builtins.ValueError: ". The lines of a traceback
/// are indented, or start like "/path/linear.py(134): ".
bool names_exception(std::string_view line) {
  const auto in_name = [](unsigned char c) { return std::isalnum(c) || c == '_' || c == '.'; };
  const size_t length = std::ranges::find_if_not(line, in_name) - line.begin();
  return length > 0 && line.substr(length).starts_with(": ");
}

/// The interpreter puts "RuntimeError: ..." after its tracebacks, the compiler its message before.
std::string_view without_traceback(std::string_view text) {
  size_t line = text.rfind("Traceback of TorchScript");
  if (line == std::string_view::npos) line = text.rfind("<--- HERE");
  if (line == std::string_view::npos) return text;
  while ((line = text.find('\n', line)) != std::string_view::npos) {
    const std::string_view rest = text.substr(++line);
    if (!names_exception(rest)) continue;
    return rest.starts_with("RuntimeError: ") ? rest.substr(rest.find(' ')) : rest;
  }
  return text.substr(0, text.find("  File \""));
}

template <typename... Values>
std::string formatted(const char* format, Values... values) {
  std::array<char, 64> buffer{};
  std::snprintf(buffer.data(), buffer.size(), format, values...);
  return buffer.data();
}

/// The code point that `text` starts with and its length in bytes, which is 0 if it is not UTF-8.
std::pair<char32_t, size_t> first_code_point(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {lead, 1};
  const size_t length = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
  if (lead < 0xc2 || lead > 0xf4 || text.size() < length) return {};
  char32_t code = lead & (0x7f >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xc0) != 0x80) return {};
    code = code << 6 | (next & 0x3f);
  }
  constexpr std::array<char32_t, 5> kSmallest = {0, 0, 0x80, 0x800, 0x10000};
  if (code < kSmallest[length] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff)) return {};
  return {code, length};
}

bool steers_terminal(char32_t code) {
  const bool reorders = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return code < 0x20 || (code >= 0x7f && code < 0xa0) || reorders;
}

}  // namespace

std::string cause(const std::exception& error) {
  const auto* from_torch = dynamic_cast<const c10::Error*>(&error);
  const std::string_view text =
      without_traceback(from_torch ? from_torch->what_without_backtrace() : error.what());
  std::istringstream words(std::string(text.substr(0, text.find("\nException raised from"))));
  std::string line;
  for (std::string word; words >> word;) line += (line.empty() ? "" : " ") + word;
  return line.size() <= kLongestCause ? line : line.substr(0, kLongestCause) + "...";
}

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const auto [code, length] = first_code_point(text);
    const std::string_view bytes = text.substr(0, std::max<size_t>(length, 1));
    if (length == 0 || steers_terminal(code)) {
      for (const char byte : bytes) result += formatted("\\x%02x", byte & 0xff);
    } else {
      result += bytes;
    }
    text.remove_prefix(bytes.size());
  }
  return result;
}

std::string_view between(std::string_view text, std::string_view start, std::string_view end) {
  const size_t at = text.find(start);
  if (at == std::string_view::npos) return {};
  text.remove_prefix(at + start.size());
  return text.substr(0, text.find(end));
}

std::string listing(const std::vector<std::string>& names) {
  if (names.empty()) return "none";
  if (names.size() <= kLongestListing) return c10::Join(", ", names);
  const std::vector<std::string> first(names.begin(), names.begin() + kLongestListing);
  return c10::str(listing(first), " and ", names.size() - kLongestListing, " more");
}

std::string counted(uint64_t count, std::string_view noun) {
  return c10::str(count, " ", noun, count == 1 ? "" : "s");
}

std::string rounded(double value, int digits) { return formatted("%.*g", digits, value); }

std::string byte_size(uint64_t bytes) {
  if (bytes < 1024) return c10::str(bytes, " B");
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB"};
  double size = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; size >= 1024 && unit + 1 < kUnits.size(); ++unit) size /= 1024;
  return formatted("%.1f %s", size, kUnits[unit]);
}

}  // namespace hotops::graphs
