add_executable(dump_rows dump_rows.cc)
target_link_libraries(dump_rows PRIVATE lockstep_data)
set_target_properties(dump_rows PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)

lockstep_test(data
  SOURCES corpus_test.cc instruction_dataset_test.cc packing_test.cc preference_dataset_test.cc
          jinja_template_test.cc prepared_cache_test.cc truncation_test.cc
  LIBRARIES lockstep_data lockstep_text_test_support)
