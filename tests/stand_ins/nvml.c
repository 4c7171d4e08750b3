/* A libnvidia-ml.so.1 that answers as nvml.h says, from the files in $STAND_IN_NVML.
 *
 * The file `driver` and a file for each GPU, named by its index, are read at every call. nvml.py
 * beside this writes them. A line is a keyword and its values:
 *
 *   count N               in `driver`: how many devices there are
 *   uuid TEXT, name TEXT
 *   memory TOTAL USED
 *   busy PERCENT
 *   mig 1                 the GPU is in MIG mode
 *   compute PID BYTES     a process, as are `graphics` lines
 *   sample PID PERCENT    a process's utilization
 *   fail CALL CODE        calls whose names contain CALL return CODE, or hang, or crash
 *
 * With -DOLD_DRIVER it lacks version 3 of the lists of processes.
 */
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

enum { SUCCESS, UNINITIALIZED, INVALID_ARGUMENT, NOT_SUPPORTED, NOT_FOUND = 6, INSUFFICIENT_SIZE };
enum { HANG = -1, CRASH = -2, DRIVER = -1, LINE = 256, MAX_DEVICES = 64, NO_INSTANCE = -1 };

typedef struct device *Device; /* The index plus one. */
typedef struct { unsigned long long total, free, used; } Memory;
typedef struct { unsigned gpu, memory; } Utilization;
typedef struct { unsigned pid; unsigned long long memory; unsigned gpu_instance, compute_instance; } Process;
typedef struct { unsigned pid; unsigned long long time; unsigned sm, memory, encoder, decoder; } Sample;

static int initialized;

static int index_of(Device device) { return (intptr_t)device - 1; }

/* Copies the values of the nth line with this keyword. Returns whether there is one. */
static int lookup(int index, const char *keyword, unsigned nth, char *values) {
    char path[4096], line[LINE];
    size_t length = strlen(keyword);
    int found = 0;
    if (index == DRIVER) snprintf(path, sizeof path, "%s/driver", getenv("STAND_IN_NVML"));
    else snprintf(path, sizeof path, "%s/%d", getenv("STAND_IN_NVML"), index);
    FILE *file = fopen(path, "r");
    if (!file) return 0;
    while (!found && fgets(line, sizeof line, file))
        found = !strncmp(line, keyword, length) && line[length] == ' ' && nth-- == 0;
    fclose(file);
    if (found) {
        line[strcspn(line, "\n")] = 0;
        strcpy(values, line + length + 1);
    }
    return found;
}

static int stated_code(int index, const char *call) {
    char values[LINE], part[LINE];
    int code;
    for (unsigned n = 0; lookup(index, "fail", n, values); n++)
        if (sscanf(values, "%s %d", part, &code) == 2 && strstr(call, part)) return code;
    return SUCCESS;
}

static int failure(int index, const char *call) {
    int code;
    while ((code = stated_code(index, call)) == HANG) usleep(10000);
    if (code == CRASH) raise(SIGKILL);
    return code;
}

#define ENTER(index) \
    char values[LINE]; \
    int code = initialized ? failure(index, __func__) : UNINITIALIZED; \
    if (code) return code

static int copy_text(int index, const char *keyword, char *text, unsigned size) {
    char values[LINE];
    if (!lookup(index, keyword, 0, values)) return NOT_SUPPORTED;
    if (strlen(values) >= size) return INSUFFICIENT_SIZE;
    strcpy(text, values);
    return SUCCESS;
}

static int list_processes(int index, const char *kind, unsigned *count, Process *processes) {
    char values[LINE];
    unsigned room = *count;
    for (*count = 0; lookup(index, kind, *count, values); ++*count) {
        if (*count >= room) continue;
        Process *process = &processes[*count];
        sscanf(values, "%u %llu", &process->pid, &process->memory);
        process->gpu_instance = process->compute_instance = NO_INSTANCE;
    }
    return *count > room ? INSUFFICIENT_SIZE : SUCCESS;
}

int nvmlInitWithFlags(unsigned flags) {
    int code = failure(DRIVER, __func__);
    if (!code) initialized = 1;
    return code;
}

int nvmlShutdown(void) { return SUCCESS; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    ENTER(DRIVER);
    *count = lookup(DRIVER, "count", 0, values) ? atoi(values) : 0;
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device *device) {
    ENTER(index);
    if (!lookup(DRIVER, "count", 0, values) || index >= atoi(values)) return INVALID_ARGUMENT;
    *device = (Device)(intptr_t)(index + 1);
    return SUCCESS;
}

/* A MIG instance has a file whose index is beyond the count. */
int nvmlDeviceGetHandleByUUID(const char *uuid, Device *device) {
    ENTER(DRIVER);
    for (int index = 0; index < MAX_DEVICES; index++) {
        if (lookup(index, "uuid", 0, values) && !strcmp(values, uuid)) {
            *device = (Device)(intptr_t)(index + 1);
            return SUCCESS;
        }
    }
    return NOT_FOUND;
}

int nvmlDeviceGetUUID(Device device, char *uuid, unsigned size) {
    ENTER(index_of(device));
    return copy_text(index_of(device), "uuid", uuid, size);
}

int nvmlDeviceGetName(Device device, char *name, unsigned size) {
    ENTER(index_of(device));
    return copy_text(index_of(device), "name", name, size);
}

int nvmlDeviceGetMemoryInfo(Device device, Memory *memory) {
    ENTER(index_of(device));
    if (!lookup(index_of(device), "memory", 0, values)) return NOT_SUPPORTED;
    sscanf(values, "%llu %llu", &memory->total, &memory->used);
    memory->free = memory->total - memory->used;
    return SUCCESS;
}

int nvmlDeviceGetUtilizationRates(Device device, Utilization *utilization) {
    ENTER(index_of(device));
    if (!lookup(index_of(device), "busy", 0, values)) return NOT_SUPPORTED;
    *utilization = (Utilization){.gpu = atoi(values)};
    return SUCCESS;
}

int nvmlDeviceGetMigMode(Device device, unsigned *current, unsigned *pending) {
    ENTER(index_of(device));
    if (!lookup(index_of(device), "mig", 0, values)) return NOT_SUPPORTED;
    *current = *pending = atoi(values);
    return SUCCESS;
}

#define LIST(function, kind) \
    int function(Device device, unsigned *count, Process *processes) { \
        ENTER(index_of(device)); \
        return list_processes(index_of(device), kind, count, processes); \
    }

LIST(nvmlDeviceGetComputeRunningProcesses_v2, "compute")
LIST(nvmlDeviceGetGraphicsRunningProcesses_v2, "graphics")
#ifndef OLD_DRIVER
LIST(nvmlDeviceGetComputeRunningProcesses_v3, "compute")
LIST(nvmlDeviceGetGraphicsRunningProcesses_v3, "graphics")
#endif

int nvmlDeviceGetProcessUtilization(Device device, Sample *samples, unsigned *count, unsigned long long since) {
    ENTER(index_of(device));
    struct timeval now;
    gettimeofday(&now, NULL);
    unsigned room = samples ? *count : 0;
    for (*count = 0; lookup(index_of(device), "sample", *count, values); ++*count) {
        if (*count >= room) continue;
        samples[*count] = (Sample){.time = now.tv_sec * 1000000ULL + now.tv_usec};
        sscanf(values, "%u %u", &samples[*count].pid, &samples[*count].sm);
    }
    if (!*count) return NOT_FOUND;
    return *count > room ? INSUFFICIENT_SIZE : SUCCESS;
}
