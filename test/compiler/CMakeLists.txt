lockstep_test(compiler
  SOURCES commands_test.cc curves_test.cc job_fixture.cc layouts_test.cc llama_config_test.cc
          parity_test.cc plan_test.cc refusals_test.cc
  LIBRARIES lockstep_compiler lockstep_cpu lockstep_llama_config lockstep_text_test_support)
add_dependencies(compiler_test lockstep lockstep-opt)
