lockstep_library(sources
  SOURCES dataset_card.cc dataset_info.cc dataset_splits.cc hub_dataset.cc job_corpus.cc job_data.cc
          job_rows.cc job_task.cc job_text.cc preparation.cc
  PUBLIC lockstep_engine
  PRIVATE lockstep_cpu lockstep_python absl::time)
