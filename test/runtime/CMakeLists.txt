add_subdirectory(io)
add_subdirectory(text)
add_subdirectory(data)

lockstep_test(kernels
  SOURCES cpu/attention_test.cc cpu/head_test.cc cpu/kernel_runner.cc cpu/linear_test.cc
          cpu/optimizer_test.cc cpu/pointwise_test.cc cpu/sixteen_bit_test.cc cpu/wide_target.cc
          device/wide_sum_test.cc
  LIBRARIES lockstep_cpu)

lockstep_test(transport SOURCES transport/collectives_test.cc
              LIBRARIES lockstep_cpu lockstep_transport)

lockstep_test(training
  SOURCES job/job_test.cc job/layout_test.cc train/loss_scale_test.cc
          train/pipeline_schedule_test.cc train/preference_batch_test.cc train/schedule_test.cc
  LIBRARIES lockstep_train)
