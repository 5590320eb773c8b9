// Stands between defib's load test and the real OpenCL loader. It gives the runtime's device a PCI address and a small
// memory, and can make it misbehave as a faulty card or driver would. The file SHIM_SETTINGS holds, as two words, the
// card's bus in hex and the fault.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REAL(name) ((typeof(&name))dlsym(RTLD_NEXT, #name))

enum { GLOBAL_MEM_SIZE = 0x101f, PCI_BUS_INFO = 0x410f, NV_BUS = 0x4008, NV_SLOT = 0x4009, NV_DOMAIN = 0x400a };
enum { KERNEL_FUNCTION_NAME = 0x1190, OUT_OF_RESOURCES = -5 };

int clGetKernelInfo(void *, unsigned, size_t, void *, size_t *);
int clEnqueueReadBuffer(void *, void *, unsigned, size_t, size_t, void *, unsigned, const void *, void *);
int clEnqueueWriteBuffer(void *, void *, unsigned, size_t, size_t, const void *, unsigned, const void *, void *);

static unsigned bus;
static char fault[32];
// Each kernel's first argument is the buffer that it writes.
static void *written;

__attribute__((constructor)) static void read_settings(void) {
    FILE *settings = fopen(getenv("SHIM_SETTINGS"), "r");
    if (!settings || fscanf(settings, "%x %31s", &bus, fault) != 2) abort();
    fclose(settings);
}

static int is(const char *name) { return strcmp(fault, name) == 0; }

static int answer(const void *value, size_t size, void *out, size_t *size_out) {
    if (out) memcpy(out, value, size);
    if (size_out) *size_out = size;
    return 0;
}

int clGetDeviceInfo(void *device, unsigned key, size_t size, void *out, size_t *size_out) {
    uint32_t address[4] = {0, bus, 0, 0};
    uint64_t memory = 128 << 20;
    if (key == GLOBAL_MEM_SIZE) return answer(&memory, sizeof memory, out, size_out);
    if (key == PCI_BUS_INFO && !is("no-address") && !is("nvidias-address")) return answer(address, sizeof address, out, size_out);
    if (is("nvidias-address") && (key == NV_BUS || key == NV_SLOT || key == NV_DOMAIN))
        return answer(&address[key == NV_BUS], sizeof *address, out, size_out);
    return REAL(clGetDeviceInfo)(device, key, size, out, size_out);
}

int clSetKernelArg(void *kernel, unsigned index, size_t size, const void *value) {
    if (index == 0) memcpy(&written, value, sizeof written);
    return REAL(clSetKernelArg)(kernel, index, size, value);
}

static void flip_a_bit(void *queue) {
    uint32_t word;
    clEnqueueReadBuffer(queue, written, 1, 4000, sizeof word, &word, 0, NULL, NULL);
    word ^= 1;
    clEnqueueWriteBuffer(queue, written, 1, 4000, sizeof word, &word, 0, NULL, NULL);
}

int clEnqueueNDRangeKernel(void *queue, void *kernel, unsigned dimensions, const size_t *offsets, const size_t *sizes,
                           const size_t *groups, unsigned event_count, const void *events, void *event) {
    static int fills, integer_products;
    char name[64];
    clGetKernelInfo(kernel, KERNEL_FUNCTION_NAME, sizeof name, name, NULL);
    int is_fill = strcmp(name, "fill") == 0;
    int is_integer_product = strcmp(name, "multiply_integers") == 0;
    // Each fault comes once, after the load has been right for a while.
    int is_late_fill = is_fill && ++fills == 45;
    int is_late_product = is_integer_product && ++integer_products == 2;
    if (is_late_product && is("hang")) for (;;) pause();
    if (is_late_product && is("crash")) abort();
    if (is_late_product && is("refusal")) return OUT_OF_RESOURCES;
    if (is_late_product && is("skipped-product")) return REAL(clEnqueueNDRangeKernel)(queue, kernel, dimensions, offsets, (size_t[]){1, 1}, groups, event_count, events, event);
    int result = REAL(clEnqueueNDRangeKernel)(queue, kernel, dimensions, offsets, sizes, groups, event_count, events, event);
    if (is_late_fill && is("flipped-bit")) flip_a_bit(queue);
    if (is_late_product && is("wrong-integer")) flip_a_bit(queue);
    if (strcmp(name, "multiply_floats") == 0 && integer_products == 1 && is("wrong-float")) flip_a_bit(queue);
    return result;
}
