# For find_package(Lockstep). It gives the target Lockstep::lockstep.

if(TARGET Lockstep::lockstep)
  return()
endif()
# LLVM's own package runs checks in C.
enable_language(C)
include(${CMAKE_CURRENT_LIST_DIR}/Dependencies.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/Mlir.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/LockstepTargets.cmake)
