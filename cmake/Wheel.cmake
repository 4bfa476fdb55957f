# How the Python package's programs are linked. No C++ flag differs from the release preset's,
# so the two builds share their objects in ccache.

if(NOT LOCKSTEP_BUILD_COMPILER)
  message(FATAL_ERROR "The Python package needs the compiler. Leave LOCKSTEP_BUILD_COMPILER on.")
endif()

# Debian's MLIR asks for all of LLVM as one library of 150 MB, and uses only these parts.
foreach(target IN LISTS MLIR_EXPORTED_TARGETS)
  get_property(libraries TARGET ${target} PROPERTY INTERFACE_LINK_LIBRARIES)
  list(TRANSFORM libraries REPLACE "^LLVM$" "$<LINK_ONLY:LLVMRemarks>;$<LINK_ONLY:LLVMSupport>")
  set_property(TARGET ${target} PROPERTY INTERFACE_LINK_LIBRARIES ${libraries})
endforeach()

foreach(program lockstep lockstep-opt lockstep-run)
  target_sources(${program} PRIVATE ${CMAKE_CURRENT_LIST_DIR}/arc4random.c)
  target_link_options(${program} PRIVATE LINKER:--as-needed,--gc-sections,--wrap=arc4random)
endforeach()

if(LOCKSTEP_HAS_CUDA)
  # From site-packages/lockstep/native/lib to the folders of NVIDIA's wheels.
  set(folders cu13 cublas nccl)
  list(TRANSFORM folders REPLACE ".+" "$ORIGIN/../../../nvidia/\\0/lib")
  set_property(TARGET lockstep_cuda PROPERTY INSTALL_RPATH ${folders})
endif()
