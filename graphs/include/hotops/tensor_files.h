// Reads and writes .npy, .npz, .safetensors and torch.save files.
#pragma once

#include <ATen/core/ivalue.h>

#include <filesystem>
#include <optional>
#include <string>

#include "hotops/errors.h"

namespace hotops::graphs {

/// Returns a CPU tensor, or a dictionary, tuple or list of them; with `key`, only that entry. The
/// format is told by content. Throws InputError.
c10::IValue read_tensor_file(const std::filesystem::path& path,
                             const std::optional<std::string>& key = std::nullopt);

/// Writes the whole file or nothing, in the format of its extension. A .pt file keeps the nesting
/// of `result`; .npz and .safetensors hold its outputs under the names that `flatten` gives.
/// Throws InputError.
void write_tensor_file(const std::filesystem::path& path, const c10::IValue& result);

}  // namespace hotops::graphs
