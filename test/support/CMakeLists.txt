lockstep_library(test_support SOURCES scratch_folder.cc PUBLIC lockstep_common GTest::gmock)
target_compile_definitions(lockstep_test_support PUBLIC
                           LOCKSTEP_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                           LOCKSTEP_BIN_DIR="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
