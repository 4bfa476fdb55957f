lockstep_library(data
  SOURCES blend.cc corpus_dataset.cc corpus_files.cc fields.cc indexed_tokens.cc
          instruction_dataset.cc instruction_text.cc labelling.cc packing.cc preference_dataset.cc
          preference_text.cc row_source.cc row_writer.cc sequences.cc text_encoder.cc truncation.cc
          renaming.cc row_files.cc
  PUBLIC lockstep_text
  PRIVATE lockstep_python)
