lockstep_library(abi SOURCES signatures.cc PUBLIC lockstep_rowwise)

lockstep_generate_messages(plan)
lockstep_library(plan_format SOURCES ${CMAKE_CURRENT_BINARY_DIR}/plan.pb.cc PUBLIC lockstep_protobuf)
