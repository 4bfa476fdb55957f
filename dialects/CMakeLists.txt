add_subdirectory(sharding)
add_subdirectory(tensor)
