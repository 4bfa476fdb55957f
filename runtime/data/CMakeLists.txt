lockstep_library(data
  SOURCES blend.cc builtin_templates.cc content_hash.cc corpus_dataset.cc corpus_files.cc
          corpus_text.cc encoded_rows.cc example_text.cc fields.cc indexed_tokens.cc
          instruction_text.cc jinja_template.cc marked_text.cc messages.cc packed_dataset.cc
          packing.cc parsed_row.cc preference_text.cc prepared_cache.cc prepared_data.cc
          prompt_dataset.cc renaming.cc
          row_files.cc row_remarks.cc row_source.cc row_writer.cc sequences.cc text_encoder.cc
          text_tools.cc truncation.cc version_1_text.cc
  PUBLIC lockstep_text
  PRIVATE PkgConfig::XxHash)
