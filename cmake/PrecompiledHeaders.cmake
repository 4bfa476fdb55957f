# Makes Lockstep's own builds with Clang cheaper: it precompiles the libraries' headers, and
# optimizes tests less. It looks at the finished targets, so a new target needs nothing.
#
# target_precompile_headers would write the checkout's path into the precompiled file, and ccache
# hashes that file. These are made of system headers alone, and are the same in every checkout.

find_file(LOCKSTEP_EMPTY_HEADER stdc-predef.h DOC "Any system header that declares nothing")

set(standard_headers
  algorithm array atomic bit chrono cmath condition_variable cstdint cstring deque filesystem
  fstream functional limits map memory mutex numeric optional random set span sstream string
  string_view thread unordered_map utility variant vector
  absl/container/inlined_vector.h absl/functional/function_ref.h absl/status/statusor.h
  absl/strings/ascii.h absl/strings/numbers.h absl/strings/str_cat.h absl/strings/str_format.h
  absl/strings/str_join.h absl/strings/str_replace.h absl/strings/str_split.h)
set(json_headers nlohmann/json.hpp)
set(test_headers gmock/gmock.h gtest/gtest.h)
set(mlir_headers
  llvm/ADT/TypeSwitch.h mlir/Bytecode/BytecodeOpInterface.h mlir/Dialect/Func/IR/FuncOps.h
  mlir/IR/Builders.h mlir/IR/BuiltinOps.h mlir/IR/DialectImplementation.h mlir/IR/IRMapping.h
  mlir/IR/OpImplementation.h mlir/Interfaces/SideEffectInterfaces.h mlir/Pass/Pass.h)

function(lockstep_targets_under folder variable)
  get_property(targets DIRECTORY ${folder} PROPERTY BUILDSYSTEM_TARGETS)
  get_property(children DIRECTORY ${folder} PROPERTY SUBDIRECTORIES)
  foreach(child IN LISTS children)
    lockstep_targets_under(${child} more)
    list(APPEND targets ${more})
  endforeach()
  set(${variable} ${targets} PARENT_SCOPE)
endfunction()

# Sets `libraries` to all whose headers the target may include, and `options` to its own options
# and theirs. Clang refuses a precompiled header that was made with others.
function(lockstep_usage_of target)
  get_property(options TARGET ${target} PROPERTY COMPILE_OPTIONS)
  get_property(waiting TARGET ${target} PROPERTY LINK_LIBRARIES)
  set(libraries "")
  while(waiting)
    list(POP_FRONT waiting library)
    if(library IN_LIST libraries OR library MATCHES "LINK_ONLY")
      continue()
    endif()
    list(APPEND libraries ${library})
    if(TARGET ${library})
      get_property(more TARGET ${library} PROPERTY INTERFACE_LINK_LIBRARIES)
      list(APPEND waiting ${more})
      get_property(more TARGET ${library} PROPERTY INTERFACE_COMPILE_OPTIONS)
      list(APPEND options ${more})
    endif()
  endwhile()
  get_property(relocatable TARGET ${target} PROPERTY POSITION_INDEPENDENT_CODE)
  get_property(type TARGET ${target} PROPERTY TYPE)
  if(relocatable AND NOT type STREQUAL "EXECUTABLE")
    list(APPEND options -fPIC)
  endif()
  set(libraries ${libraries} PARENT_SCOPE)
  set(options ${options} PARENT_SCOPE)
endfunction()

# Sets `header` to the file that holds the groups of headers in `groups`, compiled with `options`.
function(lockstep_precompile groups options)
  string(TOUPPER "${CMAKE_BUILD_TYPE}" type)
  separate_arguments(flags UNIX_COMMAND "${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_${type}}")
  list(APPEND flags ${options})
  # Only the last level counts. Leaving out what these headers ignore lets more targets share.
  set(levels ${flags})
  list(FILTER levels INCLUDE REGEX "^-O")
  list(POP_BACK levels level)
  list(FILTER flags EXCLUDE REGEX "^-[OW]|^-DUTF8PROC")
  list(APPEND flags ${level} -std=c++${CMAKE_CXX_STANDARD})
  if(mlir IN_LIST groups)
    list(TRANSFORM LLVM_INCLUDE_DIRS PREPEND -isystem)
    list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -isystem)
    list(APPEND flags ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
  endif()
  foreach(group IN LISTS groups)
    foreach(name IN LISTS ${group}_headers)
      list(APPEND flags -include ${name})
    endforeach()
  endforeach()

  string(MD5 digest "${flags}")
  string(SUBSTRING ${digest} 0 8 digest)
  list(GET groups -1 group)
  set(name precompiled_${group}_${digest})
  set(file ${PROJECT_BINARY_DIR}/${name}.pch)
  if(NOT TARGET ${name})
    add_custom_command(
      OUTPUT ${file}
      COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${CMAKE_CXX_COMPILER} ${flags}
              -fpch-instantiate-templates -Xclang -fno-pch-timestamp -MD -MF ${file}.d
              -x c++-header -c ${LOCKSTEP_EMPTY_HEADER} -o ${file}
      DEPFILE ${file}.d
      COMMENT "Precompiling ${group} headers"
      VERBATIM)
    add_custom_target(${name} DEPENDS ${file})
  endif()
  set(header ${file} PARENT_SCOPE)
endfunction()

# Sets `level` for a file of tests. Cases spend their time in the product. Fixtures and suites in
# libraries hold the plain references, which are too slow unoptimized.
function(lockstep_level_of_test target source)
  get_property(type TARGET ${target} PROPERTY TYPE)
  get_property(own TARGET ${target} PROPERTY COMPILE_OPTIONS)
  if(NOT CMAKE_BUILD_TYPE STREQUAL "Release" OR own MATCHES "(^|;)-O")
    set(level "" PARENT_SCOPE)
  elseif(type STREQUAL "EXECUTABLE" AND source MATCHES "_test\\.cc$")
    set(level -O0 PARENT_SCOPE)
  else()
    set(level -O1 PARENT_SCOPE)
  endif()
endfunction()

function(lockstep_speed_up target)
  lockstep_usage_of(${target})
  # What a generator expression or a shell string holds is not known here.
  if(options MATCHES "\\$<|SHELL:")
    return()
  endif()
  set(groups standard)
  if(libraries MATCHES "GTest::")
    list(APPEND groups json test)
  elseif(lockstep_mlir IN_LIST libraries)
    list(APPEND groups json mlir)
  elseif(lockstep_io IN_LIST libraries OR target STREQUAL "lockstep_io")
    list(APPEND groups json)
  endif()

  get_property(sources TARGET ${target} PROPERTY SOURCES)
  get_property(folder TARGET ${target} PROPERTY SOURCE_DIR)
  list(FILTER sources INCLUDE REGEX "\\.cc$")
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${folder} NORMALIZE)
    set(place SOURCE ${source} TARGET_DIRECTORY ${target})
    get_property(own ${place} PROPERTY COMPILE_OPTIONS)
    get_property(skip ${place} PROPERTY SKIP_PRECOMPILE_HEADERS)
    if(own OR skip)
      continue()
    endif()
    set(level "")
    if(test IN_LIST groups)
      lockstep_level_of_test(${target} ${source})
    endif()
    lockstep_precompile("${groups}" "${options};${level}")
    # Another target may compile the same file with other options.
    set_property(${place} PROPERTY COMPILE_OPTIONS
                 "$<$<STREQUAL:$<TARGET_PROPERTY:NAME>,${target}>:${level};-include-pch;${header}>")
    set_property(${place} APPEND PROPERTY OBJECT_DEPENDS ${header})
    cmake_path(GET header STEM maker)
    add_dependencies(${target} ${maker})
  endforeach()
endfunction()

if(LOCKSTEP_EMPTY_HEADER)
  lockstep_targets_under(${PROJECT_SOURCE_DIR} targets)
  foreach(target IN LISTS targets)
    lockstep_speed_up(${target})
  endforeach()
endif()
