lockstep_generate_messages(events)

lockstep_library(report
  SOURCES ${CMAKE_CURRENT_BINARY_DIR}/events.pb.cc comparison.cc earlier_run.cc event_file.cc
          finished_run.cc progress.cc run_folder.cc wandb_run.cc
  PUBLIC lockstep_checkpoint
  PRIVATE lockstep_protobuf lockstep_python absl::time)
