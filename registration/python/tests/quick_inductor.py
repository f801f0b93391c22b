"""Inductor's settings for tests that let it generate code."""

# Probing instruction sets would take minutes, and a header that is used once is not worth
# precompiling.
QUICK_INDUCTOR = {
    "cpp.vec_isa_ok": False,
    "cpp_cache_precompile_headers": False,
    "aot_inductor.precompile_headers": False,
}
