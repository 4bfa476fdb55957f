lockstep_library(gpu SOURCES kernel_set.cc loader.cc PUBLIC lockstep_device PRIVATE ${CMAKE_DL_LIBS})
if(NOT LOCKSTEP_HAS_CUDA)
  return()
endif()

# All that needs no nvcc. The tests link these same objects with their stand-ins.
add_library(lockstep_cuda_host OBJECT
  cublas_products.cc cuda_device.cc hopper_check.cc kernels/linear.cc kernels/product.cc
  kernels/runs.cc module.cc nccl_transport.cc staging.cc watchdog.cc)
set_target_properties(lockstep_cuda_host PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(lockstep_cuda_host SYSTEM PUBLIC ${LOCKSTEP_CUDA_INCLUDES})
target_link_libraries(lockstep_cuda_host PUBLIC lockstep_device Threads::Threads)
target_link_options(lockstep_cuda_host INTERFACE
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

lockstep_compile_kernels(objects
  attention elementwise head lookup movement norm optimizer reference_attention
  reference_attention_backward reference_product rotary)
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
                      ${LOCKSTEP_NCCL} ${CMAKE_DL_LIBS} rt)
if(NOT LOCKSTEP_SANITIZERS)
  target_link_options(lockstep_cuda PRIVATE LINKER:--no-undefined)
endif()
# Whatever may load the module has it built.
add_dependencies(lockstep_gpu lockstep_cuda)
