/* A GenTL producer with one line-scan camera, for tests. It implements only what harvesters needs.
 *
 * It reads `line` (see line.h), `strip` (rows already in the pixel format) and the XML files from the folder that it
 * is loaded from, so each copy is a camera of its own. It has no thread: frames are given to the queued buffers, or
 * lost, just before each call that could tell the difference.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <libgen.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include "line.h"

/* Numbers from the GenTL standard. */
enum { OK, NOT_IMPLEMENTED = -1003, ACCESS_DENIED = -1005, INVALID_ID = -1007, IO = -1010, TIMEOUT = -1011,
       NOT_AVAILABLE = -1014, INVALID_ADDRESS = -1015, TOO_SMALL = -1016, EXHAUSTED = -1020 };
enum { STRING = 1, INT32 = 5, UINT32 = 6, UINT64 = 8, POINTER = 10, BOOL8 = 11, SIZE = 12 };
enum { NEW_BUFFER_EVENT = 1 };

/* The registers of camera.xml, 8 bytes apart. */
enum { WIDTH, HEIGHT, PIXEL_FORMAT, PAYLOAD_SIZE, LINE_RATE, ENCODER, ACQUIRE, CHUNK_MODE, GAIN, REGISTERS };
enum { MAX_BUFFERS = 8192, MAX_GAIN = 8, CHUNK_ID = 0xE1, CHUNK_BYTES = 4 };

struct buffer {
    uint8_t *memory;
    size_t size;
    void *user;
    struct frame frame;
};
struct queue {
    struct buffer *item[MAX_BUFFERS];
    size_t head, tail;
};

static char the_system, the_interface, the_device, the_camera, the_stream, the_event; /* their addresses are handles */
static char folder[4096];
static volatile struct line *line;
static const uint8_t *strip;
static size_t line_bytes, strip_bytes, announced;
static struct queue empty, filled;
static int64_t plug_at_open, next_frame, acquiring, chunk_mode, gain;
static int lock = -1;

static void push(struct queue *queue, struct buffer *buffer) { queue->item[queue->tail++ % MAX_BUFFERS] = buffer; }
static struct buffer *pop(struct queue *queue) {
    return queue->head < queue->tail ? queue->item[queue->head++ % MAX_BUFFERS] : NULL;
}
static int connected(void) { return line->plug == plug_at_open; }
static size_t image_bytes(void) { return line->stride * line->height; }

static int open_beside(const char *name) {
    char path[sizeof folder + 16];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return open(path, O_RDWR | O_CLOEXEC);
}

static void *map_beside(const char *name, size_t *size) {
    int file = open_beside(name);
    *size = lseek(file, 0, SEEK_END);
    void *memory = mmap(NULL, *size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    return memory;
}

/* Answers to the many "get info" calls. A null destination asks for the size. */
#define ANSWER int32_t *type, void *out, size_t *size
static int answer(int32_t kind, const void *value, size_t length, ANSWER) {
    if (out && *size < length) return TOO_SMALL;
    if (out) memcpy(out, value, length);
    if (type) *type = kind;
    *size = length;
    return OK;
}
#define TEXT(value) answer(STRING, value, strlen(value) + 1, type, out, size)
#define NUMBER(kind, c_type, value) answer(kind, &(c_type){value}, sizeof(c_type), type, out, size)
#define COUNT(value) NUMBER(SIZE, size_t, value)
#define FLAG(value) NUMBER(BOOL8, uint8_t, value)
static int name(const char *value, char *out, size_t *size) {
    return answer(STRING, value, strlen(value) + 1, NULL, out, size);
}

/* Library and system */

int GCInitLib(void) {
    Dl_info self;
    dladdr(&the_system, &self);
    snprintf(folder, sizeof folder, "%s", self.dli_fname);
    dirname(folder);
    line = map_beside("line", &line_bytes);
    strip = map_beside("strip", &strip_bytes);
    return line == MAP_FAILED || strip == MAP_FAILED ? IO : OK;
}
int GCCloseLib(void) { return munmap((void *)line, line_bytes) || munmap((void *)strip, strip_bytes) ? IO : OK; }
int GCGetLastError(int32_t *code, char *out, size_t *size) { return *code = IO, name("test camera", out, size); }
int GCGetInfo(int32_t what, ANSWER) {
    switch (what) {
    case 4: return TEXT("Custom");                   /* transport */
    case 8: return NUMBER(INT32, int32_t, 0);        /* ASCII */
    case 9: return NUMBER(UINT32, uint32_t, 1);      /* GenTL 1. */
    case 10: return NUMBER(UINT32, uint32_t, 5);     /*         5 */
    default: return TEXT("stripscan");               /* names and versions */
    }
}
int TLOpen(void **handle) { return *handle = &the_system, OK; }
int TLClose(void *system) { return OK; }
int TLGetInfo(void *system, int32_t what, ANSWER) { return GCGetInfo(what, type, out, size); }
int TLUpdateInterfaceList(void *system, uint8_t *changed, uint64_t timeout_ms) { return OK; }
int TLGetNumInterfaces(void *system, uint32_t *count) { return *count = 1, OK; }
int TLGetInterfaceID(void *system, uint32_t index, char *out, size_t *size) { return name("link", out, size); }
int TLOpenInterface(void *system, const char *id, void **handle) { return *handle = &the_interface, OK; }

/* Interface and device */

int IFGetInfo(void *interface, int32_t what, ANSWER) { return TEXT(what == 2 ? "Custom" : "link"); }
int TLGetInterfaceInfo(void *system, const char *id, int32_t what, ANSWER) {
    return IFGetInfo(NULL, what, type, out, size);
}
int IFClose(void *interface) { return OK; }
int IFUpdateDeviceList(void *interface, uint8_t *changed, uint64_t timeout_ms) { return OK; }
int IFGetNumDevices(void *interface, uint32_t *count) { return *count = line->plug % 2 == 0, OK; }
int IFGetDeviceID(void *interface, uint32_t index, char *out, size_t *size) { return name("camera", out, size); }
int DevGetInfo(void *device, int32_t what, ANSWER) {
    switch (what) {
    case 0: return TEXT("camera");
    case 1: return TEXT("stripscan");                /* vendor */
    case 2: case 4: return TEXT("Test line camera"); /* model, display name */
    case 3: return TEXT("Custom");
    case 5: return NUMBER(INT32, int32_t, 1);        /* may be opened */
    case 7: return TEXT(strrchr(folder, '/') + 1);   /* the serial number is the folder's name */
    default: return NOT_AVAILABLE;
    }
}
int IFGetDeviceInfo(void *interface, const char *id, int32_t what, ANSWER) {
    return DevGetInfo(NULL, what, type, out, size);
}
int IFOpenDevice(void *interface, const char *id, int32_t access, void **handle) {
    if ((plug_at_open = line->plug) % 2) return INVALID_ID;
    int file = open_beside("line");
    if (flock(file, LOCK_EX | LOCK_NB)) return close(file), ACCESS_DENIED; /* one owner, as long as it lives */
    lock = file, acquiring = chunk_mode = gain = 0;
    return *handle = &the_device, OK;
}
int DevClose(void *device) { return close(lock), OK; }
int DevGetPort(void *device, void **handle) { return *handle = &the_camera, OK; }
int DevGetNumDataStreams(void *device, uint32_t *count) { return *count = 1, OK; }
int DevGetDataStreamID(void *device, uint32_t index, char *out, size_t *size) { return name("rows", out, size); }
int DevOpenDataStream(void *device, const char *id, void **handle) { return *handle = &the_stream, OK; }

/* Ports. Every module must offer an XML file, if only an empty one. */

int GCGetPortInfo(void *port, int32_t what, ANSWER) {
    if (what >= 5 && what <= 10) return FLAG(what == 5 || what == 7 || what == 8); /* little-endian, read, write */
    return TEXT(what == 3 ? "Custom" : "Device");
}
int GCGetPortURL(void *port, char *out, size_t *size) {
    char url[sizeof folder + 32];
    snprintf(url, sizeof url, "file://%s/%s.xml", folder, port == &the_camera ? "camera" : "module");
    return name(url, out, size);
}
int GCGetNumPortURLs(void *port, uint32_t *count) { return *count = 1, OK; }
int GCGetPortURLInfo(void *port, uint32_t index, int32_t what, ANSWER) {
    if (what != 0) return NOT_AVAILABLE;
    return *type = STRING, GCGetPortURL(port, out, size);
}
int GCReadPort(void *port, uint64_t address, void *out, size_t *size) {
    if (!connected()) return IO;
    if (address / 8 >= REGISTERS || *size != 8) return INVALID_ADDRESS;
    int64_t number, registers[REGISTERS] = {
        [WIDTH] = line->width, [HEIGHT] = line->height, [PIXEL_FORMAT] = line->pixel_format,
        [PAYLOAD_SIZE] = image_bytes() + CHUNK_BYTES, [LINE_RATE] = line->rate_hz,
        [ENCODER] = encoder_count(line, present_position(line, &number)), [CHUNK_MODE] = chunk_mode, [GAIN] = gain,
    };
    return memcpy(out, &registers[address / 8], 8), OK;
}
int GCWritePort(void *port, uint64_t address, const void *data, size_t *size) {
    int64_t value;
    if (!connected()) return IO;
    memcpy(&value, data, 8);
    switch (address / 8) {
    case CHUNK_MODE: chunk_mode = value; return OK;
    case GAIN: gain = smaller(value, MAX_GAIN); return OK; /* clamped without a word, as some cameras do */
    case ACQUIRE:
        if ((acquiring = value)) {
            present_position(line, &next_frame);
            if (!line->origin_ns) line->origin_ns = clock_ns();
            if (line->ids_restart) line->id_offset = -next_frame;
        }
        return OK;
    default: return INVALID_ADDRESS;
    }
}

/* Stream */

static void receive_frames(void) {
    struct frame frame;
    for (; acquiring && exposed_frame(line, next_frame, &frame) && connected(); next_frame++) {
        struct buffer *buffer = frame.fate == DROP ? NULL : pop(&empty);
        if (buffer) buffer->frame = frame, push(&filled, buffer);
    }
}

/* Rows past a short frame's end keep whatever the buffer held before. */
static void paint(struct buffer *buffer) {
    struct frame frame = buffer->frame;
    for (int64_t y = 0; y < (frame.fate == INCOMPLETE ? frame.rows / 2 : frame.rows); y++) {
        int64_t row = wrap(frame.direction > 0 ? frame.position + y : frame.position - 1 - y, line->strip_rows);
        memcpy(buffer->memory + y * line->stride, strip + row * line->stride, line->stride);
    }
    memcpy(buffer->memory + image_bytes(), &(uint32_t){encoder_count(line, frame.position)}, CHUNK_BYTES);
}

int DSAnnounceBuffer(void *stream, void *memory, size_t size, void *user, void **handle) {
    if (announced == MAX_BUFFERS) return EXHAUSTED;
    if (size < image_bytes() + CHUNK_BYTES) return TOO_SMALL;
    struct buffer *buffer = *handle = malloc(sizeof *buffer);
    *buffer = (struct buffer){.memory = memory, .size = size, .user = user};
    return announced++, OK;
}
int DSRevokeBuffer(void *stream, struct buffer *buffer, void **memory, void **user) {
    if (memory) *memory = buffer->memory;
    if (user) *user = buffer->user;
    return free(buffer), announced--, OK;
}
int DSQueueBuffer(void *stream, struct buffer *buffer) {
    receive_frames();
    buffer->memory[0] ^= 0xFF; /* it is the driver's again, so a view that someone kept goes bad at once */
    return push(&empty, buffer), OK;
}
int DSFlushQueue(void *stream, int32_t how) { return empty.head = empty.tail, filled.head = filled.tail, OK; }
int DSStartAcquisition(void *stream, int32_t flags, uint64_t count) { return OK; }
int DSStopAcquisition(void *stream, int32_t flags) { return acquiring = 0, OK; }
int DSClose(void *stream) { return OK; }
int DSGetInfo(void *stream, int32_t what, ANSWER) {
    switch (what) {
    case 0: return TEXT("rows");
    case 2: return NUMBER(UINT64, uint64_t, 0); /* underruns, which real producers fail to count too */
    case 3: return COUNT(announced);
    case 8: return FLAG(acquiring);
    case 9: return FLAG(0);                     /* the camera defines the payload's size */
    case 10: return TEXT("Custom");
    case 12: return COUNT(1);                   /* fewest buffers */
    default: return NOT_AVAILABLE;
    }
}
int DSGetBufferInfo(void *stream, struct buffer *buffer, int32_t what, ANSWER) {
    int64_t id = buffer->frame.number + line->id_offset;
    switch (what) {
    case 0: return NUMBER(POINTER, void *, buffer->memory);
    case 1: return COUNT(buffer->size);
    case 2: return NUMBER(POINTER, void *, buffer->user);
    case 7: return FLAG(buffer->frame.fate == INCOMPLETE);
    case 8: return TEXT("Custom");
    case 9: return COUNT(image_bytes() + CHUNK_BYTES); /* filled */
    case 10: return COUNT(line->width);
    case 11: return COUNT(line->height);
    case 14: return COUNT(line->padding);
    case 16: return NUMBER(UINT64, uint64_t, (line->id_limit ? wrap(id, line->id_limit) : id) + 1);
    case 18: return COUNT(0);                          /* the image's offset */
    case 19: return COUNT(1);                          /* the payload is an image */
    case 20: return NUMBER(UINT64, uint64_t, line->pixel_format);
    case 22: return COUNT(buffer->frame.rows);         /* delivered height */
    case 30: return FLAG(chunk_mode);
    default: return NOT_AVAILABLE;                     /* timestamps among them */
    }
}
struct chunk {
    uint64_t id;
    ptrdiff_t offset;
    size_t length;
};
int DSGetBufferChunkData(void *stream, struct buffer *buffer, struct chunk *chunks, size_t *count) {
    if (chunks) *chunks = (struct chunk){CHUNK_ID, image_bytes(), CHUNK_BYTES};
    return *count = 1, OK;
}

/* Events */

int GCRegisterEvent(void *module, int32_t kind, void **handle) {
    return kind == NEW_BUFFER_EVENT ? (*handle = &the_event, OK) : NOT_IMPLEMENTED;
}
int GCUnregisterEvent(void *module, int32_t kind) { return OK; }
int EventFlush(void *event) { return filled.head = filled.tail, OK; }
int EventKill(void *event) { return OK; }
int EventGetInfo(void *event, int32_t what, ANSWER) {
    switch (what) {
    case 0: return NUMBER(INT32, int32_t, NEW_BUFFER_EVENT);
    case 1: return COUNT(filled.tail - filled.head);
    case 3: case 4: return COUNT(2 * sizeof(void *)); /* the size of an event's data */
    default: return NOT_AVAILABLE;
    }
}
int EventGetData(void *event, void *out, size_t *size, uint64_t timeout_ms) {
    for (int64_t start_ns = clock_ns();; usleep(200)) {
        receive_frames();
        struct buffer *buffer = pop(&filled);
        if (buffer) {
            paint(buffer);
            return answer(POINTER, (void *[]){buffer, buffer->user}, 2 * sizeof(void *), NULL, out, size);
        }
        if ((uint64_t)(clock_ns() - start_ns) / 1000000 >= timeout_ms) return TIMEOUT;
    }
}

/* A consumer looks these up when it loads the library, but never calls them. */
#define UNUSED(function) int function(void) { return NOT_IMPLEMENTED; }
UNUSED(DSAllocAndAnnounceBuffer) UNUSED(DSGetBufferID) UNUSED(DSGetBufferPartInfo) UNUSED(DSGetNumBufferParts)
UNUSED(DSGetParentDev) UNUSED(DevGetParentIF) UNUSED(EventGetDataInfo) UNUSED(GCReadPortStacked)
UNUSED(GCWritePortStacked) UNUSED(IFGetParentTL) UNUSED(DSAnnounceCompositeBuffer) UNUSED(DSGetNumFlows)
UNUSED(DSGetFlowInfo) UNUSED(DSGetNumBufferSegments) UNUSED(DSGetBufferSegmentInfo)
