#include "graphs/model/runtime.h"

#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <dlfcn.h>
#include <glob.h>

#include <algorithm>
#include <mutex>

#include "graphs/common/text.h"

namespace hotops::graphs {
namespace {

/// The graph executor compiles fused GPU kernels with NVRTC. In a wheel, NVRTC cannot find its own
/// builtins, nor cuDNN NVRTC, unless they are already loaded, as `import torch` sees to.
void load_nvrtc_from_wheels() {
  for (const char* name : {"libnvrtc-builtins.so.*", "libnvrtc.so.*"}) {
    glob_t found{};
    const std::filesystem::path pattern = torch_library_folder() / "../../nvidia/*/lib" / name;
    ::glob(pattern.c_str(), 0, nullptr, &found);
    for (size_t i = 0; i < found.gl_pathc; ++i) ::dlopen(found.gl_pathv[i], RTLD_LAZY);
    ::globfree(&found);
  }
}

}  // namespace

std::vector<c10::Device> available_devices() {
  std::vector<c10::Device> devices = {at::kCPU};
  const int gpus = at::hasCUDA() ? at::detail::getCUDAHooks().deviceCount() : 0;
  for (int i = 0; i < gpus; ++i) devices.emplace_back(at::kCUDA, static_cast<c10::DeviceIndex>(i));
  return devices;
}

c10::Device choose_device(const std::optional<c10::Device>& wanted) {
  if (wanted ? wanted->is_cpu() : !at::hasCUDA()) return at::kCPU;
  c10::Device device = wanted.value_or(at::kCUDA);
  if (device.is_cuda() && !device.has_index() && at::hasCUDA()) {
    device = c10::impl::VirtualGuardImpl(at::kCUDA).getDevice();
  }
  const std::vector<c10::Device> devices = available_devices();
  if (std::ranges::find(devices, device) == devices.end()) {
    refuse("there is no device ", device, "; this process has ", c10::Join(", ", devices));
  }
  static std::once_flag once;
  std::call_once(once, load_nvrtc_from_wheels);
  at::globalContext().lazyInitDevice(at::kCUDA);
  return device;
}

void synchronize(c10::Device device) {
  if (device.is_cpu()) return;
  const c10::impl::VirtualGuardImpl backend(device.type());
  backend.synchronizeDevice(device.has_index() ? device.index() : backend.getDevice().index());
}

std::set<std::string> registered_operators() {
  std::set<std::string> names;
  for (const auto& name : c10::Dispatcher::singleton().getAllOpNames()) names.insert(name.name);
  return names;
}

std::filesystem::path folder_of_library(const void* address) {
  Dl_info info{};
  ::dladdr(address, &info);
  return std::filesystem::path(info.dli_fname ? info.dli_fname : "").parent_path();
}

std::filesystem::path torch_library_folder() {
  return folder_of_library(::dlsym(RTLD_DEFAULT, "aoti_torch_abi_version"));
}

void load_umbrella_library() {
  ::dlopen((torch_library_folder() / "libtorch.so").c_str(), RTLD_NOW | RTLD_GLOBAL);
}

}  // namespace hotops::graphs
