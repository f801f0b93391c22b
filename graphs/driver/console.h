// The driver's two streams. Everything passes through `printable`, since names come from files.
#pragma once

#include <nlohmann/json.hpp>

#include <chrono>
#include <mutex>
#include <ostream>
#include <string>
#include <thread>
#include <vector>

#include "graphs/common/text.h"

namespace hotops::graphs::driver {

using Json = nlohmann::ordered_json;
using Table = std::vector<std::vector<std::string>>;

class Console {
 public:
  Console(std::ostream& out, std::ostream& err, bool err_is_terminal,
          std::chrono::milliseconds log_interval = std::chrono::seconds(10));

  /// One line of results.
  template <typename... Parts>
  void line(const Parts&... parts) {
    write(out_, c10::str(parts...));
  }
  /// Results in aligned columns, indented.
  void table(const Table& rows);
  /// Keeps the document until `finish`.
  void json(const Json& document);
  /// Ends the output. Returns whether all results could be written.
  bool finish();

  void warn(const std::string& message) { write(err_, "hotops: warning: " + message); }
  void error(const std::string& message);
  /// An error that comes before any document gives this one, with its message as "failure".
  void fail_in_json(Json document) { failure_ = std::move(document); }

  /// On a terminal, replaces the status line, which any other output clears. In a log, the status
  /// of the moment is added at each `log_interval`.
  void progress(const std::string& status);
  void clear_progress();

 private:
  void write(std::ostream& stream, const std::string& text);

  std::ostream& out_;
  std::ostream& err_;
  bool err_is_terminal_;
  std::string json_;
  Json failure_;
  std::recursive_mutex mutex_;  // For `status_` and the streams.
  std::string status_;
  std::jthread logger_;
};

}  // namespace hotops::graphs::driver
