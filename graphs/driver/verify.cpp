#include "graphs/driver/verify.h"

#include <ATen/Context.h>

#include <algorithm>
#include <limits>
#include <sstream>

#include "graphs/common/values.h"
#include "graphs/model/script.h"
#include "graphs/passes/widen.h"

namespace hotops::graphs::driver {
namespace {

/// The executor profiles the first call and optimizes the second, so later ones are what users get.
constexpr int kRunsToSettle = 3;

/// A result this far from float64's says that the two computed different things, not how well.
constexpr double kLargestRoundingError = 0.1;

/// Two ways of rounding are as good as each other while their errors lie within this factor.
constexpr double kErrorSpread = 2;

double default_rtol(c10::ScalarType dtype) {
  switch (c10::toRealValueType(dtype)) {
    case at::kDouble:
      return 1e-10;
    case at::kFloat:
      return 2e-5;
    case at::kHalf:
      return 4e-3;
    default:
      return c10::isFloatingType(dtype) ? 3e-2 : 0;
  }
}

template <typename Run>
c10::IValue settled(const Run& run) {
  for (int i = 1; i < kRunsToSettle; ++i) run();
  return run();
}

/// The name of a staged file would tell the user nothing.
std::string without_name(const std::exception& error, const std::filesystem::path& staged) {
  const std::string message = error.what();
  const std::string name = staged.string() + ": ";
  return message.starts_with(name) ? message.substr(name.size()) : message;
}

std::string describe_difference(const Difference& difference) {
  const std::string size = c10::str("by up to ", rounded(difference.max_error), " in values up to ",
                                    rounded(difference.max_reference));
  return c10::str(difference.name, " differs from the original's (",
                  difference.mismatch.empty() ? size : difference.mismatch, ")");
}

bool draws_random_numbers(const Job& job) {
  const auto state = [](c10::Device device) {
    return at::globalContext().defaultGenerator(device).get_state();
  };
  const c10::Device device = job.model().device();
  const at::Tensor on_host = state(at::kCPU);
  const at::Tensor on_device = state(device);
  job.call()();
  return !on_host.equal(state(at::kCPU)) || !on_device.equal(state(device));
}

class Verifier {
 public:
  Verifier(RewrittenFile& rewritten, const Options& options, Console& console)
      : rewritten_(rewritten), options_(options), console_(console) {}

  Verification run() {
    if (!compare_and_time()) explain_mismatch();
    return verdict_;
  }

 private:
  /// Every result comes from a fresh load and as many calls, so a model with state compares too.
  static c10::IValue result_of(const Job& job) {
    // A copy, for the result may be a part of the model's state, which later calls change.
    return map_tensors(settled([&] { return job.run(); }),
                       [](const at::Tensor& tensor) { return tensor.detach().clone(); });
  }

  /// The original has shown the model's warnings already.
  Job load(const std::filesystem::path& path) { return {path, options_, silent_}; }

  bool is_excessive(const Difference& difference) const {
    const double rtol = options_.rtol.value_or(default_rtol(difference.dtype));
    return !difference.mismatch.empty() ||
           difference.max_error > options_.atol.value_or(0) + rtol * difference.max_reference;
  }

  /// Whether the model at `path` gives the expected result, in one output or in all.
  bool agrees(const std::filesystem::path& path, const std::string& output = {}) {
    try {
      return std::ranges::none_of(compare(result_of(load(path)), expected_), [&](const auto& d) {
        return (output.empty() || d.name == output) && is_excessive(d);
      });
    } catch (const std::runtime_error&) {
      return false;
    }
  }

  bool compare_and_time() {
    const Job original(options_.model, options_, console_);
    console_.progress("running the original");
    verdict_.device = original.model().device().str();
    expected_ = result_of(original);
    is_random_ = draws_random_numbers(original);
    if (is_random_) verdict_.notes.emplace_back("the model is random, so both ran from one seed");

    console_.progress("running the rewritten model");
    try {
      const Job candidate = load(rewritten_.staged());
      actual_ = result_of(candidate);
      verdict_.differences = compare(actual_, expected_);
      std::ranges::copy_if(verdict_.differences, std::back_inserter(excessive_),
                           [&](const Difference& d) { return is_excessive(d); });
      if (!excessive_.empty()) return false;
      accept(original, candidate);
      return true;
    } catch (const std::runtime_error& error) {
      error_ = without_name(error, rewritten_.staged());
      return false;
    }
  }

  void accept(const Job& original, const Job& candidate) {
    verdict_.verified = true;
    if (rewritten_.report().rewrites.empty()) return;
    try {
      verdict_.latencies = time_calls({original.call(), candidate.call()},
                                      original.model().device(), options_.timing);
    } catch (const ModelError& error) {  // A model that fills a cache can be called only so often.
      verdict_.notes.push_back(c10::str("the model could not be timed (", error.what(), ")"));
    }
  }

  void explain_mismatch() {
    console_.progress("looking for the cause of a difference");
    if (!error_.empty()) return blame({}, "the rewritten model fails (" + error_ + ")");
    if (!agrees(options_.model)) {
      verdict_.notes.emplace_back(
          "the original differs from itself from run to run, so nothing was verified");
      return;
    }
    // Tolerances that the user has set are a demand to stay near the original, exact or not.
    if (!is_random_ && is_only_rounding() && !options_.rtol && !options_.atol) {
      return accept(load(options_.model), load(rewritten_.staged()));
    }
    blame(excessive_.front().name, describe_difference(excessive_.front()));
  }

  /// The original's result in float64, or None if the model cannot run so.
  c10::IValue exact_result() {
    try {
      AtomicFile twin(*options_.output);
      passes::widen_model(load_script(options_.model, at::kCPU).module).save(twin.stream());
      const Arguments arguments = load(options_.model).arguments();
      for (const c10::IValue& argument : arguments) passes::widen_tensors(argument);
      const Model model(twin.staged(), options_.model_options);
      return settled([&] { return model(arguments); });
    } catch (const std::exception&) {
      return {};
    }
  }

  /// Whether, in every output that differs, the new result is as near float64's as the old one.
  bool is_only_rounding() {
    const c10::IValue exact = exact_result();
    const auto error_of = [&](const c10::IValue& result, const std::string& output) {
      const c10::IValue wide = map_tensors(result, passes::widened);
      for (const Difference& d : compare(wide, exact)) {
        if (d.name == output && d.mismatch.empty()) return d.relative_error;
      }
      return std::numeric_limits<double>::infinity();
    };
    return std::ranges::all_of(excessive_, [&](const Difference& d) {
      const double before = error_of(expected_, d.name);
      const double after = error_of(actual_, d.name);
      if (after > std::min(kErrorSpread * before, kLargestRoundingError)) return false;
      verdict_.notes.push_back(
          c10::str(d.name, " differs only by rounding: the rewritten model is ",
                   after * kErrorSpread < before ? "more exact than" : "as exact as",
                   " the original (error ", rounded(after), " where it was ", rounded(before),
                   ", against float64)"));
      return true;
    });
  }

  /// Adds one pass after another until the fault shows.
  void blame(const std::string& output, const std::string& fault) {
    std::vector<std::string> passes;
    const auto is_right = [&] { return agrees(RewrittenFile(options_, passes).staged(), output); };
    if (is_right()) {
      for (const Rewrite& rewrite : rewritten_.report().rewrites) {
        if (std::ranges::count(passes, rewrite.pass) > 0) continue;
        passes.push_back(rewrite.pass);
        if (is_right()) continue;
        verdict_.pass_at_fault = rewrite.pass;
        verdict_.failure = c10::str(fault, "; the pass at fault is ", rewrite.pass,
                                    ", which --skip ", rewrite.pass, " leaves out");
        return;
      }
    }
    verdict_.failure = fault + "; no pass is at fault: merely saving the model again causes it";
  }

  RewrittenFile& rewritten_;
  const Options& options_;
  Console& console_;
  std::ostringstream discarded_;
  Console silent_{discarded_, discarded_, false};

  c10::IValue expected_;
  c10::IValue actual_;
  bool is_random_ = false;
  std::vector<Difference> excessive_;
  std::string error_;  // what the rewritten model raised
  Verification verdict_;
};

}  // namespace

Verification verify(RewrittenFile& rewritten, const Options& options, Console& console) {
  const std::filesystem::path& staged = rewritten.staged();  // A full disk is not a pass's fault.
  if (!options.inputs.words.empty() || options.inputs.json_file) {
    return Verifier(rewritten, options, console).run();
  }
  try {
    load_script(staged, at::kCPU);
  } catch (const InputError& error) {
    return {.failure =
                c10::str("the rewritten model does not load (", without_name(error, staged), ")")};
  }
  return {.notes = {"no inputs were given, so nothing was verified"}};
}

}  // namespace hotops::graphs::driver
