hotops_sources(
  HOST activation.cpp device.cpp results.cpp switches.cpp tensors.cpp
  PLANS gpu.cpp
  PER_ISA cpu/multiply.cpp
  CUDA cuda/probe.cu)
