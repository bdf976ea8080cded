pkg_check_modules(Editline REQUIRED IMPORTED_TARGET libedit)
rk_lua_package(trepl PkgConfig::Editline)

# What `?name` reads about native functions.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/rekindle)
foreach(folder docs types)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${PROJECT_BINARY_DIR}/share/rekindle/${folder}
    SYMBOLIC)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/${folder} DESTINATION share/rekindle)
endforeach()
