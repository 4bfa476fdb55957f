lockstep_test(compiler
  SOURCES commands_test.cc curves_test.cc division_test.cc job_fixture.cc layouts_test.cc
          llama_config_test.cc mpi_test.cc parity_test.cc pitfalls_test.cc plan_test.cc
          precision_test.cc random_layouts_test.cc refusals_test.cc verifier_test.cc
  LIBRARIES lockstep_compiler lockstep_cpu lockstep_llama_config lockstep_text_test_support)
target_compile_definitions(compiler_test PRIVATE LOCKSTEP_MPIRUN="${MPIEXEC_EXECUTABLE}")
add_dependencies(compiler_test lockstep lockstep-opt)
