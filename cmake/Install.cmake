# Four components. `runtime` and `cuda` run compiled plans, and need no LLVM.

install(TARGETS lockstep-run DESTINATION bin COMPONENT runtime)
install(FILES LICENSE DESTINATION share/doc/lockstep COMPONENT runtime)
install(DIRECTORY python/lockstep_worker DESTINATION share/lockstep/python COMPONENT runtime
        PATTERN __pycache__ EXCLUDE)
# A wheel, and what is staged in a DESTDIR, are for machines that lack this one's Python.
install(CODE "if(\"${SKBUILD}\$ENV{DESTDIR}\" STREQUAL \"\")
                file(INSTALL [[${LOCKSTEP_PYTHON_FOLDER}/interpreter]]
                     DESTINATION \"\${CMAKE_INSTALL_PREFIX}/share/lockstep/python\")
              endif()" COMPONENT runtime)

if(LOCKSTEP_HAS_CUDA)
  set_target_properties(lockstep_cuda PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS lockstep_cuda DESTINATION lib COMPONENT cuda)
endif()

if(NOT LOCKSTEP_BUILD_COMPILER)
  return()
endif()

set_target_properties(lockstep lockstep-opt PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS lockstep lockstep-opt DESTINATION bin COMPONENT compiler)
install(FILES README.md DESTINATION share/lockstep COMPONENT compiler)
install(DIRECTORY docs examples DESTINATION share/lockstep USE_SOURCE_PERMISSIONS COMPONENT compiler
        REGEX "/examples/(.*/)?(build|output)$" EXCLUDE)

get_property(libraries GLOBAL PROPERTY LOCKSTEP_LIBRARIES)
install(TARGETS lockstep_headers ${libraries} EXPORT Lockstep DESTINATION lib/lockstep
        COMPONENT development)
include(${CMAKE_CURRENT_LIST_DIR}/PublicHeaders.cmake)
foreach(header IN LISTS public_headers)
  cmake_path(GET header PARENT_PATH folder)
  install(FILES ${header} DESTINATION include/lockstep/${folder} COMPONENT development)
endforeach()

include(CMakePackageConfigHelpers)
write_basic_package_version_file(LockstepConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT Lockstep FILE LockstepTargets.cmake NAMESPACE Lockstep::
        DESTINATION lib/cmake/Lockstep COMPONENT development)
install(FILES cmake/LockstepConfig.cmake cmake/Dependencies.cmake cmake/Mlir.cmake
              cmake/hide_protobuf.map ${PROJECT_BINARY_DIR}/LockstepConfigVersion.cmake
        DESTINATION lib/cmake/Lockstep COMPONENT development)
