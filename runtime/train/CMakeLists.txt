lockstep_library(train
  SOURCES cluster.cc comparison.cc cpu_ranks.cc devices.cc digest.cc gpu_ranks.cc memory_use.cc
          preference_batch.cc progress.cc run_folder.cc saved_model.cc schedule.cc shard.cc
          step_buffers.cc trainer.cc weights.cc
  PUBLIC lockstep_data lockstep_job lockstep_transport
  PRIVATE lockstep_cpu lockstep_gpu PkgConfig::XxHash)
