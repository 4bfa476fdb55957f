lockstep_library(test_support SOURCES paths.cc scratch_folder.cc
                 PUBLIC lockstep_common GTest::gmock)
set_source_files_properties(paths.cc PROPERTIES COMPILE_DEFINITIONS
  "SOURCE_FOLDER=\"${PROJECT_SOURCE_DIR}\";BIN_FOLDER=\"${CMAKE_RUNTIME_OUTPUT_DIRECTORY}\"")
