// TorchScript archives.
#pragma once

#include <torch/csrc/jit/api/module.h>

#include <filesystem>

#include "graphs/model/archive.h"
#include "hotops/inspect.h"
#include "hotops/model.h"

namespace hotops::graphs {

struct Script {
  torch::jit::Module module;
  torch::jit::ExtraFilesMap extra_files;  ///< all that the archive has
};

/// The module as it was saved, with its tensors on `device`. Any other kind of file, and a missing
/// operator, get an InputError that says so.
Script load_script(const std::filesystem::path& path, c10::Device device);

Model::Loaded load_script_method(const ModelArchive& archive, const ModelOptions& options);

ModelInfo inspect_script(const ModelArchive& archive);

}  // namespace hotops::graphs
