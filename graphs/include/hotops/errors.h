// The two ways in which work on a saved model fails. Each message is one line.
#pragma once

#include <stdexcept>

namespace hotops::graphs {

/// A bad argument, or a file that cannot be read or written. The driver exits with 2.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The model raised. The driver exits with 1.
class ModelError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace hotops::graphs
