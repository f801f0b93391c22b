#pragma once

#include <cstddef>

namespace hotops::ops::cpu {

/// Asks the system to back a fresh result with huge pages: faulting in small ones costs several
/// times as much as computing it. Does nothing below 4 MiB, or with HOTOPS_HUGE_PAGES=0 in the
/// environment.
void advise_huge_pages(void* data, size_t bytes);

}  // namespace hotops::ops::cpu
