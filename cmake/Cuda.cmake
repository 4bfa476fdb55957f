# Finds the CUDA Toolkit and NCCL, and sets LOCKSTEP_HAS_CUDA.
#
# nvcc is called directly. CMake's own CUDA language would hand it the C++ compiler's flags, and
# before 3.25.2 does not know its C++20.

set(LOCKSTEP_HAS_CUDA OFF)
if(NOT LOCKSTEP_BUILD_CUDA)
  return()
endif()

find_program(LOCKSTEP_NVCC nvcc HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES bin)
cmake_path(GET LOCKSTEP_NVCC PARENT_PATH toolkit)
set(places HINTS ${toolkit}/.. ENV NCCL_HOME)
find_path(LOCKSTEP_CUDA_INCLUDE cublasLt.h ${places} PATH_SUFFIXES include)
find_path(LOCKSTEP_NCCL_INCLUDE nccl.h ${places} PATH_SUFFIXES include)
find_library(LOCKSTEP_CUDART cudart_static ${places} PATH_SUFFIXES lib64 lib)
find_library(LOCKSTEP_CUBLASLT cublasLt ${places} PATH_SUFFIXES lib64 lib)
find_library(LOCKSTEP_NCCL nccl ${places} PATH_SUFFIXES lib64 lib)
foreach(part NVCC CUDA_INCLUDE NCCL_INCLUDE CUDART CUBLASLT NCCL)
  if(NOT LOCKSTEP_${part})
    message(NOTICE "Building without the CUDA back end, as LOCKSTEP_${part} was not found.")
    return()
  endif()
endforeach()
set(LOCKSTEP_HAS_CUDA ON)
set(LOCKSTEP_CUDA_INCLUDES ${LOCKSTEP_CUDA_INCLUDE} ${LOCKSTEP_NCCL_INCLUDE})

# lockstep_compile_kernels(VARIABLE NAME ...) compiles each kernels/NAME.cu, and lists the objects.
# The assembler's report on registers goes to NAME.report, where a test reads it.
function(lockstep_compile_kernels variable)
  # --fmad=false is -ffp-contract=off. Newer chips compile the PTX when they load it.
  set(flags -std=c++20 -O3 --fmad=false --extended-lambda --expt-relaxed-constexpr
            -Werror all-warnings -Xptxas -v -Xcompiler -fPIC -I${PROJECT_SOURCE_DIR}
            -gencode arch=compute_80,code=[sm_80,sm_90,compute_80])
  set(abseil $<TARGET_PROPERTY:absl::inlined_vector,INTERFACE_INCLUDE_DIRECTORIES>)
  foreach(name IN LISTS ARGN)
    set(stem ${CMAKE_CURRENT_BINARY_DIR}/${name})
    set(source ${CMAKE_CURRENT_SOURCE_DIR}/kernels/${name}.cu)
    add_custom_command(
      OUTPUT ${stem}.o ${stem}.report
      COMMAND sh -c [["$@" 2> "$0" || ! cat "$0"]] ${stem}.report
              ${CMAKE_CXX_COMPILER_LAUNCHER} ${LOCKSTEP_NVCC} ${flags}
              "$<$<BOOL:${abseil}>:-I$<JOIN:${abseil},;-I>>" -MD -MF ${stem}.d -c ${source}
              -o ${stem}.o
      DEPENDS ${source}
      DEPFILE ${stem}.d
      COMMENT "Building CUDA object ${name}.o"
      VERBATIM COMMAND_EXPAND_LISTS)
    list(APPEND objects ${stem}.o)
  endforeach()
  set(${variable} ${objects} PARENT_SCOPE)
endfunction()
