find_package(GTest CONFIG REQUIRED GLOBAL)
include(GoogleTest)
find_program(MPIEXEC_EXECUTABLE mpiexec REQUIRED DOC "Open MPI's launcher")

add_subdirectory(support)
add_subdirectory(runtime)
add_subdirectory(benchmarks)
add_subdirectory(fuzz)

set(check_includes ${PROJECT_SOURCE_DIR}/scripts/check_includes.py)
add_test(NAME includes/point_down COMMAND ${check_includes})
file(CONFIGURE OUTPUT upward/runtime/plan/executor.h CONTENT "#include \"runtime/train/trainer.h\"")
add_test(NAME includes/one_that_points_up_is_named
         COMMAND ${check_includes} ${CMAKE_CURRENT_BINARY_DIR}/upward)
set_tests_properties(includes/one_that_points_up_is_named PROPERTIES
                     PASS_REGULAR_EXPRESSION "executor.h:1: runtime/plan/ may not include")

if(LOCKSTEP_BUILD_COMPILER)
  add_subdirectory(compiler)
  add_subdirectory(faults)
  add_subdirectory(lit)
endif()
add_subdirectory(cuda)
