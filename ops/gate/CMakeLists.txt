hotops_sources(
  HOST gate.cpp stock.cpp
  CPU cpu/gate.cpp
  PER_ISA cpu/kernels.cpp
  CUDA cuda/gate.cu)
