# The commands look for their modules, and for the name of their Python, at the same place in the
# build as in an installation. Neither path is in a compiler's flags, so checkouts share objects.

find_program(LOCKSTEP_PYTHON python3 DOC "The Python that the commands call")

set(LOCKSTEP_PYTHON_FOLDER ${PROJECT_BINARY_DIR}/share/lockstep/python)
file(WRITE ${LOCKSTEP_PYTHON_FOLDER}/interpreter "${LOCKSTEP_PYTHON}\n")
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python/lockstep_worker
     ${LOCKSTEP_PYTHON_FOLDER}/lockstep_worker SYMBOLIC)
