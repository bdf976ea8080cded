find_package(Threads REQUIRED)
rk_lua_package(threads Threads::Threads)
