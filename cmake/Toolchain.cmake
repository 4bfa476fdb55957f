# Defaults that must be chosen before project(). Each gives way to the user's own choice.

if(NOT CMAKE_CXX_COMPILER AND NOT DEFINED ENV{CXX})
  find_program(LOCKSTEP_CLANG clang-22)
  find_program(LOCKSTEP_CLANGXX clang++-22)
  if(LOCKSTEP_CLANG AND LOCKSTEP_CLANGXX)
    set(CMAKE_C_COMPILER ${LOCKSTEP_CLANG})
    set(CMAKE_CXX_COMPILER ${LOCKSTEP_CLANGXX})
  endif()
endif()

find_program(LOCKSTEP_CCACHE ccache)
if(LOCKSTEP_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${LOCKSTEP_CCACHE})
endif()

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
