# Finds MLIR for the compiler. Nothing under runtime/ links lockstep_mlir.

find_package(MLIR REQUIRED CONFIG HINTS /usr/lib/llvm-22/lib/cmake/mlir)
if(NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR "Lockstep needs MLIR 22, but found ${LLVM_PACKAGE_VERSION}. Set MLIR_DIR.")
endif()

add_library(lockstep_mlir INTERFACE IMPORTED)
target_include_directories(lockstep_mlir SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
# The passes take milliseconds to run and minutes to optimize.
target_compile_options(lockstep_mlir INTERFACE -O1)
target_link_libraries(lockstep_mlir INTERFACE MLIRIR MLIRFuncDialect MLIRPass)
