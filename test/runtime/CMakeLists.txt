add_subdirectory(io)
add_subdirectory(text)
add_subdirectory(data)

add_library(lockstep_kernel_suite OBJECT
  kernels/attention_test.cc kernels/head_test.cc kernels/kernel_runner.cc kernels/linear_test.cc
  kernels/movement_test.cc kernels/optimizer_test.cc kernels/pointwise_test.cc
  kernels/sixteen_bit_test.cc)
target_link_libraries(lockstep_kernel_suite PUBLIC lockstep_device lockstep_test_support)

lockstep_test(kernels SOURCES cpu/cpu_runners.cc device/wide_sum_test.cc
              LIBRARIES lockstep_kernel_suite lockstep_cpu)

lockstep_test(transport SOURCES transport/collectives_test.cc
              LIBRARIES lockstep_cpu lockstep_transport)

lockstep_test(training
  SOURCES job/job_test.cc job/layout_test.cc train/loss_scale_test.cc
          train/pipeline_schedule_test.cc train/batch_test.cc train/schedule_test.cc
  LIBRARIES lockstep_train)
