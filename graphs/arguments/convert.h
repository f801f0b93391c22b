// Gives an untyped value the type that a parameter declares.
#pragma once

#include <ATen/core/ivalue.h>

#include <filesystem>
#include <optional>
#include <string>

#include "hotops/arguments.h"
#include "hotops/errors.h"

namespace hotops::graphs {

/// The arguments do not fit the signature, as opposed to a file that cannot be read.
class WrongArgument : public InputError {
 public:
  using InputError::InputError;
};

template <typename... Parts>
[[noreturn]] void wrong_argument(const Parts&... parts) {
  throw WrongArgument(c10::str(parts...));
}

/// A value as it came from JSON or a tensor file.
struct Given {
  c10::IValue value;
  /// For JSON: a string where no string is wanted names a file in this folder, or a generator.
  std::optional<std::filesystem::path> folder = std::nullopt;
};

/// Tensors end up on `device`. Errors call the value `name`.
c10::IValue convert(const Given& given, const c10::TypePtr& type, const std::string& name,
                    c10::Device device, const FileObserver& on_file = nullptr);

}  // namespace hotops::graphs
