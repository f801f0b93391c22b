#include "ops/common/cpu/huge_pages.h"

#include <sys/mman.h>

#include <cstdlib>
#include <memory>
#include <string_view>

namespace hotops::ops::cpu {

void advise_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr size_t kHugePage = size_t{2} << 20;
  if (bytes < 2 * kHugePage) return;
  const char* setting = std::getenv("HOTOPS_HUGE_PAGES");
  if (setting != nullptr && std::string_view(setting) == "0") return;

  // Only whole pages inside the result, since its neighbours are not ours. A refusal is harmless.
  std::align(kHugePage, kHugePage, data, bytes);
  madvise(data, bytes - bytes % kHugePage, MADV_HUGEPAGE);
#endif
}

}  // namespace hotops::ops::cpu
