find_program(LOCKSTEP_LIT NAMES lit llvm-lit HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)

file(GLOB_RECURSE lit_tests RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *.mlir)
foreach(lit_test IN LISTS lit_tests)
  add_test(NAME lit/${lit_test}
           COMMAND ${LOCKSTEP_LIT} --verbose ${CMAKE_CURRENT_SOURCE_DIR}/${lit_test}
                   --param tools=${CMAKE_RUNTIME_OUTPUT_DIRECTORY}:${LLVM_TOOLS_BINARY_DIR}
                   --param scratch=${CMAKE_CURRENT_BINARY_DIR}/${lit_test})
endforeach()
