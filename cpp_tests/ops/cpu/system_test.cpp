// What the CPU kernels take from the system: an instruction set and huge pages.
#include <ATen/Version.h>
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

#include "ops/common/cpu/huge_pages.h"
#include "ops/common/cpu/isa.h"

namespace hotops::ops::cpu {
namespace {

TEST(CpuIsa, FollowsTorchAndItsEnvironmentVariable) {
  const char* setting = std::getenv("ATEN_CPU_CAPABILITY");
  if (setting == nullptr) {
    EXPECT_EQ(chosen_isa(), supported_isa()) << "torch has " << at::get_cpu_capability();
  } else if (std::string(setting) == "default") {
    EXPECT_EQ(chosen_isa(), Isa::kBaseline);
  } else {
    EXPECT_LE(chosen_isa(), supported_isa());
  }
}

/// Advises a fresh mapping, and asks the kernel whether its middle is marked for huge pages.
bool gets_huge_pages(size_t bytes) {
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  advise_huge_pages(data, bytes);
  const uintptr_t middle = reinterpret_cast<uintptr_t>(data) + bytes / 2;
  std::ifstream maps("/proc/self/smaps");
  bool inside = false;
  bool marked = false;
  for (std::string line; std::getline(maps, line);) {
    uintptr_t begin = 0;
    uintptr_t end = 0;
    char dash = 0;
    if (std::istringstream(line) >> std::hex >> begin >> dash >> end && dash == '-') {
      inside = begin <= middle && middle < end;
    }
    if (inside && line.starts_with("VmFlags:")) marked = line.find(" hg") != std::string::npos;
  }
  munmap(data, bytes);
  return marked;
}

TEST(CpuHugePages, AreAskedForLargeResultsUnlessTurnedOff) {
  if (!std::filesystem::exists("/sys/kernel/mm/transparent_hugepage/khugepaged")) {
    GTEST_SKIP() << "this system has no transparent huge pages";
  }
  setenv("HOTOPS_HUGE_PAGES", "0", 1);
  EXPECT_FALSE(gets_huge_pages(16 << 20));
  unsetenv("HOTOPS_HUGE_PAGES");
  EXPECT_TRUE(gets_huge_pages(16 << 20));
  EXPECT_FALSE(gets_huge_pages(3 << 20));
}

}  // namespace
}  // namespace hotops::ops::cpu
