# CLI11 is headers alone, so an installed Lockstep does not need it.
find_package(CLI11 REQUIRED)
lockstep_library(console SOURCES command_line.cc console.cc
                 PUBLIC lockstep_train
                 PRIVATE lockstep_gpu lockstep_python $<BUILD_INTERFACE:CLI11::CLI11>)
# It runs once, and takes long to optimize.
set_source_files_properties(command_line.cc PROPERTIES COMPILE_OPTIONS -O0)

add_executable(lockstep-run lockstep_run.cc)
target_link_libraries(lockstep-run PRIVATE lockstep_console lockstep_plan)
