# nn loads every file in its folders of layers, so none may remain from an earlier version.
install(CODE "set(nn_folder ${RK_INSTALL_LUA_DIR}/nn)")
install(CODE [[
  file(GLOB earlier "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/${nn_folder}/*/*.lua")
  if(earlier)
    file(REMOVE ${earlier})
  endif()]])
rk_lua_package(nn)
