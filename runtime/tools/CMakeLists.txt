lockstep_library(console SOURCES console.cc PUBLIC lockstep_train PRIVATE lockstep_gpu)

add_executable(lockstep-run lockstep_run.cc)
target_link_libraries(lockstep-run PRIVATE lockstep_console lockstep_plan)
