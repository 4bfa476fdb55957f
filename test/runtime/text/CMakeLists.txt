lockstep_library(text_test_support SOURCES tiny_tokenizer.cc
                 PUBLIC lockstep_text lockstep_test_support)

lockstep_test(text
  SOURCES byte_level_test.cc chat_template_test.cc sentencepiece_test.cc train_sentencepiece.cc
  LIBRARIES lockstep_text_test_support PkgConfig::SentencePiece)
