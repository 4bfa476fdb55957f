cmake_minimum_required(VERSION 3.25)
project(CustomModel LANGUAGES CXX)

find_package(Lockstep 0.1 REQUIRED)

add_executable(custom-model custom_model.cc)
target_link_libraries(custom-model PRIVATE Lockstep::lockstep)
