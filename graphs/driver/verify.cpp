#include "graphs/driver/verify.h"

#include <ATen/Context.h>
#include <torch/csrc/jit/api/module.h>

#include "graphs/verify/verifier.h"

namespace hotops::graphs::driver {
namespace {

bool binds(const Model& model, const Inputs& inputs) {
  try {
    model.bind(inputs);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

/// Each --inputs file is a set. INPUT words complete each one that leaves room for them, as they do
/// for `run`; beside whole sets, they are a set of their own.
std::vector<Inputs> input_sets(const Options& options) {
  std::vector<Inputs> sets;
  std::optional<Model> model;
  const bool has_words = !options.inputs.words.empty();
  bool words_stand_alone = has_words && options.input_files.empty();
  for (const std::string& file : options.input_files) {
    Inputs both = options.inputs;
    both.json_file = file;
    Inputs alone = both;
    alone.words.clear();
    if (has_words && !model) model.emplace(options.model, options.model_options);
    const bool is_whole = has_words && !binds(*model, both) && binds(*model, alone);
    sets.push_back(is_whole ? alone : both);
    words_stand_alone |= is_whole;
  }
  if (words_stand_alone) sets.insert(sets.begin(), options.inputs);
  return sets;
}

VerifyOptions verify_options(const RewrittenFile& rewritten, const Options& options,
                             Console& console) {
  const bool timed = !rewritten.report().rewrites.empty() && options.timing.iterations != 0;
  return {
      .model = options.model_options,
      .ignore = options.ignore,
      .rtol = options.rtol,
      .atol = options.atol,
      .seed = options.seed + 1,  // Not the generators', or a model's noise would equal its input.
      .passes = rewritten.passes(),
      .timing = timed ? std::optional(options.timing) : std::nullopt,
      .profile = true,
      .progress = [&console](const std::string& step) { console.progress(step); }};
}

FileVerification check_loading(const ModelSource& rewritten, Console& console) {
  FileVerification result;
  console.progress("loading the rewritten model");
  try {
    rewritten.load(at::kCPU);
    result.notes = {"no inputs were given, so nothing was verified"};
  } catch (const InputError& error) {
    result.failure = c10::str("the rewritten model does not load (", error.what(), ")");
  }
  return result;
}

}  // namespace

FileVerification verify_file(RewrittenFile& rewritten, const Options& options, Console& console) {
  const std::filesystem::path& staged = rewritten.staged();  // A full disk is not a pass's fault.
  std::vector<verification::ArgumentSet> sets;
  std::vector<std::string> names;
  for (const Inputs& inputs : input_sets(options)) {
    names.push_back(inputs.json_file ? inputs.json_file->string() : "the command line's inputs");
    sets.push_back({names.back(), [inputs, seed = options.seed](const Model& model) {
                      at::manual_seed(seed);
                      return model.bind(inputs);
                    }});
  }
  FileVerification result =
      sets.empty()
          ? check_loading(staged, console)
          : FileVerification{verification::run_checks(options.model, staged, sets,
                                                      verify_options(rewritten, options, console)),
                             names};
  // The name of a staged file would tell the user nothing.
  const std::string name = staged.string() + ": ";
  if (const size_t at = result.failure.find(name); at != std::string::npos) {
    result.failure.erase(at, name.size());
  }
  return result;
}

}  // namespace hotops::graphs::driver
