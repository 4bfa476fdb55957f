add_subdirectory(io)
add_subdirectory(text)
add_subdirectory(data)
