hotops_sources(
  HOST route.cpp scan.cpp stock.cpp
  PLANS cuda/plan.cpp
  CPU cpu/engine.cpp cpu/scan.cpp cpu/worker.cpp
  PER_ISA cpu/sum.cpp
  CUDA cuda/scan.cu)
