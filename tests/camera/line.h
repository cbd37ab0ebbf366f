/* The production line that the test camera looks at: a timetable in a file that line.py shares and edits.
 *
 * Nothing runs to move the strip. Where it is follows from the clock, so it goes on while no process watches.
 * The two structs are mirrored in line.py. Every field is 64 bits wide.
 */
#include <stdint.h>
#include <time.h>

enum fate { DELIVER, DROP, INCOMPLETE };

/* A stretch of steady motion. It starts a new frame, and its last frame may be short. */
struct leg {
    int64_t start_ns, first_frame, position, direction, rows, rate_hz, fate;
};

struct line {
    int64_t edition;   /* odd while the timetable is being edited */
    int64_t origin_ns; /* when acquisition first started, and the strip with it; 0 until then */
    int64_t plug;      /* rises at each unplugging and replugging; odd is unplugged */
    int64_t width, height, pixel_format, stride, padding, strip_rows, rate_hz;
    int64_t id_offset, id_limit, ids_restart, count_offset, counts_per_row;
    int64_t legs;
    struct leg leg[];
};

struct frame {
    int64_t number, due_ns, position, direction, rows, fate;
};

static int64_t clock_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t wrap(int64_t value, int64_t modulus) { return (value % modulus + modulus) % modulus; }

/* Describes a frame by its number; returns whether it has been exposed by now. */
static int exposed_frame(const volatile struct line *line, int64_t number, struct frame *frame) {
    int64_t edition = line->edition, now_ns = clock_ns() - line->origin_ns, i = line->legs - 1;
    while (i > 0 && line->leg[i].first_frame > number) i--;
    struct leg leg = line->leg[i];
    int64_t before = (number - leg.first_frame) * line->height, rows = smaller(line->height, leg.rows - before);
    int64_t due_ns = leg.start_ns + (int64_t)((before + rows) * 1e9 / leg.rate_hz);
    *frame = (struct frame){number, due_ns, leg.position + leg.direction * before, leg.direction, rows, leg.fate};
    return edition % 2 == 0 && edition == line->edition && rows > 0 && due_ns <= now_ns;
}

/* Where the strip is now, and the number of the frame that is being exposed. */
static int64_t present_position(const volatile struct line *line, int64_t *number) {
    for (;;) {
        int64_t edition = line->edition, now_ns = line->origin_ns ? clock_ns() - line->origin_ns : 0;
        int64_t i = line->legs - 1;
        while (i > 0 && line->leg[i].start_ns > now_ns) i--;
        struct leg leg = line->leg[i];
        int64_t rows = smaller(leg.rows, (int64_t)((now_ns - leg.start_ns) * 1e-9 * leg.rate_hz));
        *number = leg.first_frame + (rows + (rows == leg.rows ? line->height - 1 : 0)) / line->height;
        if (edition % 2 == 0 && edition == line->edition) return leg.position + leg.direction * rows;
        nanosleep(&(struct timespec){0, 100000}, 0);
    }
}

static uint32_t encoder_count(const volatile struct line *line, int64_t position) {
    return (uint32_t)(line->count_offset + position * line->counts_per_row);
}
