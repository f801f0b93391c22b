// Loads other people's operator libraries.
#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstddef>

#include "graphs/common/input_file.h"
#include "graphs/model/runtime.h"
#include "hotops/model.h"

namespace hotops::graphs {
namespace {

constexpr std::string_view kPythonBindings = "libtorch_python.so";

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

/// Torch's extension builder links every library to torch's Python bindings, which do not load
/// without Python. Operator libraries such as torchvision's call nothing in them, so an empty
/// library of that name will do. It exists only in memory, where no other program can pick it up.
void load_empty_python_bindings(Elf64_Ehdr like) {
  struct Image {
    Elf64_Ehdr header;
    std::array<Elf64_Phdr, 3> segments;
    std::array<Elf64_Dyn, 4> dynamic;
    Elf64_Sym no_symbol;
    std::array<char, kPythonBindings.size() + 1> name;
  } image{};
  image.header = like;
  image.header.e_phoff = offsetof(Image, segments);
  image.header.e_phnum = image.segments.size();
  image.header.e_entry = image.header.e_shoff = image.header.e_shnum = image.header.e_shstrndx = 0;
  const auto segment = [](Elf64_Word type, uint64_t at, uint64_t size) {
    const auto page = static_cast<uint64_t>(::sysconf(_SC_PAGESIZE));
    return Elf64_Phdr{type, PF_R | PF_W, at, at, at, size, size, type == PT_LOAD ? page : 8};
  };
  image.segments = {segment(PT_LOAD, 0, sizeof image),
                    segment(PT_DYNAMIC, offsetof(Image, dynamic), sizeof image.dynamic),
                    segment(PT_GNU_STACK, 0, 0)};
  image.dynamic = {{{DT_STRTAB, {offsetof(Image, name)}},
                    {DT_SYMTAB, {offsetof(Image, no_symbol)}},
                    {DT_SONAME, {0}},
                    {DT_NULL, {0}}}};
  kPythonBindings.copy(image.name.data(), kPythonBindings.size());
  const int file = ::memfd_create("empty", MFD_CLOEXEC);  // Kept open: its path names the library.
  if (::write(file, &image, sizeof image) == sizeof image) {
    ::dlopen(c10::str("/proc/self/fd/", file).c_str(), RTLD_NOW);
  }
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
      load_empty_python_bindings(read_elf_record<Elf64_Ehdr>(file, 0));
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
