# The programs of the GPU check. pack.py reads from the build how they and the module are made.
add_library(cuda_benchmark_objects OBJECT
  benchmark/bits.cc benchmark/cases.cc benchmark/gpu.cc benchmark/main.cc)
target_link_libraries(cuda_benchmark_objects PUBLIC lockstep_cuda_host)

# The module exports only its entry, so the benchmark links the same objects and libraries.
get_target_property(kernel_objects lockstep_cuda SOURCES)
get_target_property(kernel_libraries lockstep_cuda LINK_LIBRARIES)
list(FILTER kernel_objects INCLUDE REGEX "\\.o$")
set_source_files_properties(${kernel_objects} PROPERTIES GENERATED ON)
add_executable(cuda_benchmark ${kernel_objects})
target_link_libraries(cuda_benchmark PRIVATE cuda_benchmark_objects ${kernel_libraries})
add_dependencies(cuda_benchmark lockstep_cuda)
set_target_properties(cuda_benchmark PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)

if(TARGET emulated_cuda_objects)
  add_executable(emulated_cuda_benchmark)
  target_link_libraries(emulated_cuda_benchmark PRIVATE cuda_benchmark_objects
                        emulated_cuda_objects lockstep_cuda_host)
  set_target_properties(emulated_cuda_benchmark PROPERTIES
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)
  # Its calls are written by hand, and must keep up with the kernels' operands.
  add_test(NAME cuda/benchmark_emulated COMMAND emulated_cuda_benchmark check models=small)
  set_tests_properties(cuda/benchmark_emulated PROPERTIES
                       ENVIRONMENT LOCKSTEP_EMULATED_GENERATIONS=9)
endif()

find_package(Python3 3.11 QUIET COMPONENTS Interpreter)
if(Python3_FOUND)
  add_test(NAME cuda/gpu_check_runner
           COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/runner_test.py)
endif()
