lockstep_library(common SOURCES check.cc pipeline_schedule.cc suggest.cc
                 PUBLIC absl::status absl::statusor absl::strings absl::str_format)

add_library(lockstep_sanitizer_options OBJECT sanitizer_options.cc)
if(LOCKSTEP_SANITIZERS)
  target_link_libraries(lockstep_headers INTERFACE $<TARGET_OBJECTS:lockstep_sanitizer_options>)
endif()
