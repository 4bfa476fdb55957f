function(skip_cuda_test name reason)
  add_test(NAME cuda/${name} COMMAND ${CMAKE_COMMAND} -E echo "Skipped, as ${reason}.")
  set_tests_properties(cuda/${name} PROPERTIES SKIP_REGULAR_EXPRESSION "Skipped")
endfunction()

if(NOT LOCKSTEP_HAS_CUDA)
  skip_cuda_test(everything "the CUDA Toolkit or NCCL was not found")
  return()
endif()

add_test(NAME cuda/no_register_spills
         COMMAND ${CMAKE_COMMAND} -DFOLDER=${PROJECT_BINARY_DIR}/runtime/cuda
                 -DCUTLASS=${LOCKSTEP_CUTLASS_INCLUDE}
                 -P ${CMAKE_CURRENT_SOURCE_DIR}/check_registers.cmake)

add_executable(cuda_test device_test.cc gpu_runners.cc many_tiles_test.cc
               rowwise_launch_test.cc)
target_link_libraries(cuda_test PRIVATE lockstep_kernel_suite lockstep_cpu lockstep_gpu
                      GTest::gmock_main)
set_target_properties(cuda_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)
add_test(NAME cuda/kernels_on_a_real_gpu COMMAND cuda_test)
set_tests_properties(cuda/kernels_on_a_real_gpu PROPERTIES SKIP_RETURN_CODE 77)

lockstep_test(nvrtc SOURCES nvrtc_test.cc
              LIBRARIES lockstep_cuda_source lockstep_kernel_runner ${LOCKSTEP_NVRTC})

# The manual trainer without the compiler, for scripts/gpu-check.
if(LOCKSTEP_BUILD_COMPILER)
  add_executable(train_manually train_manually.cc)
  target_link_libraries(train_manually PRIVATE lockstep_console lockstep_manual)
  set_target_properties(train_manually PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)
endif()

find_package(Boost CONFIG QUIET COMPONENTS context)
if(LOCKSTEP_SANITIZERS OR NOT Boost_FOUND)
  skip_cuda_test(emulated "the emulator needs Boost.Context, which the sanitizers cannot follow")
  return()
endif()

# The back end's module once more, on stand-ins. LOCKSTEP_CUDA_MODULE makes any command load it.
add_library(emulated_cuda_objects OBJECT
  emulator/copies.cc emulator/cublas_lt.cc emulator/kernels.cc emulator/libraries.cc
  emulator/machine.cc emulator/nccl.cc emulator/nvrtc.cc emulator/runtime_api.cc
  emulator/tensor_cores.cc emulator/tensor_maps.cc emulator/threads.cc
  emulator/warpgroup_products.cc $<$<BOOL:${LOCKSTEP_CUTLASS_INCLUDE}>:emulator/hopper_kernels.cc>)
set_property(SOURCE emulator/nvrtc.cc PROPERTY COMPILE_DEFINITIONS
             LOCKSTEP_HOST_COMPILER="${CMAKE_CXX_COMPILER}"
             LOCKSTEP_GENERATED_SHIM="${CMAKE_CURRENT_SOURCE_DIR}/shim/generated.h"
             LOCKSTEP_GENERATED_FOLDER="${CMAKE_CURRENT_BINARY_DIR}/generated")
set_target_properties(emulated_cuda_objects PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(emulated_cuda_objects BEFORE PRIVATE shim)
target_compile_options(emulated_cuda_objects PRIVATE -O2 -march=native -fno-strict-aliasing
                       -fvisibility-inlines-hidden -Wno-unknown-pragmas -Wno-pass-failed)
target_link_libraries(emulated_cuda_objects PUBLIC lockstep_cuda_host Boost::context)
add_library(emulated_cuda MODULE)
target_link_libraries(emulated_cuda PRIVATE emulated_cuda_objects lockstep_cuda_host)
target_link_options(emulated_cuda PRIVATE LINKER:--no-undefined)
set_target_properties(emulated_cuda PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)
add_dependencies(cuda_test emulated_cuda)

function(test_on_the_emulator name filter)
  add_test(NAME cuda/${name} COMMAND cuda_test --gtest_filter=${filter})
  set_tests_properties(cuda/${name} PROPERTIES COST 60 ENVIRONMENT
    "LOCKSTEP_CUDA_MODULE=$<TARGET_FILE:emulated_cuda>;LOCKSTEP_EMULATED_GENERATIONS=8889")
endfunction()
test_on_the_emulator(kernels_emulated -*ManyTiles*)
test_on_the_emulator(many_tiles_emulated *ManyTiles*)

if(LOCKSTEP_CUTLASS_INCLUDE)
  add_executable(cute_layouts_test cute_layouts_test.cc)
  target_include_directories(cute_layouts_test SYSTEM PRIVATE ${LOCKSTEP_CUTLASS_INCLUDE}
                             ${LOCKSTEP_CUDA_INCLUDES} ${LOCKSTEP_CUDA_INCLUDE}/cccl)
  target_link_libraries(cute_layouts_test PRIVATE lockstep_headers GTest::gmock_main)
  set_target_properties(cute_layouts_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)
  add_test(NAME cuda/hopper_layouts COMMAND cute_layouts_test)
  # Other builds use it, so the compiler and clang-tidy check it here too.
  add_library(hopper_absent OBJECT ${PROJECT_SOURCE_DIR}/runtime/cuda/kernels/hopper/absent.cc)
  target_link_libraries(hopper_absent PRIVATE lockstep_cuda_host)
else()
  skip_cuda_test(hopper "CUTLASS was not found")
endif()

if(LOCKSTEP_BUILD_COMPILER)
  lockstep_test(cuda_training SOURCES custom_model_test.cc gpu_plan_test.cc nccl_test.cc
                random_models_test.cc sampling_test.cc training_test.cc
                LIBRARIES lockstep_draws)
  target_compile_definitions(cuda_training_test PRIVATE
                             LOCKSTEP_EMULATOR="$<TARGET_FILE:emulated_cuda>"
                             LOCKSTEP_MPIRUN="${MPIEXEC_EXECUTABLE}")
  add_dependencies(cuda_training_test custom_model emulated_cuda)
  if(LOCKSTEP_CUTLASS_INCLUDE)
    target_sources(cuda_training_test PRIVATE hopper_training_test.cc)
  endif()
endif()

add_subdirectory(bundle)
