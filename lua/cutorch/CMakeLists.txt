# Built with or without CUDA: it only knows the plug-in's header, and loads it at run time.
rk_lua_package(cutorch ${CMAKE_DL_LIBS})
target_include_directories(lua_cutorch PRIVATE ${PROJECT_SOURCE_DIR}/cunn)
