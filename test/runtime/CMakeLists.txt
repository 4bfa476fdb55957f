add_subdirectory(io)
add_subdirectory(text)
add_subdirectory(data)

add_library(lockstep_kernel_runner STATIC kernels/kernel_runner.cc rowwise/plain_evaluation.cc
            rowwise/random_expression.cc)
target_link_libraries(lockstep_kernel_runner PUBLIC lockstep_device lockstep_test_support)

add_library(lockstep_kernel_suite OBJECT
  kernels/attention_test.cc kernels/blocks_test.cc kernels/dropout_test.cc
  kernels/fused_test.cc kernels/head_test.cc kernels/linear_test.cc kernels/movement_test.cc
  kernels/optimizer_test.cc kernels/pointwise_test.cc kernels/positions_test.cc
  kernels/rowwise_test.cc kernels/sixteen_bit_test.cc)
target_link_libraries(lockstep_kernel_suite PUBLIC lockstep_kernel_runner)

lockstep_test(kernels SOURCES cpu/cpu_runners.cc device/wide_sum_test.cc rowwise/expression_test.cc
              LIBRARIES lockstep_kernel_suite lockstep_cpu)
foreach(unit amx avx512_bf16 tile_model)
  add_test(NAME kernels/${unit} COMMAND kernels_test --gtest_filter=*SixteenBit*/0:*Fused*:*Positions*)
  set_tests_properties(kernels/${unit} PROPERTIES ENVIRONMENT LOCKSTEP_TEST_UNIT=${unit}
                       SKIP_RETURN_CODE 77)
endforeach()

lockstep_test(transport SOURCES transport/collectives_test.cc
              LIBRARIES lockstep_cpu lockstep_transport)

lockstep_test(training
  SOURCES job/job_test.cc job/layout_test.cc job/other_tools_test.cc job/yaml_test.cc
          checkpoint/loss_scale_test.cc checkpoint/run_state_test.cc
          train/pipeline_schedule_test.cc engine/batch_test.cc train/cadence_test.cc
  LIBRARIES lockstep_train)

lockstep_test(rows
  SOURCES data/row_files_test.cc io/mock_hub.cc sources/hub_dataset_test.cc sources/job_rows_test.cc
  LIBRARIES lockstep_train Threads::Threads)
