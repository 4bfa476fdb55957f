# The programs of the GPU check.
