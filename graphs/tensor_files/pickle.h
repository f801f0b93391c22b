// libtorch's unpickler, fed from an Archive.
#pragma once

#include <torch/csrc/jit/serialization/unpickler.h>

#include <functional>
#include <string>

namespace hotops::graphs {

/// Unpickles onto the CPU. `read_storage` gets the key of each tensor's record.
c10::IValue unpickle(std::string_view bytes, torch::jit::TypeResolver resolve_class,
                     torch::jit::ObjLoader load_object,
                     std::function<at::DataPtr(const std::string&)> read_storage);

}  // namespace hotops::graphs
