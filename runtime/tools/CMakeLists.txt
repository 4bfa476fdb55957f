lockstep_library(console SOURCES console.cc PUBLIC lockstep_train)

add_executable(lockstep-run lockstep_run.cc)
target_link_libraries(lockstep-run PRIVATE lockstep_console lockstep_plan)
