lockstep_library(job
                 SOURCES grains.cc job.cc key_table.cc keys.cc known_models.cc layout.cc
                         model_source.cc settings.cc values.cc
                 PUBLIC lockstep_io)
