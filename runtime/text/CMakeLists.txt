lockstep_library(text
  SOURCES added_tokens.cc byte_pair_model.cc chat_template.cc json_tokenizer.cc
          library_tokenizer.cc metaspace.cc model_files.cc normalizer.cc pattern.cc pre_tokenizer.cc
          sentencepiece_model.cc sentencepiece_tokenizer.cc settings.cc tokenizer.cc unicode.cc
  PUBLIC lockstep_io lockstep_python absl::flat_hash_map
  PRIVATE PkgConfig::SentencePiece PkgConfig::Oniguruma PkgConfig::Utf8proc)

# SentencePiece declares an absl::string_view of its own.
set_source_files_properties(sentencepiece_model.cc PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
