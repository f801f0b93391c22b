#include "graphs/model/script.h"

#include <ATen/core/class_type.h>
#include <torch/csrc/jit/runtime/operator.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/custom_class.h>

#include <algorithm>
#include <set>

#include "graphs/model/formats.h"
#include "graphs/model/script_graph.h"
#include "graphs/model/script_source.h"

namespace hotops::graphs {
namespace {

/// libtorch saves a constant in oneDNN's layout as a call without the data.
bool lost_its_weights(const Archive& archive) {
  return std::ranges::any_of(archive.records("code/"), [&](const std::string& record) {
    return record.ends_with(".py") &&
           std::ranges::count(source::operator_calls(archive.text(record)),
                              "prim::ConstantMKLDNNTensor") > 0;
  });
}

}  // namespace

Script load_script(const std::filesystem::path& path, std::optional<c10::Device> device) {
  return reading(path, [&] { return load_script(Archive(path), device); });
}

Script load_script(const Archive& archive, std::optional<c10::Device> device) {
  check_is_script(archive.format());
  archive.verify_checksums();
  constexpr std::string_view kExtra = "extra/";
  torch::jit::ExtraFilesMap extra_files;
  for (const std::string& name : archive.records(kExtra)) extra_files[name.substr(kExtra.size())];
  try {
    const auto module = torch::jit::load(archive.file().path().string(), device, extra_files);
    // The loader of flatbuffers ignores the device, and its tensors point into a buffer that lives
    // only as long as this handle to the module.
    if (archive.format() == Format::kFlatbuffer) copy_tensors(module, device.value_or(at::kCPU));
    return {module, std::move(extra_files)};
  } catch (const std::exception& error) {
    if (lost_its_weights(archive)) {
      refuse("was saved after torch.jit.optimize_for_inference, which leaves the weights of ",
             "convolutions out of the file; save the model before that step");
    }
    const std::vector<std::string> missing = missing_from_script(archive);
    if (!missing.empty()) refuse_missing(missing);
    refuse("libtorch cannot load it: ", cause(error));
  }
}

std::vector<std::string> missing_from_script(const Archive& archive) {
  std::set<std::string> missing;
  for (const std::string& record : archive.records("code/")) {
    if (!record.ends_with(".py")) continue;
    const std::string code = archive.text(record);
    for (const std::string& name : source::operator_calls(code)) {
      if (name.starts_with("aten::") || name.starts_with("prim::")) continue;
      if (torch::jit::getAllOperatorsFor(c10::Symbol::fromQualString(name)).empty()) {
        missing.insert(name);
      }
    }
    for (const std::string& name : source::native_classes(code)) {
      if (!torch::getCustomClass("__torch__." + name)) missing.insert(name);
    }
  }
  return {missing.begin(), missing.end()};
}

}  // namespace hotops::graphs
