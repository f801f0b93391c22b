// Like a server that only runs saved models, this names nothing of hotops. It prints whether the
// linker kept our library, whose loading registers the operators, and libtorch.so, without which
// an AOTInductor package does not load.
#include <dlfcn.h>

#include <cstdio>

int main() {
  const auto is_loaded = [](const char* name) { return dlopen(name, RTLD_LAZY | RTLD_NOLOAD); };
  std::puts(is_loaded("libhotops.so") && is_loaded("libtorch.so") ? "kept" : "dropped");
}
