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
find_library(LOCKSTEP_NVRTC nvrtc ${places} PATH_SUFFIXES lib64 lib)
find_library(LOCKSTEP_NCCL nccl ${places} PATH_SUFFIXES lib64 lib)
foreach(part NVCC CUDA_INCLUDE NCCL_INCLUDE CUDART CUBLASLT NVRTC NCCL)
  if(NOT LOCKSTEP_${part})
    message(NOTICE "Building without the CUDA back end, as LOCKSTEP_${part} was not found.")
    return()
  endif()
endforeach()
set(LOCKSTEP_HAS_CUDA ON)
set(LOCKSTEP_CUDA_INCLUDES ${LOCKSTEP_CUDA_INCLUDE} ${LOCKSTEP_NCCL_INCLUDE})

# scripts/install-cutlass puts it in the last of these places.
find_path(LOCKSTEP_CUTLASS_INCLUDE cute/arch/mma_sm90_gmma.hpp
          HINTS ENV CUTLASS_HOME $ENV{HOME}/.cache/lockstep/cutlass-4.2.0.0/cutlass_library/source
          PATH_SUFFIXES include)
if(NOT LOCKSTEP_CUTLASS_INCLUDE)
  message(NOTICE "Building without the Hopper kernels, as CUTLASS was not found. H100s will be slow.")
endif()

# --fmad=false is -ffp-contract=off.
set(LOCKSTEP_NVCC_FLAGS -std=c++20 -O3 --fmad=false --extended-lambda --expt-relaxed-constexpr
    -Werror all-warnings -Xptxas -v -Xcompiler -fPIC)
# Newer chips compile the PTX when they load it. Hopper's own instructions are in no other chip.
set(LOCKSTEP_NVCC_REFERENCE -gencode arch=compute_80,code=[sm_80,sm_90,compute_80])
set(LOCKSTEP_NVCC_HOPPER -gencode arch=compute_90a,code=sm_90a)

# lockstep_compile_kernels(VARIABLE NAME ...) compiles each kernels/NAME.cu, and adds the objects to
# the list. The assembler's report on registers goes to NAME.report, where a test reads it. ccache goes
# by the files that were included, as its preprocessor sees the code for only one chip.
function(lockstep_compile_kernels variable)
  set(abseil $<TARGET_PROPERTY:absl::inlined_vector,INTERFACE_INCLUDE_DIRECTORIES>)
  foreach(name IN LISTS ARGN)
    set(chips ${LOCKSTEP_NVCC_REFERENCE})
    if(name MATCHES "^hopper/")
      set(chips ${LOCKSTEP_NVCC_HOPPER} -isystem ${LOCKSTEP_CUTLASS_INCLUDE})
    endif()
    string(REPLACE / _ stem ${name})
    set(stem ${CMAKE_CURRENT_BINARY_DIR}/${stem})
    set(source ${CMAKE_CURRENT_SOURCE_DIR}/kernels/${name}.cu)
    add_custom_command(
      OUTPUT ${stem}.o ${stem}.report
      COMMAND sh -c [["$@" 2> "$0" || ! cat "$0"]] ${stem}.report
              env CCACHE_DEPEND=1 ${CMAKE_CXX_COMPILER_LAUNCHER} ${LOCKSTEP_NVCC} ${LOCKSTEP_NVCC_FLAGS} ${chips}
              -I${PROJECT_SOURCE_DIR} "$<$<BOOL:${abseil}>:-I$<JOIN:${abseil},;-I>>"
              -MD -MF ${stem}.d -c ${source} -o ${stem}.o
      DEPENDS ${source}
      DEPFILE ${stem}.d
      COMMENT "Building CUDA object ${name}.o"
      VERBATIM COMMAND_EXPAND_LISTS)
    list(APPEND ${variable} ${stem}.o)
  endforeach()
  set(${variable} ${${variable}} PARENT_SCOPE)
endfunction()
