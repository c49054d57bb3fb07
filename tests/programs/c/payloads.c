// NVTX's payload extension, and no CUDA. Each range is named for where its name is stored.
#include "gpu.h"

#include <nvtx3/nvToolsExtPayload.h>
#include <stddef.h>
#include <uchar.h>

#define FLAG(name) NVTX_PAYLOAD_ENTRY_FLAG_##name
#define TYPE(name) .type = NVTX_PAYLOAD_ENTRY_TYPE_##name
#define FIELD(name) NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_##name
#define MESSAGE FLAG(EVENT_MESSAGE)

static nvtxDomainHandle_t domain;

// Registers a schema with the entries that follow, and gives its id.
#define SCHEMA(more, ...)                                                                               \
  ({                                                                                                    \
    nvtxPayloadSchemaEntry_t entries[] = {__VA_ARGS__};                                                 \
    nvtxPayloadSchemaAttr_t schema = {.type = NVTX_PAYLOAD_SCHEMA_TYPE_STATIC, .entries = entries};     \
    schema.numEntries = sizeof entries / sizeof *entries;                                               \
    schema.fieldMask = FIELD(TYPE) | FIELD(ENTRIES) | FIELD(NUM_ENTRIES) | FIELD(NAME) | FIELD(ALIGNMENT) | FIELD(SCHEMA_ID); \
    (void)(more);                                                                                       \
    uint64_t id = nvtxPayloadSchemaRegister(domain, &schema);                                           \
    memset(entries, 0xff, sizeof entries);                                                              \
    id;                                                                                                 \
  })
#define DYNAMIC (schema.type = NVTX_PAYLOAD_SCHEMA_TYPE_DYNAMIC)

static void range(uint64_t schema, const void *payload, size_t size) {
  nvtxPayloadData_t data = {schema, size, payload};
  nvtxRangePushPayload(domain, &data, 1);
  nvtxRangePopPayload(domain, &data, 1);
}
#define RANGE_OF(schema, value) range(schema, &(value), sizeof(value))

static void layouts(void) {
  struct { char flag; double weight; char name[6]; } fixed = {1, 2, {'i', 'n', 'l', 'i', 'n', 'e'}};
  uint64_t inner = SCHEMA(0, {TYPE(CHAR)}, {TYPE(DOUBLE)}, {MESSAGE, TYPE(CSTRING), .arrayOrUnionDetail = 6});
  RANGE_OF(inner, fixed);

  struct { short first; __typeof__(fixed) inner; } nested = {1, {1, 2, "inner"}};
  RANGE_OF(SCHEMA(0, {TYPE(SHORT)}, {.type = inner}), nested);

  struct __attribute__((packed)) { char flag; const char *name; } packed = {1, "packed pointer"};
  RANGE_OF(SCHEMA(schema.packAlign = 1, {TYPE(CHAR)}, {MESSAGE, TYPE(CSTRING)}), packed);

  nvtxPayloadEnum_t value = {"only", 1, 0};
  nvtxPayloadEnumAttr_t values = {.entries = &value, .numEntries = 1, .sizeOfEnum = 2};
  values.fieldMask = NVTX_PAYLOAD_ENUM_ATTR_FIELD_ENTRIES | NVTX_PAYLOAD_ENUM_ATTR_FIELD_NUM_ENTRIES | NVTX_PAYLOAD_ENUM_ATTR_FIELD_SIZE;
  struct { uint16_t kind; char16_t name[12]; } utf16 = {1, u"utf-16 \U0001F600"};
  uint64_t kind = nvtxPayloadEnumRegister(domain, &values);
  RANGE_OF(SCHEMA(0, {.type = kind}, {MESSAGE, TYPE(CSTRING_UTF16), .arrayOrUnionDetail = 12}), utf16);

  struct { uint32_t length; char32_t name[8]; } counted = {6, U"utf-32!!"};
  RANGE_OF(SCHEMA(DYNAMIC, {TYPE(UINT32)}, {MESSAGE | FLAG(ARRAY_LENGTH_INDEX), TYPE(CSTRING_UTF32)}), counted);

  const char two[] = "first\0last";
  nvtxPayloadSchemaEntry_t terminated = {MESSAGE | FLAG(ARRAY_ZERO_TERMINATED), TYPE(CSTRING)};
  RANGE_OF(SCHEMA(DYNAMIC, terminated, terminated), two);

  struct registered { char unlisted[20]; nvtxStringHandle_t name; } registered = {"", nvtxDomainRegisterStringA(domain, "registered")};
  nvtxPayloadSchemaEntry_t handle = {MESSAGE, TYPE(NVTX_REGISTERED_STRING_HANDLE), .offset = offsetof(struct registered, name)};
  RANGE_OF(SCHEMA(0, {TYPE(CHAR)}, handle), registered);

  int number = 7;
  RANGE_OF(SCHEMA(schema.name = "schema's name", {TYPE(INT)}), number);
  range(NVTX_PAYLOAD_ENTRY_TYPE_CSTRING, "plain string", SIZE_MAX);

  // None has a name that can be read.
  range(inner, &fixed, 10);
  range(12345678, &fixed, sizeof fixed);
  range(inner, NULL, 8);
}

static void *end_range(void *id) { return nvtxRangeEndPayload(domain, *(nvtxRangeId_t *)id, NULL, 0), NULL; }

int main(void) {
  domain = nvtxDomainCreateA("lib");
  printf("enabled %d\n", nvtxDomainIsEnabled(domain));
  layouts();

  // As in NCCL, the program chooses the id.
  const uint64_t chosen = NVTX_PAYLOAD_SCHEMA_ID_STATIC_START + 3;
  SCHEMA(schema.schemaId = chosen, {MESSAGE, TYPE(CSTRING), .arrayOrUnionDetail = 8});
  char name[8] = "payload";
  nvtxPayloadData_t data = {chosen, sizeof name, name};
  nvtxEventAttributes_t outer = named("outer");
  nvtxDomainRangePushEx(domain, &outer);
  printf("depths %d", nvtxRangePushPayload(domain, &data, 1));
  nvtxMarkPayload(domain, &data, 1);
  printf(" %d\n", nvtxDomainRangePop(domain));
  nvtxRangePopPayload(domain, &data, 1);

  nvtxRangeId_t id = nvtxRangeStartPayload(domain, &data, 1);
  run_thread(end_range, &id);

  strcpy(name, "wins");
  // What nvtxPayloadRangePush does. That macro does not compile in CUDA 13.0.
  outer.payloadType = NVTX_PAYLOAD_TYPE_EXT, outer.reserved0 = 1, outer.payload.ullValue = (uintptr_t)&data;
  nvtxDomainRangePushEx(domain, &outer);
  nvtxDomainRangePop(domain);
}
