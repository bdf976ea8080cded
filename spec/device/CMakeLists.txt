# Stand-ins for the CUDA plug-in, so that GPU programs can be tested without a GPU. Each is used by
# putting its folder first on the path: LUA_CPATH='build/spec/hidden/?.so;;' th script.lua
function(rk_stand_in name)
  add_library(rk_${name} MODULE ${ARGN})
  target_include_directories(rk_${name} PRIVATE ${PROJECT_SOURCE_DIR}/cunn)
  target_link_libraries(rk_${name} PRIVATE rekindle rk_core_headers)
  target_link_options(rk_${name} PRIVATE LINKER:-z,nodelete)
  set_target_properties(rk_${name} PROPERTIES PREFIX "" OUTPUT_NAME plugin
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/spec/${name}/cutorch)
endfunction()

rk_stand_in(hidden hidden.c)
