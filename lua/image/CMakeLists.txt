rk_lua_package(image)

# A module of its own, so that libvips loads only when a program first reads or writes an image.
# GLib's types and threads cannot be unloaded.
pkg_check_modules(Vips REQUIRED IMPORTED_TARGET vips)
rk_native_module(lua_vips image vips SOURCES vips.c LIBRARIES PkgConfig::Vips)
target_link_options(lua_vips PRIVATE LINKER:-z,nodelete LINKER:--as-needed)
