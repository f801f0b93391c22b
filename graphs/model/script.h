// TorchScript archives.
#pragma once

#include <torch/csrc/jit/api/module.h>

#include <filesystem>

#include "graphs/common/archive.h"

namespace hotops::graphs {

struct Script {
  torch::jit::Module module;
  torch::jit::ExtraFilesMap extra_files;  ///< all that the archive has
};

/// The module as it was saved, with its tensors on `device` or else where they were. Any other kind
/// of file, and a missing operator, get an InputError that says so.
Script load_script(const std::filesystem::path& path, std::optional<c10::Device> device);
/// The same, but errors do not name the file.
Script load_script(const Archive& archive, std::optional<c10::Device> device);

/// The operators and classes that the archive's code names and no loaded library provides.
std::vector<std::string> missing_from_script(const Archive& archive);

}  // namespace hotops::graphs
