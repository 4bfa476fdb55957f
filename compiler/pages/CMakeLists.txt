lockstep_library(pages SOURCES page.cc runs_page.cc svg.cc PUBLIC lockstep_report)
