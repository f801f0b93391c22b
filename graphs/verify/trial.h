// One run of one model, from a fresh load, so that a model with state compares too.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graphs/verify/reach.h"
#include "graphs/verify/values.h"
#include "hotops/verify.h"

namespace hotops::graphs::verification {

/// A model with state may take other branches in its first call, as a prefill does.
inline constexpr std::string_view kFirstCallPrefix = "first_call.";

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
  /// One call, outside inference mode and with gradients on. The executor would only profile it.
  kPython,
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
  /// The outputs of the last call, its arguments, and the state after it. Then the outputs and
  /// arguments of the first call, with kFirstCallPrefix, if there were several.
  const Values& values() const { return values_; }
  const Values& first_values() const { return first_values_; }
  /// What the last call ran, and what only the first did.
  const Calls& calls() const { return calls_; }
  bool is_random() const { return is_random_; }

  /// Further calls, on one copy of the arguments, for timing.
  Call repeated_call() const;

 private:
  Trial(const Conditions& conditions, const torch::jit::Module& loaded);
  c10::IValue call(const Arguments& arguments);
  void make_recorded_call(Values& values);

  Conditions conditions_;
  Model model_;
  Values values_;
  Values first_values_;
  Calls calls_;
  bool is_random_ = false;
};

}  // namespace hotops::graphs::verification
