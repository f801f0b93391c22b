// Keeps what a model prints out of the driver's JSON.
#pragma once

#include <string>

namespace hotops::graphs::driver {

/// While it lives, whatever TorchScript or an operator library prints goes to standard error.
class StandardOutputDiversion {
 public:
  StandardOutputDiversion();
  StandardOutputDiversion(const StandardOutputDiversion&) = delete;
  StandardOutputDiversion& operator=(const StandardOutputDiversion&) = delete;
  ~StandardOutputDiversion();

 private:
  int saved_descriptor_;
  void (*saved_print_)(const std::string&);
};

}  // namespace hotops::graphs::driver
