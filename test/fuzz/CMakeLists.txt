# Each NAME_fuzzer.cc is a libFuzzer target, which scripts/fuzz runs. Builds without libFuzzer's
# instrumentation only compile them.
file(GLOB sources CONFIGURE_DEPENDS *_fuzzer.cc)
add_custom_target(fuzzers)

foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  if(LOCKSTEP_SANITIZERS MATCHES "fuzzer")
    add_executable(${name} ${source})
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(${name} OBJECT ${source})
  endif()
  target_link_libraries(${name} PRIVATE lockstep_checkpoint lockstep_plan lockstep_test_support)
  add_dependencies(fuzzers ${name})
endforeach()
