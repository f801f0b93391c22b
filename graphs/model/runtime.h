// Devices, and the libraries that the process needs for them.
#pragma once

#include <c10/core/Device.h>

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace hotops::graphs {

/// The CPU, then each GPU.
std::vector<c10::Device> available_devices();

/// Checks that `wanted` exists and gives it an index; by default CUDA when there is one.
c10::Device choose_device(const std::optional<c10::Device>& wanted);

/// Waits for all work on the device.
void synchronize(c10::Device device);

/// The names in the dispatcher, without overloads.
std::set<std::string> registered_operators();

/// Where the shared library that holds `address` was loaded from.
std::filesystem::path folder_of_library(const void* address);

/// Where libtorch's libraries were loaded from.
std::filesystem::path torch_library_folder();

/// Loads libtorch.so, which packages and operator libraries link without saying where it is.
void load_umbrella_library();

}  // namespace hotops::graphs
