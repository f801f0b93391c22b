hotops_sources(HOST activation.cpp device.cpp tensors.cpp PLANS gpu.cpp CUDA cuda/probe.cu)
