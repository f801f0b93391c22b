// Like a server that only runs saved models, this names nothing of hotops. It prints whether the
// linker kept the library, whose loading registers the operators.
#include <dlfcn.h>

#include <cstdio>

int main() { std::puts(dlopen("libhotops.so", RTLD_LAZY | RTLD_NOLOAD) ? "kept" : "dropped"); }
