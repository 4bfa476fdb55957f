add_custom_command(
  OUTPUT plan.pb.cc plan.pb.h
  COMMAND protobuf::protoc --cpp_out=${PROJECT_BINARY_DIR} -I${PROJECT_SOURCE_DIR}
          ${CMAKE_CURRENT_SOURCE_DIR}/plan.proto
  DEPENDS plan.proto)

lockstep_library(plan
  SOURCES ${CMAKE_CURRENT_BINARY_DIR}/plan.pb.cc executor.cc plan_check.cc plan_file.cc
          plan_program.cc
  PUBLIC lockstep_train lockstep_protobuf
  PRIVATE PkgConfig::XxHash)
