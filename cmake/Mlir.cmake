# Finds MLIR for the compiler. Nothing under runtime/ links lockstep_mlir.

find_package(MLIR REQUIRED CONFIG HINTS /usr/lib/llvm-22/lib/cmake/mlir)
if(NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR "Lockstep needs MLIR 22, but found ${LLVM_PACKAGE_VERSION}. Set MLIR_DIR.")
endif()
find_program(LOCKSTEP_TABLEGEN mlir-tblgen PATHS ${LLVM_TOOLS_BINARY_DIR} NO_DEFAULT_PATH REQUIRED)

add_library(lockstep_mlir INTERFACE)
target_include_directories(lockstep_mlir SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
# The passes take milliseconds to run and minutes to optimize.
target_compile_options(lockstep_mlir INTERFACE -O1)
target_link_libraries(lockstep_mlir INTERFACE MLIRIR MLIRFuncDialect MLIRPass)

# lockstep_tablegen(LIST INPUT OUTPUT FLAGS...) generates OUTPUT and appends it to LIST.
function(lockstep_tablegen list input output)
  set(file ${CMAKE_CURRENT_BINARY_DIR}/${output})
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  add_custom_command(
    OUTPUT ${file}
    COMMAND ${LOCKSTEP_TABLEGEN} ${ARGN} ${includes} -I${PROJECT_SOURCE_DIR} --write-if-changed
            ${CMAKE_CURRENT_SOURCE_DIR}/${input} -o ${file} -d ${file}.d
    DEPENDS ${input}
    DEPFILE ${file}.d)
  set(${list} ${${list}} ${file} PARENT_SCOPE)
endfunction()
