/* rekindle.protobuf: the fields of a message of protocol buffers, by protobuf-c. types/rekindle
 * describes it. */
#include <lauxlib.h>
#include <protobuf-c/protobuf-c.h>
#include <string.h>

/* A message type that declares no field, so that the library keeps each as an unknown one. */
static const ProtobufCMessageDescriptor any_message = {
    .magic = PROTOBUF_C__MESSAGE_DESCRIPTOR_MAGIC,
    .sizeof_message = sizeof(ProtobufCMessage),
};

/* The varint that starts a field's bytes, which the library has checked. Sets how long it is. */
static uint64_t varint(const uint8_t *bytes, size_t *length) {
    uint64_t value = 0;
    do value |= (uint64_t)(bytes[*length] & 0x7F) << (7 * *length);
    while (bytes[(*length)++] & 0x80);
    return value;
}

static void push_value(lua_State *L, const ProtobufCMessageUnknownField *field) {
    size_t skipped = 0;
    if (field->wire_type == PROTOBUF_C_WIRE_TYPE_32BIT) {
        float value = 0;
        memcpy(&value, field->data, sizeof value);
        lua_pushnumber(L, value);
    } else if (field->wire_type == PROTOBUF_C_WIRE_TYPE_VARINT) {
        lua_pushnumber(L, (double)(int64_t)varint(field->data, &skipped));
    } else {
        if (field->wire_type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED) varint(field->data, &skipped);
        lua_pushlstring(L, (const char *)field->data + skipped, field->len - skipped);
    }
}

static int push_fields(lua_State *L) {
    const ProtobufCMessage *message = lua_touserdata(L, 1);
    lua_newtable(L);
    for (unsigned i = 0; i < message->n_unknown_fields; i++) {
        const ProtobufCMessageUnknownField *field = &message->unknown_fields[i];
        lua_rawgeti(L, 2, (int)field->tag);
        if (lua_isnil(L, -1)) lua_newtable(L);
        push_value(L, field);
        lua_rawseti(L, -2, (int)lua_objlen(L, -2) + 1);
        lua_rawseti(L, 2, (int)field->tag);
        lua_settop(L, 2);
    }
    return 1;
}

static int fields(lua_State *L) {
    size_t length = 0;
    const uint8_t *bytes = (const uint8_t *)luaL_checklstring(L, 1, &length);
    lua_pushcfunction(L, push_fields);
    ProtobufCMessage *message = protobuf_c_message_unpack(&any_message, NULL, length, bytes);
    if (!message) return 0;
    lua_pushlightuserdata(L, message);
    const int failed = lua_pcall(L, 1, 1, 0);
    protobuf_c_message_free_unpacked(message, NULL);
    return failed ? lua_error(L) : 1;
}

int luaopen_rekindle_protobuf(lua_State *L);

int luaopen_rekindle_protobuf(lua_State *L) {
    static const luaL_Reg functions[] = {{"fields", fields}, {NULL}};
    luaL_newlib(L, functions);
    return 1;
}
