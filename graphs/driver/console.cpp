#include "graphs/driver/console.h"

#include <algorithm>
#include <condition_variable>
#include <utility>

namespace hotops::graphs::driver {
namespace {

constexpr std::string_view kEraseLine = "\r\x1b[K";

size_t columns(const std::string& text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
}

}  // namespace

Console::Console(std::ostream& out, std::ostream& err, bool err_is_terminal,
                 std::chrono::milliseconds log_interval)
    : out_(out), err_(err), err_is_terminal_(err_is_terminal) {
  if (err_is_terminal) return;
  logger_ = std::jthread([this, log_interval](const std::stop_token& stop) {
    std::condition_variable_any sleep;
    std::unique_lock lock(mutex_);
    while (!sleep.wait_for(lock, stop, log_interval, [&] { return stop.stop_requested(); })) {
      if (!status_.empty()) err_ << "hotops: " << status_ << '\n';
    }
  });
}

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

void Console::error(const std::string& message) {
  write(err_, "hotops: " + message);
  if (failure_.is_null() || !json_.empty()) return;
  failure_["failure"] = message;
  json(failure_);
}

void Console::progress(const std::string& status) {
  const std::scoped_lock lock(mutex_);
  status_ = printable(status);
  if (err_is_terminal_) err_ << kEraseLine << status_ << std::flush;
}

void Console::clear_progress() {
  const std::scoped_lock lock(mutex_);
  if (err_is_terminal_ && !status_.empty()) err_ << kEraseLine << std::flush;
  status_.clear();
}

void Console::write(std::ostream& stream, const std::string& text) {
  const std::scoped_lock lock(mutex_);
  clear_progress();
  stream << printable(text) << '\n';
}

}  // namespace hotops::graphs::driver
