// Loads a saved model, binds inputs to its signature, and calls it.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "hotops/errors.h"

namespace hotops::graphs {

/// One value per parameter of a signature, in order.
using Arguments = std::vector<c10::IValue>;

struct ModelOptions {
  std::string method = "forward";
  /// By default CUDA when there is one; for a package, the device it was compiled for.
  std::optional<c10::Device> device = std::nullopt;
};

/// Inputs as the command line spells them.
struct Inputs {
  /// Each is `[name=]VALUE`: a tensor file, a generator such as `randn:8x4`, or a JSON literal.
  std::vector<std::string> words = {};
  /// A JSON array of arguments by position, or an object of arguments by name.
  std::optional<std::filesystem::path> json_file = std::nullopt;
};

/// One method of a TorchScript file or an AOTInductor package, ready for inference.
class Model {
 public:
  /// Loads in eval mode, wherever the file was saved. Throws InputError.
  explicit Model(const std::filesystem::path& path, const ModelOptions& options = {});

  /// The method's parameters, without `self`.
  const c10::FunctionSchema& signature() const { return loaded_.signature; }
  c10::Device device() const { return loaded_.device; }
  /// What a user should know before trusting the results, such as dropout that stays on.
  const std::vector<std::string>& warnings() const { return loaded_.warnings; }

  /// Reads or generates the inputs on the model's device, and fills in defaults. Generators draw
  /// from torch's default generator, which at::manual_seed seeds. Throws InputError.
  Arguments bind(const Inputs& inputs) const;

  /// Calls the method, recording no gradients unless it takes some itself. Throws ModelError.
  c10::IValue operator()(const Arguments& arguments) const;

  /// What the loader of each file format provides.
  struct Loaded {
    c10::FunctionSchema signature;
    c10::Device device;
    std::function<c10::IValue(const Arguments&)> call;
    std::optional<c10::ScalarType> weight_dtype = std::nullopt;
    std::vector<std::string> warnings = {};
  };

 private:
  Loaded loaded_;
};

/// Loads a shared library of operators. Loading one twice is harmless. Throws InputError.
void load_library(const std::filesystem::path& path);

}  // namespace hotops::graphs
