# A project of its own, which compiles each header of an installation alone, as a user's program
# would. scripts/check_examples.py builds it.
cmake_minimum_required(VERSION 3.25)
project(InstalledHeaders LANGUAGES CXX)

find_package(Lockstep REQUIRED)
get_target_property(folder Lockstep::lockstep_headers INTERFACE_INCLUDE_DIRECTORIES)
file(GLOB_RECURSE headers RELATIVE ${folder} ${folder}/*.h)

foreach(header IN LISTS headers)
  file(CONFIGURE OUTPUT ${header}.cc CONTENT "#include <${header}>\n")
  list(APPEND sources ${PROJECT_BINARY_DIR}/${header}.cc)
endforeach()
add_library(each_header OBJECT ${sources})
target_link_libraries(each_header PRIVATE Lockstep::lockstep)
