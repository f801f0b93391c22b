# The kernels are templates, which each operator compiles for its own sources and epilogue.
hotops_sources(PLANS plan.cpp)
