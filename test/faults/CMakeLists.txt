# Libraries for LD_PRELOAD. Shells and Python load them too, and have no sanitizer's runtime.
foreach(name failing_disk other_root)
  add_library(${name} MODULE ${name}.cc)
  target_compile_options(${name} PRIVATE -fno-sanitize=all)
  target_link_options(${name} PRIVATE -fno-sanitize=all)
  target_link_libraries(${name} PRIVATE ${CMAKE_DL_LIBS})
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)
endforeach()

lockstep_test(faults
  SOURCES host_limits_test.cc mpi_faults_test.cc nonfinite_steps_test.cc signals_test.cc
  LIBRARIES lockstep_job_fixture lockstep_cpu)
target_compile_definitions(faults_test PRIVATE LOCKSTEP_MPIRUN="${MPIEXEC_EXECUTABLE}")
add_dependencies(faults_test failing_disk other_root)
