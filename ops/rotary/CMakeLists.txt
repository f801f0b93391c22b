hotops_sources(
  HOST rotary.cpp route.cpp stock.cpp
  CPU cpu/rotary.cpp
  PER_ISA cpu/kernels.cpp
  CUDA cuda/rotary.cu)
