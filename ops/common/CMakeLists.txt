hotops_sources(HOST activation.cpp device.cpp tensors.cpp CUDA cuda/probe.cu)
