/* The fabric as two squares in SVG, latency and bandwidth, with a cell for each pair of hosts. */
#include <string.h>
#include <sys/param.h>

#include "test/programs/dapltest/fabric.h"

enum { MARGIN = 24, LINE = 20, TEXT_SIZE = 13, MOST_FAULTS_SHOWN = 8, LEAST_WIDTH = 1060 };
enum { LARGEST_CELL = 36, LEAST_CELL = 8, SQUARE_WIDTH = 900, CELL_WITH_FIGURE = 28 };
/* Beyond this many hosts, ordinary cells are left to the background, to keep the file small. */
enum { MOST_HOSTS_IN_FULL = 64 };

/* Blue darkens as a link gets worse than typical. Only a fault has a warm colour. */
enum shade { TYPICAL, WORSE, MUCH_WORSE, SLOW, BROKEN, UNTESTED, SHADES };

static const struct {
    const char *fill, *ink, *meaning;
} shades[SHADES] = {
    [TYPICAL] = {"#e3eef8", "#234", "typical or better"},
    [WORSE] = {"#b4d2ea", "#234", "over 1.2 times worse"},
    [MUCH_WORSE] = {"#7fb0d9", "#123", "over 1.5 times worse"},
    [SLOW] = {"#ffab2e", "#000", "slow"},
    [BROKEN] = {"#b3121b", "#fff", "broken"},
    [UNTESTED] = {"#a8a8a8", "#000", "untested"},
};

struct page {
    FILE *file;
    const struct fabric *fabric;
    int cell, name_size, name_room;
    int y; /* of the next line of text */
    unsigned faults;
};

static void write_escaped(FILE *file, const char *text)
{
    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        if (*c < ' ' || *c > '~')
            fputc('?', file);
        else
            fprintf(file, strchr("<>&", *c) ? "&#%d;" : "%c", *c);
}

static void write_line(struct page *page, const char *style, const char *text)
{
    page->y += LINE;
    fprintf(page->file, "<text x='%d' y='%d' %s>", MARGIN, page->y, style);
    write_escaped(page->file, text);
    fputs("</text>\n", page->file);
}

static void count_fault(const char *line, void *context)
{
    (void)line;
    ((struct page *)context)->faults++;
}

static void write_fault(const char *line, void *context)
{
    struct page *page = context;

    if (page->faults++ < MOST_FAULTS_SHOWN)
        write_line(page, "fill='#b3121b'", line);
}

static enum shade shade_of(const struct pair *pair, bool is_slow, double times_worse)
{
    if (!is_measured(pair))
        return pair->verdict == LINK_BROKEN ? BROKEN : UNTESTED;
    if (is_slow)
        return SLOW;
    return times_worse > 1.5 ? MUCH_WORSE : times_worse > 1.2 ? WORSE : TYPICAL;
}

static void write_cell(const struct page *page, unsigned row, unsigned column, bool of_latency)
{
    const struct fabric *fabric = page->fabric;
    const struct pair *pair = pair_of(fabric, row, column);
    double value = of_latency ? pair->best.latency_us : pair->best.mb_per_second[row > column];
    bool is_slow = of_latency ? pair->has_slow_latency : pair->has_slow_way[row > column];
    enum shade shade = shade_of(pair, is_slow,
                                of_latency ? value / fabric->typical.latency_us
                                           : fabric->typical.mb_per_second[0] / value);
    int x = column * page->cell, y = row * page->cell;

    if (shade == TYPICAL && fabric->host_count > MOST_HOSTS_IN_FULL)
        return;
    fprintf(page->file, "<rect x='%d' y='%d' width='%d' height='%d' fill='%s'><title>%s to %s: ", x,
            y, page->cell - 1, page->cell - 1, shades[shade].fill, fabric->hosts[row].name,
            fabric->hosts[column].name);
    if (is_measured(pair))
        fprintf(page->file, "%.2f %s</title></rect>\n", value, of_latency ? "us" : "MB/s");
    else
        fprintf(page->file, "%s</title></rect>\n", shades[shade].meaning);
    if (page->cell < CELL_WITH_FIGURE || shade == UNTESTED)
        return;
    fprintf(page->file, "<text x='%d' y='%d' font-size='10' text-anchor='middle' fill='%s'>",
            x + page->cell / 2, y + page->cell / 2 + 3, shades[shade].ink);
    if (shade == BROKEN)
        fputs("&#215;</text>\n", page->file);
    else if (value >= 10000)
        fprintf(page->file, "%.0fk</text>\n", value / 1000);
    else
        fprintf(page->file, "%.*f</text>\n", value < 10 ? 1 : 0, value);
}

static void write_square(const struct page *page, int left, bool of_latency)
{
    const struct fabric *fabric = page->fabric;
    FILE *file = page->file;
    int side = fabric->host_count * page->cell;

    fprintf(file, "<text x='%d' y='%d' font-weight='bold'>%s</text>\n", left + page->name_room,
            page->y, of_latency ? "Latency, &#181;s" : "Bandwidth, MB/s, from row to column");
    fprintf(file, "<g transform='translate(%d %d)'>\n", left + page->name_room,
            page->y + page->name_room);
    if (fabric->host_count > MOST_HOSTS_IN_FULL)
        fprintf(file, "<rect width='%d' height='%d' fill='%s'/>\n", side, side,
                shades[TYPICAL].fill);
    for (unsigned row = 0; row < fabric->host_count; row++) {
        const struct host *host = &fabric->hosts[row];
        const char *style =
            !host->is_alive || host->is_common ? " fill='#b3121b' font-weight='bold'" : "";
        int middle = row * page->cell + (page->cell + page->name_size) / 2 - 2;

        fprintf(file, "<text x='-6' y='%d' font-size='%d' text-anchor='end'%s>%s</text>\n", middle,
                page->name_size, style, host->name);
        fprintf(file, "<text transform='rotate(-90)' x='6' y='%d' font-size='%d'%s>%s</text>\n",
                middle, page->name_size, style, host->name);
        for (unsigned column = 0; column < fabric->host_count; column++)
            if (column != row)
                write_cell(page, row, column, of_latency);
    }
    fputs("</g>\n", file);
}

static void write_heading(struct page *page)
{
    const struct fabric *fabric = page->fabric;
    char line[512];

    snprintf(line, sizeof line, "Fabric test of %u hosts on %s: %s", fabric->host_count,
             fabric->options->venue.ia_name, fabric_passed(fabric) ? "passed" : "failed");
    write_line(page, "font-size='18' font-weight='bold'", line);
    snprintf(line, sizeof line, "A typical link has %.2f us and %.1f MB/s.",
             fabric->typical.latency_us, fabric->typical.mb_per_second[0]);
    page->y += LINE / 4;
    write_line(page, "", fabric->typical.latency_us > 0 ? line : "No link works.");
    page->faults = 0;
    fabric_list_faults(fabric, write_fault, page);
    if (page->faults > MOST_FAULTS_SHOWN) {
        snprintf(line, sizeof line, "and %u more", page->faults - MOST_FAULTS_SHOWN);
        write_line(page, "fill='#b3121b'", line);
    }
    page->y += LINE + LINE / 2;
    for (int shade = 0, x = MARGIN; shade < SHADES; shade++) {
        fprintf(page->file,
                "<rect x='%d' y='%d' width='14' height='14' fill='%s'/>"
                "<text x='%d' y='%d'>%s</text>\n",
                x, page->y - 12, shades[shade].fill, x + 20, page->y, shades[shade].meaning);
        x += 44 + 7 * strlen(shades[shade].meaning);
    }
    page->y += 2 * LINE;
}

void heat_map_write(FILE *file, const struct fabric *fabric)
{
    struct page page = {.file = file, .fabric = fabric, .y = MARGIN / 2};
    size_t longest = 0;

    for (unsigned i = 0; i < fabric->host_count; i++)
        longest = MAX(longest, strlen(fabric->hosts[i].name));
    page.cell = MAX(LEAST_CELL, MIN(LARGEST_CELL, SQUARE_WIDTH / MAX(1, (int)fabric->host_count)));
    page.name_size = MIN(TEXT_SIZE - 1, page.cell - 1);
    page.name_room = longest * page.name_size * 2 / 3 + LINE;
    fabric_list_faults(fabric, count_fault, &page);

    int square = page.name_room + fabric->host_count * page.cell;
    int column = MAX(square, page.name_room + 8 * LINE) + MARGIN;
    int width = MAX(LEAST_WIDTH, MARGIN + 2 * column);
    int height = (6 + MIN(page.faults, MOST_FAULTS_SHOWN + 1)) * LINE + square + 2 * MARGIN;
    fprintf(file,
            "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' viewBox='0 0 %d %d' "
            "font-family='sans-serif' font-size='%d' fill='#222'>\n"
            "<rect width='100%%' height='100%%' fill='#fff'/>\n",
            width, height, width, height, TEXT_SIZE);
    write_heading(&page);
    write_square(&page, MARGIN, true);
    write_square(&page, MARGIN + column, false);
    fputs("</svg>\n", file);
}
