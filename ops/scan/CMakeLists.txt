hotops_sources(
  HOST route.cpp scan.cpp stock.cpp
  PLANS cuda/plan.cpp
  CPU cpu/cumsum.cpp cpu/engine.cpp cpu/worker.cpp
  PER_ISA cpu/sum.cpp
  CUDA cuda/cumsum.cu)
