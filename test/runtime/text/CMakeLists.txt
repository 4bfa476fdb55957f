lockstep_library(text_test_support SOURCES tiny_tokenizer.cc train_sentencepiece.cc
                 PUBLIC lockstep_text lockstep_test_support
                 PRIVATE PkgConfig::SentencePiece)

lockstep_test(text
  SOURCES byte_level_test.cc chat_template_test.cc chatglm_test.cc metaspace_test.cc
          sentencepiece_test.cc
  LIBRARIES lockstep_text_test_support)

# SentencePiece declares an absl::string_view of its own.
set_source_files_properties(train_sentencepiece.cc PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
