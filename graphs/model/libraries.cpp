// Loads other people's operator libraries.
#include <dlfcn.h>
#include <elf.h>

#include "graphs/common/input_file.h"
#include "graphs/model/runtime.h"
#include "hotops/model.h"

namespace hotops::graphs {
namespace {

constexpr std::string_view kPythonBindings = "libtorch_python.so";

template <typename Record>
Record read_elf_record(const InputFile& file, uint64_t table, uint64_t index = 0) {
  Record record{};
  FileStream(file, table + index * sizeof record).read(&record, sizeof record);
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
      const std::string name = FileStream(file, strings.sh_offset + entry.d_un.d_val).text(64, "");
      return name.substr(0, name.find('\0'));
    }
  }
  return "";
}

/// Torch's extension builder links every library to torch's Python bindings, which do not load
/// without Python. Operator libraries such as torchvision's call nothing in them, so an empty
/// library with the same SONAME will do.
void load_python_bindings_stub() {
  const std::filesystem::path folder = folder_of_library(&kPythonBindings);  // this library's
  ::dlopen((folder / HOTOPS_PYTHON_STUB).c_str(), RTLD_NOW);
}

/// Empty on success.
std::string try_loading(const std::filesystem::path& path) {
  return ::dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW) ? "" : ::dlerror();
}

}  // namespace

void load_library(const std::filesystem::path& path) {
  reading(path, [&] {
    const InputFile file(path);
    // We link hotops, and a second copy would abort the process as it registers its operators.
    if (checked_soname(file).starts_with("libhotops.so")) return;
    load_umbrella_library();
    std::string problem = try_loading(path);
    if (problem.find(kPythonBindings) != std::string::npos) {
      load_python_bindings_stub();
      problem = try_loading(path);
    }
    if (problem.empty()) return;
    refuse("cannot load: ", problem,
           problem.find("undefined symbol") == std::string::npos
               ? ""
               : "; it may need Python, or be built for another version of torch");
  });
}

}  // namespace hotops::graphs
