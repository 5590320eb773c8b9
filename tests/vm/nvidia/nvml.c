// SPDX-License-Identifier: Apache-2.0
/*
 * A libnvidia-ml.so.1 with one H100, for NVIDIA's real nvidia-smi 550 to load. That program then parses the arguments,
 * words the answers and chooses the exit code. What is not defined here is a stub that returns "not supported".
 *
 * The GPU is the one that module/nvidia.c drives. A test sets its condition with the files in STATE, which each hold
 * a number. One named NAME.after_reset counts once the file was_reset is there.
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "../module/nvidia.h"

#define STATE "/run/nvml/"
#define BUS 0x0c
#define NODE "/dev/nvidia0"
#define LINKS 18
#define SLICES 8

enum { SUCCESS, INVALID_ARGUMENT = 2, NOT_SUPPORTED, NOT_FOUND = 6, TIMEOUT = 10, RESET_REQUIRED = 16, IN_USE = 19, NO_RESOURCES = 23 };

static int node = -1;
static char gpu;

static int get(const char *name, int otherwise)
{
	char path[64];
	FILE *file;

	snprintf(path, sizeof(path), STATE "%s.after_reset", name);
	if (access(STATE "was_reset", F_OK) || access(path, F_OK))
		snprintf(path, sizeof(path), STATE "%s", name);
	if ((file = fopen(path, "r"))) {
		if (fscanf(file, "%i", &otherwise) != 1)
			abort();
		fclose(file);
	}
	return otherwise;
}

static int put(const char *path, const char *text)
{
	int file = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644);
	int failed = file < 0 || write(file, text, strlen(text)) < 0;

	close(file);
	return failed;
}

static void set(const char *name, int value)
{
	char path[64], text[16];

	snprintf(path, sizeof(path), STATE "%s", name);
	snprintf(text, sizeof(text), "%d\n", value);
	put(path, text);
}

/* Gives a value, unless the test has every call fail. */
static int answer(unsigned int *place, unsigned int value)
{
	*place = value;
	return get("error", SUCCESS);
}

/* As the real library does, it makes a missing node, and leaves out a GPU that does not start. */
int nvmlInitWithFlags(unsigned int flags)
{
	mknod(NODE, S_IFCHR | 0666, makedev(195, 0));
	if (node < 0)
		node = open(NODE, O_RDWR);
	return SUCCESS;
}

int nvmlInit_v2(void) { return nvmlInitWithFlags(0); }
int nvmlShutdown(void) { return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned int *count) { *count = node >= 0; return SUCCESS; }
int nvmlDeviceGetHandleByIndex_v2(unsigned int index, void **device) { *device = &gpu; return get("handle_error", SUCCESS); }
int nvmlDeviceGetIndex(void *device, unsigned int *index) { *index = 0; return SUCCESS; }
int nvmlDeviceGetName(void *device, char *name) { strcpy(name, "NVIDIA H100 80GB HBM3"); return SUCCESS; }
int nvmlDeviceGetUUID(void *device, char *uuid) { strcpy(uuid, "GPU-0000defb-0000-0000-0000-000000000001"); return SUCCESS; }
int nvmlDeviceGetSerial(void *device, char *serial) { strcpy(serial, "1650000000001"); return SUCCESS; }
int nvmlDeviceGetVbiosVersion(void *device, char *version) { strcpy(version, "96.00.74.00.0D"); return SUCCESS; }
int nvmlDeviceGetPcieReplayCounter(void *device, unsigned int *count) { return answer(count, get("replays", 0)); }
int nvmlDeviceGetEccMode(void *device, unsigned int *current, unsigned int *pending) { return answer(current, *pending = 1); }
int nvmlDeviceGetArchitecture(void *device, unsigned int *hopper) { *hopper = 9; return SUCCESS; }
int nvmlDeviceIsMigDeviceHandle(void *device, unsigned int *is) { *is = 0; return SUCCESS; }
int nvmlSystemGetDriverVersion(char *version) { strcpy(version, "550.163.01"); return SUCCESS; }
int nvmlEventSetCreate(void **set) { return SUCCESS; }
int nvmlEventSetFree(void *set) { return SUCCESS; }
int nvmlDeviceValidateInforom(void *device) { return get("inforom_error", SUCCESS); }

int nvmlDeviceGetPerformanceState(void *device, unsigned int *state)
{
	return ioctl(node, IS_WEDGED) > 0 ? RESET_REQUIRED : answer(state, 0);
}

int nvmlDeviceGetTemperature(void *device, int sensor, unsigned int *celsius)
{
	return ioctl(node, IS_WEDGED) > 0 ? RESET_REQUIRED : answer(celsius, 31);
}

const char *nvmlErrorString(int error)
{
	switch (error) {
	case SUCCESS: return "Success";
	case INVALID_ARGUMENT: return "Invalid Argument";
	case NOT_SUPPORTED: return "Not Supported";
	case NOT_FOUND: return "Not Found";
	case TIMEOUT: return "Timeout";
	case RESET_REQUIRED: return "GPU requires reset";
	case IN_USE: return "In use by another client";
	case NO_RESOURCES: return "Insufficient Resources";
	default: return "Unknown Error";
	}
}

struct pci {
	char short_id[16];
	unsigned int domain, bus, device, id, subsystem;
	char bus_id[32];
};

int nvmlDeviceGetPciInfo_v3(void *device, struct pci *pci)
{
	*pci = (struct pci){ "0000:0C:00.0", 0, BUS, 0, 0x233010de, 0x16c110de, "00000000:0C:00.0" };
	return SUCCESS;
}

struct extended_pci {
	unsigned int version, domain, bus, device, id, subsystem, class, subclass;
	char bus_id[32];
};

int nvmlDeviceGetPciInfoExt(void *device, struct extended_pci *pci)
{
	*pci = (struct extended_pci){ pci->version, 0, BUS, 0, 0x233010de, 0x16c110de, 3, 2, "00000000:0C:00.0" };
	return SUCCESS;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *id, void **device)
{
	*device = &gpu;
	return node >= 0 && strcasestr(id, ":0c:00") ? SUCCESS : NOT_FOUND;
}

int nvmlDeviceGetMemoryInfo_v2(void *device, unsigned long long *memory)
{
	memory[1] = memory[3] = 81559ull << 20;
	memory[2] = memory[4] = 0;
	return get("error", SUCCESS);
}

int nvmlDeviceGetSupportedClocksThrottleReasons(void *device, unsigned long long *mask) { *mask = 0x1ff; return SUCCESS; }

int nvmlDeviceGetCurrentClocksThrottleReasons(void *device, unsigned long long *mask)
{
	*mask = get("clock_events", 0x1);
	return get("error", SUCCESS);
}

static int profile_of(long handle);

int nvmlDeviceGetRemappedRows(void *device, unsigned int *corrected, unsigned int *uncorrected, unsigned int *pending,
			      unsigned int *failed)
{
	for (long handle = 1; handle <= SLICES; handle++)
		if (profile_of(handle) >= 0)
			return NOT_SUPPORTED;
	*corrected = *uncorrected = 0;
	*pending = get("remap_pending", 0);
	return answer(failed, get("remap_failed", 0));
}

/* Errors of type 1 are uncorrected, counters of type 0 are volatile, and location 2 is DRAM. */
int nvmlDeviceGetMemoryErrorCounter(void *device, int error, int counter, int location, unsigned long long *count)
{
	*count = error == 1 && counter == 0 && location == 2 ? get("dram_uncorrected", 0) : 0;
	return get("error", SUCCESS);
}

struct sram_status {
	unsigned int version;
	unsigned long long counts[11];
	unsigned int is_over_threshold;
};

int nvmlDeviceGetSramEccErrorStatus(void *device, struct sram_status *status)
{
	*status = (struct sram_status){ status->version, .is_over_threshold = get("sram_threshold", 0) };
	return get("error", SUCCESS);
}

struct fabric {
	unsigned int version;
	unsigned char cluster[16];
	unsigned int status, clique;
	unsigned char state;
	unsigned int health;
};

int nvmlDeviceGetGpuFabricInfoV(void *device, struct fabric *fabric)
{
	*fabric = (struct fabric){ fabric->version, .status = get("fabric_status", SUCCESS), .state = get("fabric_state", 3) };
	return get("error", SUCCESS);
}

int nvmlDeviceGetNvLinkState(void *device, unsigned int link, unsigned int *is_up)
{
	return link < LINKS ? answer(is_up, !(get("links_down", 0) >> link & 1) && !get("mig_mode", 0)) : INVALID_ARGUMENT;
}

enum { COMMON_LINK_SPEED = 90, LINK_COUNT, LINK_REPLAYS = 161, LINK_RECOVERIES, LINK_CRC_ERRORS, LINK_SPEED, LINK_STATE, RESET_STATUS = 226, DRAIN_AND_RESET_STATUS };

struct field {
	unsigned int id, scope;
	long long time, latency;
	unsigned int type, error;
	unsigned long long value;
};

int nvmlDeviceGetFieldValues(void *device, int count, struct field *fields)
{
	for (struct field *field = fields; field < fields + count; field++) {
		unsigned int value = 0;

		field->type = 1;
		field->error = get("error", SUCCESS);
		if (field->id == LINK_COUNT)
			value = LINKS;
		else if (field->id == LINK_STATE)
			field->error = nvmlDeviceGetNvLinkState(device, field->scope, &value);
		else if (field->id == LINK_SPEED || field->id == COMMON_LINK_SPEED)
			value = 26562;
		else if (field->id == RESET_STATUS)
			value = get("reset_required", 0);
		else if (field->id == LINK_REPLAYS)
			value = get("link_replays", 0);
		else if (field->id == DRAIN_AND_RESET_STATUS || field->id == LINK_RECOVERIES || field->id == LINK_CRC_ERRORS)
			value = 0;
		else
			field->error = NOT_SUPPORTED;
		field->value = value;
	}
	return SUCCESS;
}

int nvmlDeviceGetPersistenceMode(void *device, unsigned int *mode) { return answer(mode, get("persistence", 0)); }

/* The library asks the daemon, and waits for it to have opened or closed the GPU. */
int nvmlDeviceSetPersistenceMode(void *device, unsigned int mode)
{
	char done;
	int reply;

	if (get("error", SUCCESS))
		return get("error", SUCCESS);
	put(STATE "persistenced.request", mode ? "1\n" : "0\n");
	reply = open(STATE "persistenced.reply", O_RDONLY);
	return read(reply, &done, 1) != 1 || close(reply) ? 999 : SUCCESS;
}

/* MIG. An instance is a file named for its first slice, which holds its profile. A handle is that slice plus 1. */

static const struct { unsigned int id, slices, size; const char *name; } profiles[] = {
	{ 19, 1, 1, "MIG 1g.10gb" }, { 14, 2, 2, "MIG 2g.20gb" }, { 9, 3, 4, "MIG 3g.40gb" }, { 5, 4, 4, "MIG 4g.40gb" },
	{ 0, 7, 8, "MIG 7g.80gb" },
};
#define PROFILES (sizeof(profiles) / sizeof(*profiles))

static const char *instance(const char *kind, long handle)
{
	static char name[32];

	snprintf(name, sizeof(name), "%s%ld", kind, handle - 1);
	return name;
}

static int profile_of(long handle)
{
	for (unsigned int index = 0; index < PROFILES; index++)
		if (profiles[index].id == get(instance("gi", handle), -1))
			return index;
	return -1;
}

int nvmlDeviceGetMigMode(void *device, unsigned int *current, unsigned int *pending)
{
	*pending = get("mig_mode", 0);
	return answer(current, *pending);
}

int nvmlDeviceSetMigMode(void *device, unsigned int mode, int *activation)
{
	set("mig_mode", mode);
	return *activation = SUCCESS;
}

struct gpu_profile {
	unsigned int version, id, p2p, slices, instances, engines[6];
	unsigned long long megabytes;
	char name[96];
};

int nvmlDeviceGetGpuInstanceProfileInfoV(void *device, unsigned int index, struct gpu_profile *profile)
{
	if (index >= PROFILES || !get("mig_mode", 0))
		return NOT_SUPPORTED;
	*profile = (struct gpu_profile){ profile->version, profiles[index].id, 0, profiles[index].slices, 7 / profiles[index].slices };
	strcpy(profile->name, profiles[index].name);
	return SUCCESS;
}

int nvmlDeviceGetGpuInstances(void *device, unsigned int profile, long *handles, unsigned int *count)
{
	*count = 0;
	for (long handle = 1; handle <= SLICES; handle++)
		if (get(instance("gi", handle), -1) == profile)
			handles[(*count)++] = handle;
	return SUCCESS;
}

struct gpu_instance {
	void *device;
	unsigned int id, profile, start, size;
};

int nvmlGpuInstanceGetInfo(long handle, struct gpu_instance *info)
{
	int index = profile_of(handle);

	*info = (struct gpu_instance){ &gpu, handle, profiles[index].id, handle - 1, profiles[index].size };
	return SUCCESS;
}

int nvmlDeviceCreateGpuInstanceWithPlacement(void *device, unsigned int profile, const unsigned int *placement, long *handle)
{
	*handle = placement[0] + 1;
	if (profile_of(*handle) >= 0 || get("mig_refused", 0))
		return NO_RESOURCES;
	set(instance("gi", *handle), profile);
	return SUCCESS;
}

int nvmlDeviceGetGpuInstancePossiblePlacements_v2(void *device, unsigned int profile, unsigned int *placements, unsigned int *count)
{
	for (unsigned int index = 0; index < PROFILES; index++) {
		if (profiles[index].id != profile)
			continue;
		*count = SLICES / profiles[index].size;
		for (unsigned int place = 0; placements && place < *count; place++) {
			placements[2 * place] = place * profiles[index].size;
			placements[2 * place + 1] = profiles[index].size;
		}
	}
	return SUCCESS;
}

struct compute_profile {
	unsigned int version, id, slices, instances, engines[6];
	char name[96];
};

/* Each GPU instance has one profile of compute instance, which fills it. */
int nvmlGpuInstanceGetComputeInstanceProfileInfoV(long handle, unsigned int index, unsigned int engines, struct compute_profile *profile)
{
	if (index != profile_of(handle))
		return NOT_SUPPORTED;
	*profile = (struct compute_profile){ profile->version, index, profiles[index].slices, 1 };
	strcpy(profile->name, profiles[index].name);
	return SUCCESS;
}

int nvmlGpuInstanceGetComputeInstances(long handle, unsigned int profile, long *handles, unsigned int *count)
{
	if ((*count = get(instance("ci", handle), -1) == profile))
		*handles = handle;
	return SUCCESS;
}

struct compute_instance {
	void *device;
	long gpu_instance;
	unsigned int id, profile, start, size;
};

int nvmlComputeInstanceGetInfo_v2(long handle, struct compute_instance *info)
{
	*info = (struct compute_instance){ &gpu, handle, 0, profile_of(handle), 0, profiles[profile_of(handle)].slices };
	return SUCCESS;
}

int nvmlGpuInstanceCreateComputeInstance(long handle, unsigned int profile, long *created)
{
	if (get(instance("ci", handle), -1) >= 0)
		return NO_RESOURCES;
	set(instance("ci", *created = handle), profile);
	return SUCCESS;
}

/* The private table through which nvidia-smi finds and resets GPUs. Its order differs between releases. */

static int succeed(void) { return SUCCESS; }
static int refuse(void) { return NOT_SUPPORTED; }
static int none(unsigned int *count) { return *count = 0; }
static int none_for(void *device, unsigned int *count) { return *count = 0; }
static int margin(void *device, int *celsius) { return answer((unsigned int *)celsius, get("margin", 56)); }
static int control(void *device, unsigned int command, void *result, unsigned int size) { return !memset(result, 0, size); }

static int parse_address(const char *text, unsigned int *domain, unsigned int *bus, unsigned int *device)
{
	return sscanf(text, "%x:%x:%x", domain, bus, device) == 3 ? SUCCESS : INVALID_ARGUMENT;
}

static int address_by_index(unsigned int index, unsigned int *domain, unsigned int *bus, unsigned int *device)
{
	*bus = BUS;
	return *domain = *device = 0;
}

/* A reset takes the MIG instances with it. */
static int reset(unsigned int count, void *gpus, unsigned int *results)
{
	if (ioctl(node, RESET))
		return *results = IN_USE;
	for (long handle = 1; handle <= SLICES; handle++) {
		set(instance("gi", handle), -1);
		set(instance("ci", handle), -1);
	}
	set("was_reset", 1);
	return *results = SUCCESS;
}

int nvmlInternalGetExportTable(void ***exported, void *id)
{
	static void *table[400] = {
		[0] = (void *)sizeof(table), [12] = parse_address, [20] = none_for, [32] = control, [75] = address_by_index,
		[81] = nvmlDeviceGetHandleByIndex_v2, [168] = reset, [169] = none, [197] = refuse, [213] = none_for,
		[214] = none_for, [215] = none_for, [240] = margin,
	};

	for (unsigned int entry = 0; entry < sizeof(table) / sizeof(*table); entry++)
		table[entry] = table[entry] ?: succeed;
	*exported = table;
	return SUCCESS;
}
