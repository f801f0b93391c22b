#include "graphs/model/script.h"

#include <ATen/core/class_type.h>
#include <torch/csrc/jit/runtime/operator.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/custom_class.h>

#include <set>

#include "graphs/model/formats.h"
#include "graphs/model/script_source.h"

namespace hotops::graphs {

Script load_script(const std::filesystem::path& path, std::optional<c10::Device> device) {
  return reading(path, [&] { return load_script(Archive(path), device); });
}

Script load_script(const Archive& archive, std::optional<c10::Device> device) {
  if (archive.format() != Format::kTorchScript) refuse_model_format(archive.format());
  archive.verify_checksums();
  constexpr std::string_view kExtra = "extra/";
  torch::jit::ExtraFilesMap extra_files;
  for (const std::string& name : archive.records(kExtra)) extra_files[name.substr(kExtra.size())];
  try {
    const auto module = torch::jit::load(archive.file().path().string(), device, extra_files);
    return {module, std::move(extra_files)};
  } catch (const std::exception& error) {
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
