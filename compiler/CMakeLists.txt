lockstep_library(build_plan SOURCES build_plan.cc export.cc pipeline.cc sampler.cc
                 PUBLIC lockstep_plan
                 PRIVATE lockstep_models lockstep_passes)
add_subdirectory(pages)
add_subdirectory(planner)
lockstep_library(compiler SOURCES compile.cc forward_only.cc parity.cc
                 PUBLIC lockstep_planner lockstep_train
                 PRIVATE lockstep_manual lockstep_pages)

# What other projects link.
lockstep_library(commands SOURCES commands.cc
                 PUBLIC lockstep_models lockstep_llama_config
                 PRIVATE lockstep_compiler lockstep_console lockstep_mlir lockstep_pages)
add_library(Lockstep::lockstep ALIAS lockstep_commands)
set_target_properties(lockstep_commands PROPERTIES EXPORT_NAME lockstep)
# The folder is a default argument, which only callers use.
target_compile_definitions(lockstep_commands PRIVATE LOCKSTEP_TOOLS_FOLDER="" INTERFACE
  $<BUILD_INTERFACE:LOCKSTEP_TOOLS_FOLDER="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}">
  $<INSTALL_INTERFACE:LOCKSTEP_TOOLS_FOLDER="$<INSTALL_PREFIX>/bin">)
# Plans that it writes start the runner.
add_dependencies(lockstep_commands lockstep-run)

add_executable(lockstep tools/lockstep.cc)
target_link_libraries(lockstep PRIVATE lockstep_commands)

add_executable(lockstep-opt tools/lockstep_opt.cc)
target_link_libraries(lockstep-opt PRIVATE lockstep_passes MLIROptLib MLIRTransforms)
