// One run of one model, from a fresh load, so that a model with state compares too.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graphs/verify/values.h"
#include "hotops/verify.h"

namespace hotops::graphs::verification {

struct ArgumentSet {
  std::string name;
  /// Gives new tensors with the same values each time, since a model may write to its arguments.
  std::function<Arguments(const Model&)> make;
};

enum class Mode {
  /// Three calls. The graph executor profiles the first and optimizes the second, so later ones
  /// are what users get.
  kSettled,
  kUnoptimized,  ///< three calls with the executor's optimizations off
  kFirstCall,
  kPython,  ///< one call, outside inference mode and with gradients on
};

struct Conditions {
  const VerifyOptions* options;  ///< with a device
  const ArgumentSet* arguments;
  Mode mode = Mode::kSettled;
};

/// Reports progress.
void tell(const VerifyOptions& options, const std::string& step);

/// The model raised, though its first call had returned.
class LaterCallError : public ModelError {
 public:
  using ModelError::ModelError;
};

class Trial {
 public:
  /// Loads the model and makes the mode's calls, each from one seed.
  Trial(const ModelSource& source, const Conditions& conditions);

  const Model& model() const { return model_; }
  /// The outputs of the last call, its arguments, and the state after it.
  const Values& values() const { return values_; }
  const Values& first_outputs() const { return first_outputs_; }
  /// The routes of the last call.
  const std::vector<Usage>& routes() const { return routes_; }
  bool is_random() const { return is_random_; }

  /// Further calls, on one copy of the arguments, for timing.
  Call repeated_call() const;

 private:
  Trial(const Conditions& conditions, const torch::jit::Module& loaded);
  c10::IValue call(const Arguments& arguments);
  void make_last_call();

  Conditions conditions_;
  Model model_;
  Values values_;
  Values first_outputs_;
  std::vector<Usage> routes_;
  bool is_random_ = false;
};

}  // namespace hotops::graphs::verification
