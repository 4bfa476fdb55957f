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
pkg_check_modules(Oniguruma REQUIRED IMPORTED_TARGET oniguruma>=6.9.5)
pkg_check_modules(Utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(XxHash REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(Yaml REQUIRED IMPORTED_TARGET yaml-0.1)
pkg_check_modules(Zip REQUIRED IMPORTED_TARGET libzip)
pkg_check_modules(Icu REQUIRED IMPORTED_TARGET icu-i18n icu-uc)

# Oniguruma also exports a regcomp(), with other flags and structures than the C library's. Every
# caller in the process, MPI among them, would get it if the C library did not come first.
set_property(TARGET PkgConfig::Oniguruma PROPERTY INTERFACE_LINK_LIBRARIES
             c ${Oniguruma_LINK_LIBRARIES})

# ICU's tables take 31 MB, and UTF-8 and UTF-16 need none, so our own programs are linked without
# them. A program that is built on Lockstep may use ICU itself, and gets all of it.
add_library(lockstep_icu INTERFACE IMPORTED)
find_library(LOCKSTEP_ICU_I18N_ARCHIVE libicui18n.a HINTS ${Icu_LIBRARY_DIRS})
find_library(LOCKSTEP_ICU_UC_ARCHIVE libicuuc.a HINTS ${Icu_LIBRARY_DIRS})
if(CMAKE_PROJECT_NAME STREQUAL "Lockstep" AND LOCKSTEP_ICU_I18N_ARCHIVE AND LOCKSTEP_ICU_UC_ARCHIVE)
  add_library(icu_without_tables STATIC ${CMAKE_CURRENT_LIST_DIR}/icu_without_tables.c)
  target_include_directories(icu_without_tables SYSTEM PRIVATE ${Icu_INCLUDE_DIRS})
  target_include_directories(lockstep_icu SYSTEM INTERFACE ${Icu_INCLUDE_DIRS})
  target_link_libraries(lockstep_icu INTERFACE ${LOCKSTEP_ICU_I18N_ARCHIVE}
                        ${LOCKSTEP_ICU_UC_ARCHIVE} icu_without_tables ${CMAKE_DL_LIBS})
else()
  target_link_libraries(lockstep_icu INTERFACE PkgConfig::Icu)
endif()

# SentencePiece's shared library holds another version of Protobuf under the same symbols. If either
# sees the other's, the program crashes. So ours is linked statically and kept out of sight.
find_library(LOCKSTEP_PROTOBUF_ARCHIVE libprotobuf-lite.a REQUIRED)
add_library(lockstep_protobuf INTERFACE IMPORTED)
target_include_directories(lockstep_protobuf SYSTEM INTERFACE ${Protobuf_INCLUDE_DIRS})
target_link_options(lockstep_protobuf INTERFACE
                    LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/hide_protobuf.map)
target_link_libraries(lockstep_protobuf INTERFACE ${LOCKSTEP_PROTOBUF_ARCHIVE})
