add_executable(dump_rows dump_rows.cc)
target_link_libraries(dump_rows PRIVATE lockstep_data)
set_target_properties(dump_rows PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)
