lockstep_library(common SOURCES check.cc installation.cc pipeline_schedule.cc suggest.cc
                 PUBLIC absl::status absl::statusor absl::strings absl::str_format)
set_source_files_properties(installation.cc PROPERTIES
                            COMPILE_DEFINITIONS LOCKSTEP_VERSION="${PROJECT_VERSION}")

add_library(lockstep_sanitizer_options OBJECT sanitizer_options.cc)
if(LOCKSTEP_SANITIZERS)
  target_link_libraries(lockstep_headers INTERFACE
                        $<BUILD_INTERFACE:$<TARGET_OBJECTS:lockstep_sanitizer_options>>)
endif()
