lockstep_library(common SOURCES check.cc suggest.cc
                 PUBLIC absl::status absl::statusor absl::strings absl::str_format)
