find_program(LOCKSTEP_TABLEGEN mlir-tblgen PATHS ${LLVM_TOOLS_BINARY_DIR} NO_DEFAULT_PATH REQUIRED)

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
