lockstep_library(engine
  SOURCES batch.cc cluster.cc cpu_ranks.cc devices.cc gpu_ranks.cc memory_use.cc profiler.cc
          shard.cc step_buffers.cc
  PUBLIC lockstep_data lockstep_job lockstep_transport PkgConfig::XxHash
  PRIVATE lockstep_cpu lockstep_gpu)
