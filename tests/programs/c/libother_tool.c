// Another NVTX tool. It writes each call to the file OTHER_TOOL_LOG, and aborts on a handle that is
// not its own. OTHER_TOOL_HANDLES is `numbers`, which collide with kerntally's, `pointers` or `null`.
// With OTHER_TOOL_NO_EXTENSIONS it declines NVTX's extensions.
#include "gpu.h"

#include <nvtx3/nvToolsExtPayload.h>
#include <wchar.h>

struct named_thing {
  char name[64];
};
static struct named_thing things[64];
// The first is left out, so that no number means the same to both tools.
static int thing_count = 1;

static const char *handles(void) { return getenv("OTHER_TOOL_HANDLES") ? getenv("OTHER_TOOL_HANDLES") : "numbers"; }

static void *handle_of(uintptr_t index) {
  return IS(handles(), "null") ? NULL : IS(handles(), "pointers") ? (void *)&things[index] : (void *)(index + 1);
}

static void *make(const char *name) {
  snprintf(things[thing_count].name, sizeof things->name, "%s", name);
  return handle_of(thing_count++);
}

static const char *name_of(const void *handle) {
  if (!handle) return "";
  uintptr_t index = IS(handles(), "pointers") ? (uintptr_t)((struct named_thing *)handle - things) : (uintptr_t)handle - 1;
  REQUIRE(!IS(handles(), "null") && index < (uintptr_t)thing_count);
  return things[index].name;
}

static void note(const char *what, const void *domain, const char *name) {
  FILE *log = fopen(getenv("OTHER_TOOL_LOG"), "a");
  fprintf(log, "%s %s:%s\n", what, name_of(domain), name);
  fclose(log);
}

static const char *narrow(const wchar_t *text) {
  static __thread char buffer[64];
  size_t length = 0;
  for (; text[length] && text[length] < 128; length++) buffer[length] = text[length];
  return buffer[length] = 0, buffer;
}

static const char *message(const nvtxEventAttributes_t *attributes) {
  if (attributes->messageType == NVTX_MESSAGE_TYPE_REGISTERED) return name_of(attributes->message.registered);
  return attributes->messageType == NVTX_MESSAGE_TYPE_ASCII ? attributes->message.ascii : narrow(attributes->message.unicode);
}

// The three forms of a call, and the one with a domain.
#define FORMS(what, type, result)                                                                   \
  static type what##_in(void *domain, const char *name) { return note(#what, domain, name), result; } \
  static type what##_a(const char *name) { return what##_in(NULL, name); }                          \
  static type what##_w(const wchar_t *name) { return what##_in(NULL, narrow(name)); }               \
  static type what##_ex(const nvtxEventAttributes_t *a) { return what##_in(NULL, message(a)); }     \
  static type what##_domain(void *domain, const nvtxEventAttributes_t *a) { return what##_in(domain, message(a)); }
FORMS(push, int, -2)
FORMS(mark, int, 0)
FORMS(start, void *, make(name))

static int pop_domain(void *domain) { return note("pop", domain, ""), -2; }
static int pop(void) { return pop_domain(NULL); }
static void end_domain(void *domain, void *id) { note("end", domain, name_of(id)); }
static void end(void *id) { end_domain(NULL, id); }
static void *create_w(const wchar_t *name) { return make(narrow(name)); }
static void *register_a(void *domain, const char *text) { return name_of(domain), make(text); }
static void *register_w(void *domain, const wchar_t *text) { return register_a(domain, narrow(text)); }
static void destroy(void *domain) { note("destroy", domain, ""); }
static void name_category(uint32_t id, const char *name) { (void)id, note("category", NULL, name); }

static void *create_a(const char *name) {
  for (int index = 0; index < thing_count; index++)
    if (IS(things[index].name, name)) return handle_of(index);
  return make(name);
}

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_export_table) {
  const NvtxExportTableCallbacks *callbacks = get_export_table(NVTX_ETID_CALLBACKS);
  NvtxFunctionTable table;
  unsigned size;
#define SET(id, function) *table[NVTX_CBID_##id] = (NvtxFunctionPointer)function
  callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &size);
  SET(CORE_RangePushA, push_a), SET(CORE_RangePushW, push_w), SET(CORE_RangePushEx, push_ex), SET(CORE_RangePop, pop);
  SET(CORE_MarkA, mark_a), SET(CORE_MarkW, mark_w), SET(CORE_MarkEx, mark_ex), SET(CORE_NameCategoryA, name_category);
  SET(CORE_RangeStartA, start_a), SET(CORE_RangeStartW, start_w), SET(CORE_RangeStartEx, start_ex), SET(CORE_RangeEnd, end);
  callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size);
  SET(CORE2_DomainRangePushEx, push_domain), SET(CORE2_DomainRangePop, pop_domain), SET(CORE2_DomainMarkEx, mark_domain);
  SET(CORE2_DomainRangeStartEx, start_domain), SET(CORE2_DomainRangeEnd, end_domain), SET(CORE2_DomainDestroy, destroy);
  SET(CORE2_DomainCreateA, create_a), SET(CORE2_DomainCreateW, create_w);
  SET(CORE2_DomainRegisterStringA, register_a), SET(CORE2_DomainRegisterStringW, register_w);
  return 1;
}

static uint64_t register_schema(void *domain, const nvtxPayloadSchemaAttr_t *schema) {
  static uint64_t next = NVTX_PAYLOAD_SCHEMA_ID_DYNAMIC_START;
  return note("schema", domain, ""), schema->schemaId ? schema->schemaId : next++;
}

static const char *schema_of(const nvtxPayloadData_t *data) {
  static __thread char text[32];
  return snprintf(text, sizeof text, "%lx", data->schemaId), text;
}

static int push_payload(void *domain, const nvtxPayloadData_t *data) { return push_in(domain, schema_of(data)); }
static int mark_payload(void *domain, const nvtxPayloadData_t *data) { return mark_in(domain, schema_of(data)); }
static void *start_payload(void *domain, const nvtxPayloadData_t *data) { return start_in(domain, schema_of(data)); }

int InitializeInjectionNvtxExtension(nvtxExtModuleInfo_t *module) {
  note("extension", NULL, "");
  if (getenv("OTHER_TOOL_NO_EXTENSIONS")) return 0;
  if (module->moduleId != NVTX_EXT_PAYLOAD_MODULEID) return 1;
#define SLOT(id, function) module->segments->functionSlots[NVTX3EXT_CBID_nvtx##id] = (intptr_t)function
  SLOT(PayloadSchemaRegister, register_schema), SLOT(MarkPayload, mark_payload);
  SLOT(RangePushPayload, push_payload), SLOT(RangePopPayload, pop_domain);
  SLOT(RangeStartPayload, start_payload), SLOT(RangeEndPayload, end_domain);
  return 1;
}

int InitializeInjection(void) { return note("cuda", NULL, ""), 1; }

// When it is preloaded it takes the variable back, as Nsight Systems does.
__attribute__((constructor)) static void claim(void) {
  if (getenv("OTHER_TOOL_CLAIMS")) setenv("NVTX_INJECTION64_PATH", getenv("OTHER_TOOL_CLAIMS"), 1);
}
