# Defaults that must be chosen before project(). Each gives way to the user's own choice.

if(NOT CMAKE_CXX_COMPILER AND NOT DEFINED ENV{CXX})
  find_program(LOCKSTEP_CLANG clang-22)
  find_program(LOCKSTEP_CLANGXX clang++-22)
  if(LOCKSTEP_CLANG AND LOCKSTEP_CLANGXX)
    set(CMAKE_C_COMPILER ${LOCKSTEP_CLANG})
    set(CMAKE_CXX_COMPILER ${LOCKSTEP_CLANGXX})
  endif()
endif()

if(NOT CMAKE_BUILD_TYPE AND CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

find_program(LOCKSTEP_CCACHE ccache)
if(LOCKSTEP_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${LOCKSTEP_CCACHE})
  # Checkouts in different folders share their results, unless a debugger must find the sources.
  # ccache's manual asks for this sloppiness with precompiled headers.
  if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
    list(PREPEND CMAKE_CXX_COMPILER_LAUNCHER
         CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime,locale)
    if(CMAKE_BUILD_TYPE STREQUAL "Release")
      list(PREPEND CMAKE_CXX_COMPILER_LAUNCHER CCACHE_BASEDIR=${CMAKE_SOURCE_DIR} CCACHE_NOHASHDIR=1)
    endif()
    list(PREPEND CMAKE_CXX_COMPILER_LAUNCHER env)
  endif()
endif()
