cmake_minimum_required(VERSION 3.25)

include(cmake/Toolchain.cmake)
project(Lockstep VERSION 0.1.0 LANGUAGES C CXX)

option(LOCKSTEP_BUILD_COMPILER "Build the compiler, which needs MLIR 22" ON)
option(LOCKSTEP_BUILD_CUDA "Build the CUDA back end, if the toolkit and NCCL are found" ON)
option(LOCKSTEP_BUILD_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(LOCKSTEP_PRECOMPILE_HEADERS "With Clang, precompile the headers of libraries"
       ${PROJECT_IS_TOP_LEVEL})
set(LOCKSTEP_SANITIZERS "" CACHE STRING "Value of -fsanitize, such as address,undefined")

include(cmake/Options.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Cuda.cmake)
include(cmake/Python.cmake)
include(cmake/Targets.cmake)

add_subdirectory(common)
add_subdirectory(runtime)
add_subdirectory(models/families)

if(LOCKSTEP_BUILD_COMPILER)
  include(cmake/Mlir.cmake)
  include(cmake/Tablegen.cmake)
  add_subdirectory(dialects)
  add_subdirectory(passes)
  add_subdirectory(frontend)
  add_subdirectory(models)
  add_subdirectory(compiler)
endif()

if(PROJECT_IS_TOP_LEVEL)
  include(cmake/Install.cmake)
  if(SKBUILD)
    include(cmake/Wheel.cmake)
  else()
    include(cmake/Package.cmake)
  endif()
endif()

if(LOCKSTEP_BUILD_TESTS)
  enable_testing()
  add_subdirectory(test)
endif()

if(LOCKSTEP_PRECOMPILE_HEADERS AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang"
   AND CMAKE_GENERATOR STREQUAL "Ninja")
  include(cmake/PrecompiledHeaders.cmake)
endif()
