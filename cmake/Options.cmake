# Flags for every target.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
if(PROJECT_IS_TOP_LEVEL AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  add_compile_options(-Werror)
endif()
# A project that fetches this one may have no build type, and the kernels are useless unoptimized.
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  add_compile_options(-O3 -DNDEBUG)
endif()
# A multiply and an add fuse only where the source says so. Equal bits depend on it.
add_compile_options(-ffp-contract=off)

find_program(LOCKSTEP_LLD ld.lld-22)
if(LOCKSTEP_LLD AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  add_link_options(--ld-path=${LOCKSTEP_LLD})
endif()

if(LOCKSTEP_SANITIZERS)
  add_compile_options(-fsanitize=${LOCKSTEP_SANITIZERS} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${LOCKSTEP_SANITIZERS})
endif()
