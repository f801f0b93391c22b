hotops_sources(
  HOST conv.cpp geometry.cpp max_pool.cpp nonlinearity.cpp on_cpu.cpp route.cpp stock.cpp
  CPU cpu/convolve.cpp cpu/windows.cpp
  PER_ISA cpu/kernels.cpp)
