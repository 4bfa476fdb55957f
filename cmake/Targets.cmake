# lockstep_library(NAME SOURCES ... [PUBLIC ...] [PRIVATE ...]) makes the library lockstep_NAME.
function(lockstep_library name)
  cmake_parse_arguments(PARSE_ARGV 1 argument "" "" "SOURCES;PUBLIC;PRIVATE")
  add_library(lockstep_${name} STATIC ${argument_SOURCES})
  target_link_libraries(lockstep_${name} PUBLIC lockstep_headers ${argument_PUBLIC}
                        PRIVATE ${argument_PRIVATE})
  set_property(GLOBAL APPEND PROPERTY LOCKSTEP_LIBRARIES lockstep_${name})
endfunction()

# lockstep_generate_messages(NAME) makes NAME.pb.h and NAME.pb.cc from NAME.proto.
function(lockstep_generate_messages name)
  add_custom_command(
    OUTPUT ${name}.pb.cc ${name}.pb.h
    COMMAND protobuf::protoc --cpp_out=${PROJECT_BINARY_DIR} -I${PROJECT_SOURCE_DIR}
            ${CMAKE_CURRENT_SOURCE_DIR}/${name}.proto
    DEPENDS ${name}.proto)
endfunction()

# lockstep_test(NAME SOURCES ... LIBRARIES ...) makes a GoogleTest program and registers its cases.
# They see no GPU, so that jobs run on the CPU wherever the tests do.
function(lockstep_test name)
  cmake_parse_arguments(PARSE_ARGV 1 argument "" "" "SOURCES;LIBRARIES")
  add_executable(${name}_test ${argument_SOURCES})
  target_link_libraries(${name}_test PRIVATE lockstep_test_support GTest::gmock_main
                        ${argument_LIBRARIES})
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
                       PROPERTIES TIMEOUT 900 ENVIRONMENT CUDA_VISIBLE_DEVICES=-1)
endfunction()

# Every include is spelled from the root of the source tree, or of the build tree if generated.
add_library(lockstep_headers INTERFACE)
target_include_directories(lockstep_headers INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>
                           $<INSTALL_INTERFACE:include/lockstep>)
target_include_directories(lockstep_headers SYSTEM INTERFACE
                           $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}>)
target_compile_features(lockstep_headers INTERFACE cxx_std_20)
