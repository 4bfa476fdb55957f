# Libraries that the runtime uses. scripts/install-dependencies names their Debian packages.
# The installed package includes this file too.

find_package(Threads REQUIRED)
find_package(absl CONFIG REQUIRED)
find_package(Protobuf REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(CURL REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(ZLIB REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(SentencePiece REQUIRED IMPORTED_TARGET sentencepiece)
pkg_check_modules(Pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(Utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(XxHash REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(Yaml REQUIRED IMPORTED_TARGET yaml-0.1)

# SentencePiece's shared library holds another version of Protobuf under the same symbols. If either
# sees the other's, the program crashes. So ours is linked statically and kept out of sight.
find_library(LOCKSTEP_PROTOBUF_ARCHIVE libprotobuf-lite.a REQUIRED)
add_library(lockstep_protobuf INTERFACE IMPORTED)
target_include_directories(lockstep_protobuf SYSTEM INTERFACE ${Protobuf_INCLUDE_DIRS})
target_link_options(lockstep_protobuf INTERFACE
                    LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/hide_protobuf.map)
target_link_libraries(lockstep_protobuf INTERFACE ${LOCKSTEP_PROTOBUF_ARCHIVE})
