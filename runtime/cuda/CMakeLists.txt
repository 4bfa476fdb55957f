lockstep_library(gpu SOURCES kernel_set.cc loader.cc PUBLIC lockstep_device PRIVATE ${CMAKE_DL_LIBS})
if(NOT LOCKSTEP_HAS_CUDA)
  return()
endif()

# The text that NVRTC gets before each generated kernel, as one string literal.
set(prelude ${CMAKE_CURRENT_BINARY_DIR}/rowwise/prelude.inc)
set(parts runtime/rowwise/scalar_functions.h runtime/cuda/rowwise/arguments.h
          runtime/cuda/rowwise/prelude.cuh)
list(TRANSFORM parts PREPEND ${PROJECT_SOURCE_DIR}/)
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/rowwise)
add_custom_command(
  OUTPUT ${prelude}
  COMMAND sh -c [[(echo 'R"text(' && cat "$@" && echo ')text"') > "$0"]] ${prelude} ${parts}
  DEPENDS ${parts}
  VERBATIM)

# From a rowwise call to machine code, without a GPU. Whoever links it adds NVRTC, or a stand-in.
add_library(lockstep_cuda_source STATIC
  rowwise/form.cc rowwise/nvrtc.cc rowwise/source.cc rowwise/statements.cc ${prelude})
set_target_properties(lockstep_cuda_source PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(lockstep_cuda_source SYSTEM PRIVATE ${LOCKSTEP_CUDA_INCLUDES})
target_link_libraries(lockstep_cuda_source PUBLIC lockstep_device absl::str_format ${CMAKE_DL_LIBS})

# All else that needs no nvcc. The tests link these same objects with their stand-ins.
add_library(lockstep_cuda_host OBJECT
  cublas_products.cc cuda_device.cc hopper_check.cc kernels/linear.cc kernels/product.cc
  kernels/runs.cc module.cc nccl_transport.cc rowwise/libraries.cc rowwise/rowwise_kernels.cc
  staging.cc watchdog.cc)
set_target_properties(lockstep_cuda_host PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(lockstep_cuda_host SYSTEM PUBLIC ${LOCKSTEP_CUDA_INCLUDES})
target_link_libraries(lockstep_cuda_host PUBLIC lockstep_cuda_source Threads::Threads)
target_link_options(lockstep_cuda_host INTERFACE
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

lockstep_compile_kernels(objects
  attention elementwise experts head lookup movement optimizer reference_attention
  reference_attention_backward reference_product rotary sampling slabs)
if(LOCKSTEP_CUTLASS_INCLUDE)
  target_sources(lockstep_cuda_host PRIVATE kernels/hopper/dispatch.cc kernels/hopper/variants.cc)
  lockstep_compile_kernels(objects hopper/attention_backward hopper/attention_forward
                           hopper/head_products hopper/linear_products)
else()
  target_sources(lockstep_cuda_host PRIVATE kernels/hopper/absent.cc)
endif()
add_library(lockstep_cuda MODULE ${objects})
set_target_properties(lockstep_cuda PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
target_link_libraries(lockstep_cuda PRIVATE lockstep_cuda_host ${LOCKSTEP_CUDART} ${LOCKSTEP_CUBLASLT}
                      ${LOCKSTEP_NCCL} ${LOCKSTEP_NVRTC} ${CMAKE_DL_LIBS} rt)
if(NOT LOCKSTEP_SANITIZERS)
  target_link_options(lockstep_cuda PRIVATE LINKER:--no-undefined)
endif()
# Whatever may load the module has it built.
add_dependencies(lockstep_gpu lockstep_cuda)
