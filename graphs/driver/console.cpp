#include "graphs/driver/console.h"

#include <algorithm>
#include <utility>

namespace hotops::graphs::driver {
namespace {

constexpr std::string_view kEraseLine = "\r\x1b[K";
constexpr std::chrono::seconds kLongestQuiet{10};

size_t columns(const std::string& text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
}

}  // namespace

void Console::table(const Table& rows) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], columns(printable(row[i])));
    }
  }
  for (const auto& row : rows) {
    std::string text;
    for (size_t i = 0; i < row.size(); ++i) {
      text += "  " + row[i] + std::string(widths[i] - columns(printable(row[i])), ' ');
    }
    line(text.substr(0, text.find_last_not_of(' ') + 1));
  }
}

void Console::json(const Json& document) {
  json_ = document.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + '\n';
}

bool Console::finish() {
  clear_progress();
  return !(out_ << std::exchange(json_, "")).flush().fail();
}

void Console::progress(const std::string& status) {
  if (!err_is_terminal_) {
    if (std::chrono::steady_clock::now() - quiet_since_ < kLongestQuiet) return;
    quiet_since_ = std::chrono::steady_clock::now();
    return write(err_, "hotops: " + status);
  }
  err_ << kEraseLine << printable(status) << std::flush;
  showing_progress_ = true;
}

void Console::clear_progress() {
  if (showing_progress_) err_ << kEraseLine << std::flush;
  showing_progress_ = false;
}

void Console::write(std::ostream& stream, const std::string& text) {
  clear_progress();
  stream << printable(text) << '\n';
}

}  // namespace hotops::graphs::driver
