// The driver's two streams. Everything passes through `printable`, since names come from files.
#pragma once

#include <nlohmann/json.hpp>

#include <ostream>
#include <string>
#include <vector>

#include "graphs/common/text.h"

namespace hotops::graphs::driver {

using Json = nlohmann::ordered_json;
using Table = std::vector<std::vector<std::string>>;

class Console {
 public:
  /// Progress is shown only if `err` is a terminal.
  Console(std::ostream& out, std::ostream& err, bool err_is_terminal)
      : out_(out), err_(err), err_is_terminal_(err_is_terminal) {}

  /// One line of results.
  template <typename... Parts>
  void line(const Parts&... parts) {
    write(out_, c10::str(parts...));
  }
  /// Results in aligned columns, indented.
  void table(const Table& rows);
  void json(const Json& document);

  void warn(const std::string& message) { write(err_, "hotops: warning: " + message); }
  void error(const std::string& message) { write(err_, "hotops: " + message); }

  /// Replaces the status line. Any other output clears it.
  void progress(const std::string& status);
  void clear_progress();

 private:
  void write(std::ostream& stream, const std::string& text);

  std::ostream& out_;
  std::ostream& err_;
  bool err_is_terminal_;
  bool showing_progress_ = false;
};

}  // namespace hotops::graphs::driver
