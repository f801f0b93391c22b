// One loader and one inspector per model format. Errors give the cause without the file's name.
#pragma once

#include <string>
#include <vector>

#include "graphs/common/archive.h"
#include "hotops/inspect.h"
#include "hotops/model.h"

namespace hotops::graphs {

/// Makes one method of a loaded module ready for inference, changing the module in place.
Model::Loaded prepare_method(const torch::jit::Module& module, const ModelOptions& options);
Model::Loaded load_script_method(const Archive& archive, ModelOptions options);
Model::Loaded load_package(const Archive& archive, const ModelOptions& options);

ModelInfo inspect_script(const Archive& archive);
ModelInfo inspect_package(const Archive& archive);

// The refusals that the formats share.
void check_is_script(Format format);
[[noreturn]] void refuse_missing(const std::vector<std::string>& operators);
[[noreturn]] void refuse_method(const std::string& method, const std::vector<std::string>& methods);

}  // namespace hotops::graphs
