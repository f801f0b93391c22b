// The arguments of a call, and their spelling as text.
#pragma once

#include <ATen/core/ivalue.h>

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace hotops::graphs {

/// One value per parameter of a signature, in order.
using Arguments = std::vector<c10::IValue>;

using FileObserver = std::function<void(const std::filesystem::path&)>;

/// Inputs as the command line spells them.
struct Inputs {
  /// Each is `[name=]VALUE[:grad]`: a tensor file, a generator such as `randn:8x4`, or JSON.
  std::vector<std::string> words = {};
  /// A JSON array of arguments by position, or an object of arguments by name.
  std::optional<std::filesystem::path> json_file = std::nullopt;
  /// Told of each file before it is read. It may throw InputError to refuse the file.
  FileObserver on_file = nullptr;
};

}  // namespace hotops::graphs
