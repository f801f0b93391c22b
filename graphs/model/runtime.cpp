#include "graphs/model/runtime.h"

#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <dlfcn.h>
#include <elf.h>
#include <glob.h>

#include <algorithm>
#include <mutex>

#include "graphs/common/input_file.h"
#include "hotops/model.h"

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

template <typename Record>
Record read_elf_record(const InputFile& file, uint64_t table, uint64_t index = 0) {
  Record record{};
  ByteStream(file, table + index * sizeof record).read(&record, sizeof record);
  return record;
}

/// The library's name for itself, or "". Refuses what would crash the dynamic linker.
std::string checked_soname(const InputFile& file) {
  if (!file.head().starts_with(ELFMAG "\2")) refuse("is not a 64-bit shared library");
  const auto header = read_elf_record<Elf64_Ehdr>(file, 0);
  for (int i = 0; i < header.e_shnum; ++i) {  // They come last, so this also finds a truncation.
    const auto section = read_elf_record<Elf64_Shdr>(file, header.e_shoff, i);
    if (section.sh_type != SHT_DYNAMIC) continue;
    for (uint64_t j = 0; j < section.sh_size / sizeof(Elf64_Dyn); ++j) {
      const auto entry = read_elf_record<Elf64_Dyn>(file, section.sh_offset, j);
      if (entry.d_tag != DT_SONAME) continue;
      const auto strings = read_elf_record<Elf64_Shdr>(file, header.e_shoff, section.sh_link);
      const std::string name = ByteStream(file, strings.sh_offset + entry.d_un.d_val).text(64, "");
      return name.substr(0, name.find('\0'));
    }
  }
  return "";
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

std::filesystem::path torch_library_folder() {
  Dl_info info{};
  ::dladdr(::dlsym(RTLD_DEFAULT, "aoti_torch_abi_version"), &info);
  return std::filesystem::path(info.dli_fname ? info.dli_fname : "").parent_path();
}

void load_umbrella_library() {
  ::dlopen((torch_library_folder() / "libtorch.so").c_str(), RTLD_NOW | RTLD_GLOBAL);
}

void load_library(const std::filesystem::path& path) {
  reading(path, [&] {
    // We link hotops, and a second copy would abort the process as it registers its operators.
    if (checked_soname(InputFile(path)).starts_with("libhotops.so")) return;
    load_umbrella_library();
    if (::dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW) != nullptr) return;
    const std::string reason = ::dlerror();
    refuse("cannot load: ", reason,
           reason.find("undefined symbol") == std::string::npos
               ? ""
               : "; it may need Python, or be built for another version of torch");
  });
}

}  // namespace hotops::graphs
