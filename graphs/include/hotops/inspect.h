// Describes a saved model without calling it.
#pragma once

#include <c10/core/ScalarType.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "hotops/errors.h"
#include "hotops/optimize.h"

namespace hotops::graphs {

struct Weight {
  std::string name;
  c10::ScalarType dtype;
  std::vector<int64_t> shape;
};

struct ModelInfo {
  std::string format;  ///< "torchscript" or "aotinductor"
  /// Name to signature, such as `forward(x: Tensor, k: int = 3) -> Tensor`. Those of a submodule,
  /// such as `encoder.forward`, are listed if no method above it calls them.
  std::map<std::string, std::string> methods = {};
  std::vector<Weight> parameters = {};
  std::vector<Weight> buffers = {};
  /// How often each operator appears in the methods.
  std::map<std::string, int64_t> operators = {};
  /// Operators and classes that no loaded library provides. The model loads only if there are none.
  std::vector<std::string> missing = {};
  /// What either `optimize` command noted, if it wrote this file.
  std::optional<OptimizeRecord> optimized = std::nullopt;
  /// What `optimize` would do now; known only for a TorchScript model that loads.
  std::optional<OptimizeReport> rewrites = std::nullopt;
  /// The tensors in the code, where freezing puts the weights. Single numbers are left out.
  std::vector<Weight> constants = {};
  /// How many of the `operators` are in branches that eval mode never takes.
  std::map<std::string, int64_t> training_only = {};
};

/// Also works on a model that cannot be loaded for want of an operator. Throws InputError.
ModelInfo inspect(const std::filesystem::path& path);

}  // namespace hotops::graphs
