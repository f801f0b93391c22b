// The driver's two streams. Everything passes through `printable`, since names come from files.
#pragma once

#include <nlohmann/json.hpp>

#include <chrono>
#include <ostream>
#include <string>
#include <vector>

#include "graphs/common/text.h"

namespace hotops::graphs::driver {

using Json = nlohmann::ordered_json;
using Table = std::vector<std::vector<std::string>>;

class Console {
 public:
  Console(std::ostream& out, std::ostream& err, bool err_is_terminal)
      : out_(out), err_(err), err_is_terminal_(err_is_terminal) {}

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
  void error(const std::string& message) { write(err_, "hotops: " + message); }

  /// On a terminal, replaces the status line, which any other output clears. In a log, adds a line
  /// if it has been quiet for some seconds.
  void progress(const std::string& status);
  void clear_progress();

 private:
  void write(std::ostream& stream, const std::string& text);

  std::ostream& out_;
  std::ostream& err_;
  bool err_is_terminal_;
  bool showing_progress_ = false;
  std::chrono::steady_clock::time_point quiet_since_ = std::chrono::steady_clock::now();
  std::string json_;
};

}  // namespace hotops::graphs::driver
