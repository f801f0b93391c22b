# Under pip, the libtorch to build against is that of the Python that pip installs into.

execute_process(
  COMMAND "${Python_EXECUTABLE}" -c
          "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
  OUTPUT_VARIABLE _torch_dir OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE _failed ERROR_QUIET)
if(_failed)
  message(FATAL_ERROR "hotops is built for the torch that you use, and this build cannot see one. "
                      "Run `pip install torch scikit-build-core`, then install hotops with "
                      "`pip install --no-build-isolation`.")
endif()
set(Libtorch_CONFIG_DIR "${_torch_dir}/share/cmake/Torch" CACHE PATH "" FORCE)
