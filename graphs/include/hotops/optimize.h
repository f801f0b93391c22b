// Rewrites TorchScript models to call the hotops operators.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "hotops/errors.h"

namespace torch::jit {
struct Module;
}

namespace hotops::graphs {

/// One kind of rewrite, and in how many places of the model's code it was made. Modules of one
/// class share their code, so they count once.
struct Rewrite {
  std::string pass;
  std::string pattern;  ///< What was replaced, such as "x * sigmoid(x)".
  int64_t count = 0;
};

struct OptimizeReport {
  std::vector<Rewrite> rewrites;   ///< In the order of the passes; empty if nothing changed.
  std::vector<std::string> notes;  ///< Code that was left alone, and why.
};

/// Every pass, in the order in which they run: swish, cumsum, swiglu, linear.
const std::vector<std::string>& pass_names();

/// Rewrites the methods of `module` and of its submodules, and the functions that they call, in
/// place. The module may have run before, but no other thread may use it during this call.
/// Throws InputError for an unknown pass. If it throws, the module is unchanged.
OptimizeReport optimize(torch::jit::Module& module,
                        const std::vector<std::string>& passes = pass_names());

/// What `optimize` would report. Changes nothing.
OptimizeReport find_rewrites(const torch::jit::Module& module,
                             const std::vector<std::string>& passes = pass_names());

/// What `hotops optimize` notes in the archives that it writes.
struct OptimizeRecord {
  std::string version;              ///< Of the hotops that wrote the archive.
  std::vector<std::string> passes;  ///< Those that rewrote something.
};

/// Reads the record of a TorchScript archive without loading the model. Empty if there is none, or
/// if it is not well formed.
std::optional<OptimizeRecord> read_optimize_record(const std::filesystem::path& archive);

}  // namespace hotops::graphs
