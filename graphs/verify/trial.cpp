#include "graphs/verify/trial.h"

#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/runtime/graph_executor.h>

#include "graphs/common/values.h"
#include "graphs/verify/generators.h"
#include "graphs/verify/reach.h"

namespace hotops::graphs::verification {
namespace {

constexpr const char* kOutput = "output";
constexpr const char* kArgument = "argument";

ModelOptions model_options(const Conditions& conditions) {
  ModelOptions options = conditions.options->model;
  options.inference_mode = conditions.mode != Mode::kPython;
  return options;
}

c10::IValue call_in_mode(const Model& model, const Arguments& arguments, Mode mode) {
  const bool optimizes = mode != Mode::kUnoptimized && mode != Mode::kPython;
  const torch::jit::GraphOptimizerEnabledGuard guard(optimizes &&
                                                     torch::jit::getGraphExecutorOptimize());
  return model(arguments);
}

c10::IValue by_name(const Model& model, const Arguments& arguments) {
  const std::vector<c10::Argument>& parameters = model.signature().arguments();
  auto named = any_dict();
  for (size_t i = 0; i < std::min(arguments.size(), parameters.size()); ++i) {
    named.insert(parameters[i].name(), arguments[i]);
  }
  return named;
}

}  // namespace

void tell(const VerifyOptions& options, const std::string& step) {
  if (options.progress) options.progress(step);
}

Trial::Trial(const ModelSource& source, const Conditions& conditions)
    : Trial(conditions, source.load(*conditions.options->model.device)) {}

Trial::Trial(const Conditions& conditions, const torch::jit::Module& loaded)
    : conditions_(conditions), model_(loaded, model_options(conditions)) {
  const Fingerprints state = fingerprints_of(loaded._ivalue(), kState);
  if (conditions.mode == Mode::kFirstCall || conditions.mode == Mode::kPython) {
    make_recorded_call(values_);
  } else {
    make_recorded_call(first_values_);
    try {
      call(conditions.arguments->make(model_));
      make_recorded_call(values_);
    } catch (const ModelError& error) {
      throw LaterCallError(error.what());
    }
  }
  values_.add(loaded._ivalue(), kState, state);
  values_.append(first_values_, std::string(kFirstCallPrefix));
}

c10::IValue Trial::call(const Arguments& arguments) {
  seed_generators(model_.device(), conditions_.options->seed);
  const GeneratorStates seeded(model_.device());
  c10::IValue result = call_in_mode(model_, arguments, conditions_.mode);
  is_random_ |= seeded.have_advanced();
  return result;
}

void Trial::make_recorded_call(Values& values) {
  const Arguments arguments = conditions_.arguments->make(model_);
  const c10::IValue named = by_name(model_, arguments);
  const Fingerprints before = fingerprints_of(named, kArgument);
  Calls calls = calls_of([&] { values.add(call(arguments), kOutput); });
  calls.merge(calls_);
  calls_ = std::move(calls);
  values.add(named, kArgument, before);
}

Call Trial::repeated_call() const {
  return [this, arguments = conditions_.arguments->make(model_)] {
    call_in_mode(model_, arguments, conditions_.mode);
  };
}

}  // namespace hotops::graphs::verification
