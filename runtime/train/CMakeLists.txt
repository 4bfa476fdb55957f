lockstep_library(train
  SOURCES cluster.cc comparison.cc digest.cc memory_use.cc preference_batch.cc progress.cc
          run_folder.cc saved_model.cc schedule.cc shard.cc step_buffers.cc trainer.cc weights.cc
  PUBLIC lockstep_data lockstep_job lockstep_transport
  PRIVATE lockstep_cpu PkgConfig::XxHash)
