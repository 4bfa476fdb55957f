set(vector_sources simd/portable.cc)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
  list(APPEND vector_sources simd/amx.cc simd/avx2.cc simd/avx512.cc simd/avx512_bf16.cc)
  set_source_files_properties(simd/avx2.cc PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma;-mf16c")
  set(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mprefer-vector-width=512)
  set_source_files_properties(simd/amx.cc simd/avx512.cc PROPERTIES COMPILE_OPTIONS "${avx512}")
  set_source_files_properties(simd/avx512_bf16.cc PROPERTIES COMPILE_OPTIONS "${avx512};-mavx512bf16")
endif()

lockstep_library(cpu
  SOURCES ${vector_sources} simd/primitives.cc control_groups.cc cpu_device.cc machine.cc
          matrix_product.cc operands.cc strip_program.cc thread_pool.cc workers.cc
          kernels/attention.cc kernels/elementwise.cc kernels/experts.cc kernels/head.cc kernels/linear.cc
          kernels/lookup.cc kernels/movement.cc kernels/optimizer.cc
          kernels/rotary.cc kernels/rowwise.cc kernels/sampling.cc
  PUBLIC lockstep_device Threads::Threads)
# Lets sqrt and rint vectorize. It changes no result.
target_compile_options(lockstep_cpu PRIVATE -fno-math-errno)
