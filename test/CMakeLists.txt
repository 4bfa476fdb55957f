find_package(GTest CONFIG REQUIRED GLOBAL)
include(GoogleTest)
find_program(MPIEXEC_EXECUTABLE mpiexec REQUIRED DOC "Open MPI's launcher")

add_subdirectory(support)
add_subdirectory(runtime)
add_subdirectory(benchmarks)
add_subdirectory(fuzz)

if(LOCKSTEP_BUILD_COMPILER)
  add_subdirectory(compiler)
  add_subdirectory(lit)
endif()
add_subdirectory(cuda)
