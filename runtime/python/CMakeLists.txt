lockstep_library(python SOURCES worker.cc PUBLIC lockstep_io)

# The commands look for their modules at the same place in the build as in an installation.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/lockstep/python)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python/lockstep_worker
     ${PROJECT_BINARY_DIR}/share/lockstep/python/lockstep_worker SYMBOLIC)
