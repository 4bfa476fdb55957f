# A Debian package for each component of Install.cmake.

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_NAME lockstep)
set(CPACK_PACKAGE_CONTACT "The Lockstep project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Trains language models with the same bits on every layout")
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_ENABLE_COMPONENT_DEPENDS ON)
set(CPACK_DEBIAN_RUNTIME_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_RUNTIME_PACKAGE_RECOMMENDS "ca-certificates, openmpi-bin, python3-jinja2")
set(CPACK_DEBIAN_COMPILER_PACKAGE_NAME lockstep)
set(CPACK_DEBIAN_COMPILER_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_NAME lockstep-dev)
string(JOIN ", " CPACK_DEBIAN_DEVELOPMENT_PACKAGE_DEPENDS
       cmake g++ libabsl-dev libcurl4-openssl-dev libicu-dev libmlir-22-dev libonig-dev
       libprotobuf-dev libsentencepiece-dev libutf8proc-dev libxxhash-dev libzstd-dev llvm-22-dev
       mlir-22-tools nlohmann-json3-dev pkg-config zlib1g-dev libssl-dev libyaml-dev libzip-dev)
set(CPACK_SOURCE_GENERATOR "")

include(CPack)
cpack_add_component(runtime DESCRIPTION "Runs compiled plans.")
# NVIDIA's libraries come in packages of many names, so it names none.
cpack_add_component(cuda DESCRIPTION "The GPU back end. It needs cuBLAS, NCCL and NVRTC."
                    DEPENDS runtime)
cpack_add_component(compiler DESCRIPTION "The compiler, its manual and examples." DEPENDS runtime)
cpack_add_component(development DESCRIPTION "For your own models and losses." DEPENDS compiler)
