// The public call, for a caller that has its models and arguments in memory.
#include "hotops/verify.h"

#include <torch/csrc/jit/serialization/import.h>

#include <sstream>

#include "graphs/arguments/convert.h"
#include "graphs/common/input_file.h"
#include "graphs/common/values.h"
#include "graphs/model/script.h"
#include "graphs/verify/verifier.h"

namespace hotops::graphs {
namespace {

/// Copies that `model` may write to and differentiate by. A tensor given twice is copied once.
Arguments copies_for(const Model& model, const Arguments& given) {
  const c10::IValue all = c10::IValue(c10::ivalue::Tuple::create(given)).deepcopy();
  all.visit([](const c10::IValue& part) {
    if (part.isTensor() && part.toTensor().defined() && part.toTensor().requires_grad()) {
      part.toTensor().detach_().requires_grad_();
    }
    return false;
  });
  Arguments copies = all.toTupleRef().elements().vec();
  const std::vector<c10::Argument>& parameters = model.signature().arguments();
  for (size_t i = 0; i < std::min(copies.size(), parameters.size()); ++i) {
    // Each load of a model has its own types for the model's classes and enums.
    if (copies[i].type()->isSubtypeOf(*parameters[i].type())) continue;
    copies[i] = reading("the arguments", [&] {
      return convert({map_tensors(copies[i], std::identity())}, parameters[i].type(),
                     parameters[i].name(), model.device());
    });
  }
  return copies;
}

std::optional<c10::Device> first_device(const Arguments& arguments) {
  for (const Output& leaf : flatten(c10::ivalue::Tuple::create(arguments))) {
    if (leaf.value.isTensor()) return leaf.value.toTensor().device();
  }
  return std::nullopt;
}

}  // namespace

ModelSource::ModelSource(const torch::jit::Module& module)
    : load_([module](c10::Device device) {
        return reading("a copy of the module", [&] {
          std::stringstream archive;
          module.save(archive);
          return torch::jit::load(archive, device);
        });
      }) {}

ModelSource::Loader ModelSource::file_loader(const std::filesystem::path& file) {
  return [file](c10::Device device) { return load_script(file, device).module; };
}

torch::jit::Module ModelSource::load(c10::Device device) const { return load_(device); }

Verification verify(const ModelSource& original, const ModelSource& rewritten,
                    const std::vector<Arguments>& argument_sets, const VerifyOptions& options) {
  if (argument_sets.empty()) refuse("verification needs at least one set of arguments");
  std::vector<verification::ArgumentSet> sets;
  sets.reserve(argument_sets.size());
  for (const Arguments& given : argument_sets) {
    sets.push_back({c10::str("argument set ", sets.size()),
                    [&given](const Model& model) { return copies_for(model, given); }});
  }
  VerifyOptions placed = options;
  if (!placed.model.device) placed.model.device = first_device(argument_sets[0]);
  return verification::run_checks(original, rewritten, sets, placed);
}

}  // namespace hotops::graphs
