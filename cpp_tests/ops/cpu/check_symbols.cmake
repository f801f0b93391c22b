# Fails if OBJECTS define a visible function outside the namespace of ISA. The linker could pick that
# copy for the whole program, which would then crash on an older processor.
execute_process(COMMAND "${NM}" --demangle --defined-only ${OBJECTS} OUTPUT_VARIABLE symbols
                COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " [TW] [^\n]*" functions "${symbols}")
if(NOT functions)
  message(FATAL_ERROR "no functions in ${OBJECTS}")
endif()
list(FILTER functions EXCLUDE REGEX "hotops::ops::([a-z]+::)?cpu::${ISA}::")
if(functions)
  message(FATAL_ERROR "the ${ISA} build defines functions that others may share: ${functions}")
endif()
