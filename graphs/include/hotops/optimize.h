// Rewrites TorchScript models to call the hotops operators.
#pragma once

#include <cstddef>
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

/// What a model in eval mode does with a piece of its code, as far as its attributes and constants
/// tell.
enum class EvalMode {
  kMayRun,
  /// Runs it only for the calls that one of PyTorch's fused inference kernels turns down, as with
  /// most of nn.TransformerEncoderLayer and nn.MultiheadAttention.
  kBypassed,
  /// It lies behind a test such as `if self.training`, or no method of the model leads to it.
  kNeverRuns,
};

/// One single rewrite.
struct RewritePlace {
  std::string pass;
  std::string pattern;
  std::string function;  ///< Such as "torch.nn.modules.linear.Linear.forward".
  std::string module;    ///< The first submodule with that method, such as "layers.0.fc"; or empty.
  std::string source;    ///< Such as "model.py:12"; empty if unknown.
  EvalMode eval_mode = EvalMode::kMayRun;
};

struct OptimizeReport {
  std::vector<Rewrite> rewrites;          ///< In the order of the passes; empty if nothing changed.
  std::vector<std::string> notes;         ///< Code that was left alone, and why.
  std::vector<RewritePlace> places = {};  ///< In the order in which they were rewritten.
};

/// The place in words, for a message.
std::string describe(const RewritePlace& place);

/// How many of the places that `rewrite` counts lie in code of that kind.
int64_t count_places(const OptimizeReport& report, const Rewrite& rewrite, EvalMode mode);

/// Every pass, in the order in which they run.
const std::vector<std::string>& pass_names();

/// Rewrites the methods of `module` and of its submodules, and the functions that they call, in
/// place. The module may have run before, but no other thread may use it during this call.
/// Throws InputError for an unknown pass. If it throws, the module is unchanged.
OptimizeReport optimize(torch::jit::Module& module,
                        const std::vector<std::string>& passes = pass_names());

/// The same for only the first `limit` of the report's places. Their order is the same at each
/// call, so bisection finds the first one that changes a result.
OptimizeReport optimize(torch::jit::Module& module, const std::vector<std::string>& passes,
                        size_t limit);

/// What `optimize` would report. Changes nothing.
OptimizeReport find_rewrites(const torch::jit::Module& module,
                             const std::vector<std::string>& passes = pass_names());

/// What `hotops optimize` notes in the archives that it writes.
struct OptimizeRecord {
  std::string version;              ///< Of the hotops that wrote the archive.
  std::vector<std::string> passes;  ///< Those that rewrote something.
};

/// Reads the record of a TorchScript archive or a package without loading the model. Empty if there
/// is none, or if it is not well formed.
std::optional<OptimizeRecord> read_optimize_record(const std::filesystem::path& archive);

}  // namespace hotops::graphs
