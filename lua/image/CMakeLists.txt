pkg_check_modules(Codecs REQUIRED IMPORTED_TARGET libpng libjpeg)
rk_lua_package(image PkgConfig::Codecs)
