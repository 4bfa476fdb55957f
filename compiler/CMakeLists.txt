lockstep_library(build_plan SOURCES build_plan.cc export.cc pipeline.cc
                 PUBLIC lockstep_plan
                 PRIVATE lockstep_models lockstep_passes)
add_subdirectory(planner)
lockstep_library(compiler SOURCES compile.cc forward_only.cc parity.cc
                 PUBLIC lockstep_planner
                 PRIVATE lockstep_manual)

add_executable(lockstep tools/lockstep.cc)
target_link_libraries(lockstep PRIVATE lockstep_compiler lockstep_console)
target_compile_definitions(lockstep PRIVATE LOCKSTEP_VERSION="${PROJECT_VERSION}")
# Plans that it writes start the runner beside it.
add_dependencies(lockstep lockstep-run)

add_executable(lockstep-opt tools/lockstep_opt.cc)
target_link_libraries(lockstep-opt PRIVATE lockstep_passes MLIROptLib MLIRTransforms)
