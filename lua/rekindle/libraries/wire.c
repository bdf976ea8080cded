/* rekindle.wire: protocol buffers, by protobuf-c. rekindle/protobuf.lua is its public face.
 * A message is described from Lua, so no code is generated: its struct is a slot for each field. */
#include "binding/call.h"
#include "binding/objects.h"
#include "file/file.h"

#include <limits.h>
#include <protobuf-c/protobuf-c.h>
#include <stdlib.h>
#include <string.h>

typedef struct slot {
    union {
        size_t count; /* of a repeated field */
        protobuf_c_boolean is_set;
    };
    union {
        ProtobufCBinaryData bytes;
        void *pointer; /* to a message, or to the items of a repeated field */
        int64_t number;
    } value;
} slot;

typedef struct message {
    ProtobufCMessage base;
    slot slots[];
} message;

typedef enum kind { INT, FLOAT, DOUBLE, BOOL, STRING, BYTES, MESSAGE } kind;

static const char *const KIND_NAMES[] = {"int", "float", "double", "bool", "string", "bytes", NULL};

static const struct {
    size_t size;
    ProtobufCType type;
    rk_dtype dtype; /* of a tensor that holds a run of them */
} KINDS[] = {
    [INT] = {sizeof(int64_t), PROTOBUF_C_TYPE_INT64, RK_LONG},
    [FLOAT] = {sizeof(float), PROTOBUF_C_TYPE_FLOAT, RK_FLOAT},
    [DOUBLE] = {sizeof(double), PROTOBUF_C_TYPE_DOUBLE, RK_DOUBLE},
    [BOOL] = {sizeof(protobuf_c_boolean), PROTOBUF_C_TYPE_BOOL, RK_INT},
    [STRING] = {sizeof(ProtobufCBinaryData), PROTOBUF_C_TYPE_BYTES, RK_BYTE},
    [BYTES] = {sizeof(ProtobufCBinaryData), PROTOBUF_C_TYPE_BYTES, RK_BYTE},
    [MESSAGE] = {sizeof(void *), PROTOBUF_C_TYPE_MESSAGE, RK_BYTE},
};

enum { MAX_FIELDS = 128 };

typedef struct schema {
    ProtobufCMessageDescriptor base;
    ProtobufCFieldDescriptor fields[MAX_FIELDS];
    ProtobufCIntRange ranges[MAX_FIELDS + 1];
    kind kinds[MAX_FIELDS];
    bool as_tensor[MAX_FIELDS];
} schema;

static const char SCHEMA[] = "rekindle.wire.schema", DECODING[] = "rekindle.wire.decoding";

/* Schemas */

static void *push_zeroed(lua_State *L, size_t size) {
    return memset(lua_newuserdata(L, size), 0, size);
}

static bool has_flag(lua_State *L, const char *name) {
    lua_getfield(L, -1, name);
    const bool flag = lua_toboolean(L, -1);
    lua_pop(L, 1);
    return flag;
}

/* Describes the field whose table is on top of the stack. */
static void describe_field(lua_State *L, schema *type, unsigned i) {
    ProtobufCFieldDescriptor *field = &type->fields[i];
    const size_t start = offsetof(message, slots) + i * sizeof(slot);
    field->quantifier_offset = (unsigned)start;
    field->offset = (unsigned)(start + offsetof(slot, value));
    field->label = has_flag(L, "repeated") ? PROTOBUF_C_LABEL_REPEATED : PROTOBUF_C_LABEL_OPTIONAL;
    field->flags = has_flag(L, "packed") ? PROTOBUF_C_FIELD_FLAG_PACKED : 0;
    type->as_tensor[i] = has_flag(L, "tensor");
    lua_getfield(L, -1, "name");
    lua_rawgeti(L, -2, 1);
    lua_rawgeti(L, -3, 2);
    field->name = luaL_checkstring(L, -3);
    field->id = (uint32_t)luaL_checkinteger(L, -2);
    field->descriptor = luaL_testudata(L, -1, SCHEMA);
    type->kinds[i] = field->descriptor ? MESSAGE : (kind)luaL_checkoption(L, -1, NULL, KIND_NAMES);
    field->type = KINDS[type->kinds[i]].type;
    type->ranges[i] = (ProtobufCIntRange){(int)field->id, i};
    lua_pop(L, 3);
}

static int describe(lua_State *L) {
    luaL_checktype(L, 1, LUA_TTABLE);
    const unsigned count = (unsigned)lua_objlen(L, 1);
    luaL_argcheck(L, count <= MAX_FIELDS, 1, "more than 128 fields");
    lua_getfield(L, 1, "name");
    const char *name = luaL_checkstring(L, -1);
    schema *type = push_zeroed(L, sizeof *type);
    luaL_setmetatable(L, SCHEMA);
    lua_pushvalue(L, 1);
    lua_setfenv(L, -2); /* keeps the names and the inner schemas alive */
    for (unsigned i = 0; i < count; i++) {
        lua_rawgeti(L, 1, (int)i + 1);
        describe_field(L, type, i);
        lua_pop(L, 1);
    }
    type->ranges[count].orig_index = count;
    type->base = (ProtobufCMessageDescriptor){
        .magic = PROTOBUF_C__MESSAGE_DESCRIPTOR_MAGIC,
        .name = name,
        .sizeof_message = sizeof(message) + count * sizeof(slot),
        .n_fields = count,
        .fields = type->fields,
        .n_field_ranges = count,
        .field_ranges = type->ranges,
    };
    return 1;
}

/* Encoding. The structs point into the caller's strings and tensors. */

enum { ARENA = 4 }; /* the stack index of the table that keeps the structs alive */

static void *allocate(lua_State *L, size_t size) {
    void *memory = push_zeroed(L, size);
    lua_pushboolean(L, true);
    lua_rawset(L, ARENA);
    return memory;
}

static int refuse(lua_State *L, const schema *type, unsigned i) {
    return luaL_error(L, "%s.%s cannot hold %s", type->base.name, type->fields[i].name,
                      RKL_VALUE(L, -1));
}

/* The value on top of the stack, if it is a contiguous tensor on the host. */
static const rk_tensor *to_dense(lua_State *L) {
    const rk_tensor *tensor = rkl_to_tensor(L, -1);
    if (!tensor || rk_device_of(tensor) != rk_cpu() || !rk_is_contiguous(tensor)) return NULL;
    RKL_RUN(L, "protobuf", rk_check_bounds(tensor));
    return tensor;
}

/* The readers below call each other only as deep as schemas nest, and none can contain itself. */
static message *read_message(lua_State *L, const schema *type);

/* Stores the value on top of the stack as an item of field `i`; false if it is of another kind. */
static bool read_item(lua_State *L, const schema *type, unsigned i, void *item) {
    const kind wanted = type->kinds[i];
    const int given = lua_type(L, -1);
    const double number = given == LUA_TNUMBER ? lua_tonumber(L, -1) : 0;
    ProtobufCBinaryData *bytes = item;
    const rk_tensor *tensor = wanted == BYTES ? to_dense(L) : NULL;
    if (tensor) {
        bytes->len = (size_t)rk_dtype_bytes(tensor->dtype, rk_count(tensor));
        bytes->data = bytes->len ? rk_data(tensor) : NULL;
    } else if ((wanted == BYTES || wanted == STRING) && given == LUA_TSTRING) {
        bytes->data = (uint8_t *)lua_tolstring(L, -1, &bytes->len);
    } else if (wanted == MESSAGE && given == LUA_TTABLE) {
        *(message **)item = read_message(L, type->fields[i].descriptor);
    } else if (wanted == BOOL && given == LUA_TBOOLEAN) {
        *(protobuf_c_boolean *)item = lua_toboolean(L, -1);
    } else if (wanted == FLOAT && given == LUA_TNUMBER) {
        *(float *)item = (float)number;
    } else if (wanted == DOUBLE && given == LUA_TNUMBER) {
        *(double *)item = number;
    } else if (wanted == INT && given == LUA_TNUMBER && number >= -0x1p63 && number <= 0x1p63) {
        *(int64_t *)item = number < 0x1p63 ? (int64_t)number : INT64_MAX;
        return (double)*(int64_t *)item == number;
    } else {
        return false;
    }
    return true;
}

static void read_list(lua_State *L, const schema *type, unsigned i, slot *field) {
    const kind wanted = type->kinds[i];
    const rk_tensor *tensor = wanted < STRING ? to_dense(L) : NULL;
    if (tensor && tensor->dtype == KINDS[wanted].dtype) {
        field->count = (size_t)rk_count(tensor);
        field->value.pointer = field->count ? rk_data(tensor) : NULL;
        return;
    }
    if (!lua_istable(L, -1)) refuse(L, type, i);
    field->count = lua_objlen(L, -1);
    char *items = field->value.pointer = allocate(L, field->count * KINDS[wanted].size);
    for (size_t at = 0; at < field->count; at++) {
        lua_rawgeti(L, -1, (int)at + 1);
        if (!read_item(L, type, i, items + at * KINDS[wanted].size)) refuse(L, type, i);
        lua_pop(L, 1);
    }
}

static message *read_message(lua_State *L, const schema *type) {
    luaL_checkstack(L, LUA_MINSTACK, "a nested message");
    message *result = allocate(L, type->base.sizeof_message);
    result->base.descriptor = &type->base;
    for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
        const char *name = lua_type(L, -2) == LUA_TSTRING ? lua_tostring(L, -2) : "by number";
        unsigned i = 0;
        while (i < type->base.n_fields && strcmp(type->fields[i].name, name) != 0) i++;
        if (i == type->base.n_fields) luaL_error(L, "%s has no field %s", type->base.name, name);
        slot *field = &result->slots[i];
        if (type->fields[i].label == PROTOBUF_C_LABEL_REPEATED) {
            read_list(L, type, i, field);
        } else {
            field->is_set = read_item(L, type, i, &field->value) || refuse(L, type, i);
        }
    }
    return result;
}

typedef struct file_sink {
    ProtobufCBuffer base;
    rk_file *file;
    rk_status status;
} file_sink;

static void append(ProtobufCBuffer *buffer, size_t length, const uint8_t *data) {
    file_sink *sink = (file_sink *)buffer;
    int64_t done = 0;
    if (sink->status != RK_OK || length == 0) return;
    sink->status = rk_file_write(sink->file, data, (int64_t)length, &done);
}

static int encode(lua_State *L) {
    const schema *type = luaL_checkudata(L, 1, SCHEMA);
    luaL_checktype(L, 2, LUA_TTABLE);
    lua_settop(L, ARENA - 1);
    lua_newtable(L);
    lua_pushvalue(L, 2);
    const message *root = read_message(L, type);
    const size_t size = protobuf_c_message_get_packed_size(&root->base);
    if (size > INT_MAX) return luaL_error(L, "a protocol buffer holds at most 2 GB");
    if (lua_islightuserdata(L, 3)) {
        file_sink sink = {{append}, lua_touserdata(L, 3), RK_OK};
        protobuf_c_message_pack_to_buffer(&root->base, &sink.base);
        if (sink.status != RK_OK) rkl_raise(L, "protobuf");
        return 0;
    }
    uint8_t *bytes = lua_newuserdata(L, size);
    lua_pushlstring(L, (const char *)bytes, protobuf_c_message_pack(&root->base, bytes));
    return 1;
}

/* Decoding */

/* A file of many empty messages would otherwise take hundreds of times its size. */
enum { ALLOCATED_PER_BYTE = 16, ALLOCATED_AT_LEAST = 1 << 28 };

typedef struct decoding {
    ProtobufCMessage *root;
    size_t budget; /* the bytes that may still be allocated */
    bool is_too_large;
} decoding;

static void *allocate_in_budget(void *data, size_t size) {
    decoding *job = data;
    void *memory = size <= job->budget ? malloc(size) : NULL;
    job->budget -= memory ? size : 0;
    job->is_too_large |= !memory;
    return memory;
}

static void release(void *data, void *memory) {
    (void)data;
    free(memory);
}

static void free_decoded(decoding *job) {
    protobuf_c_message_free_unpacked(job->root, &(ProtobufCAllocator){.free = release});
    job->root = NULL;
}

static int collect_decoded(lua_State *L) {
    free_decoded(lua_touserdata(L, 1));
    return 0;
}

static void release_storage(rk_storage *storage) {
    free(storage->owner);
}

/* Pushes a vector that takes over the memory, which the caller must then forget. */
static void push_adopted(lua_State *L, rk_dtype dtype, void *data, size_t count) {
    rk_tensor *tensor = rkl_new_tensor(L, rk_cpu(), dtype);
    rk_storage *storage = NULL;
    if (count == 0) return;
    RKL_RUN(L, "protobuf",
            rk_storage_wrap(&storage, rk_cpu(), dtype, data, (int64_t)count, data, NULL));
    const rk_shape shape = {.ndim = 1, .size = {(int64_t)count}};
    const rk_status status = rk_tensor_set_storage(tensor, storage, 0, &shape, NULL);
    if (status == RK_OK) storage->release_owner = release_storage;
    rk_storage_release(storage);
    if (status != RK_OK) rkl_raise(L, "protobuf");
}

static void push_message(lua_State *L, message *source);

static void push_item(lua_State *L, kind held, void *item) {
    ProtobufCBinaryData *bytes = item;
    switch (held) {
    case INT: lua_pushnumber(L, (double)*(int64_t *)item); break;
    case FLOAT: lua_pushnumber(L, *(float *)item); break;
    case DOUBLE: lua_pushnumber(L, *(double *)item); break;
    case BOOL: lua_pushboolean(L, *(protobuf_c_boolean *)item); break;
    case STRING: lua_pushlstring(L, bytes->len ? (const char *)bytes->data : "", bytes->len); break;
    case MESSAGE: push_message(L, *(message **)item); break;
    case BYTES:
        push_adopted(L, RK_BYTE, bytes->data, bytes->len);
        if (bytes->len) bytes->data = NULL;
    }
}

static void push_message(lua_State *L, message *source) {
    const schema *type = (const schema *)source->base.descriptor;
    luaL_checkstack(L, LUA_MINSTACK, "a nested message");
    lua_newtable(L);
    for (unsigned i = 0; i < type->base.n_fields; i++) {
        const kind held = type->kinds[i];
        slot *field = &source->slots[i];
        if (type->fields[i].label != PROTOBUF_C_LABEL_REPEATED) {
            if (held == MESSAGE ? !field->value.pointer : !field->is_set) continue;
            push_item(L, held, &field->value);
        } else if (type->as_tensor[i] && held < STRING) {
            push_adopted(L, KINDS[held].dtype, field->value.pointer, field->count);
            if (field->count) *field = (slot){0};
        } else {
            lua_createtable(L, (int)field->count, 0);
            for (size_t at = 0; at < field->count; at++) {
                push_item(L, held, (char *)field->value.pointer + at * KINDS[held].size);
                lua_rawseti(L, -2, (int)at + 1);
            }
        }
        lua_setfield(L, -2, type->fields[i].name);
    }
}

static int decode(lua_State *L) {
    const schema *type = luaL_checkudata(L, 1, SCHEMA);
    lua_settop(L, 2);
    const rk_tensor *tensor = to_dense(L);
    size_t size = 0;
    const void *bytes = "";
    if (tensor && tensor->dtype == RK_BYTE) {
        size = (size_t)rk_count(tensor);
        if (size) bytes = rk_data(tensor);
    } else {
        bytes = luaL_checklstring(L, 2, &size);
    }
    if (size > INT_MAX) return luaL_error(L, "a protocol buffer holds at most 2 GB");
    decoding *job = push_zeroed(L, sizeof *job);
    luaL_setmetatable(L, DECODING);
    job->budget = ALLOCATED_AT_LEAST + ALLOCATED_PER_BYTE * size;
    ProtobufCAllocator allocator = {allocate_in_budget, release, job};
    job->root = protobuf_c_message_unpack(&type->base, &allocator, size, bytes);
    if (job->is_too_large) return luaL_error(L, "the %s needs too much memory", type->base.name);
    if (!job->root) return luaL_error(L, "the bytes are not a whole %s", type->base.name);
    push_message(L, (message *)job->root);
    free_decoded(job);
    return 1;
}

int luaopen_rekindle_wire(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"describe", describe}, {"encode", encode}, {"decode", decode}, {NULL}};
    luaL_newmetatable(L, SCHEMA);
    luaL_newmetatable(L, DECODING);
    lua_pushcfunction(L, collect_decoded);
    lua_setfield(L, -2, "__gc");
    luaL_newlib(L, functions);
    return 1;
}
