pkg_check_modules(Editline REQUIRED IMPORTED_TARGET libedit)
rk_lua_package(trepl PkgConfig::Editline)

# What `?name` reads about native functions.
set(manual ${PROJECT_BINARY_DIR}/${RK_LUA_DIR}/rekindle-manual)
file(MAKE_DIRECTORY ${manual})
foreach(folder docs types)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${manual}/${folder} SYMBOLIC)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/${folder} DESTINATION ${RK_INSTALL_LUA_DIR}/rekindle-manual)
endforeach()
