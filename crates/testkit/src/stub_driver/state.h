/* The stub's state: small text files in the folder `state` beside the library, which tests and
 * other processes that load it may change at any time. stub_driver.rs lists them. */
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct { char text[512]; } Text;

static char state_folder[384];

__attribute__((constructor)) static void find_state(void) {
    Dl_info library;
    dladdr(state_folder, &library);
    int folder = (int)(strrchr(library.dli_fname, '/') - library.dli_fname);
    snprintf(state_folder, sizeof state_folder, "%.*s/state", folder, library.dli_fname);
}

__attribute__((format(printf, 1, 2))) static Text format(const char *pattern, ...) {
    Text out;
    va_list arguments;
    va_start(arguments, pattern);
    vsnprintf(out.text, sizeof out.text, pattern, arguments);
    va_end(arguments);
    return out;
}

#define AT(pattern, ...) format("%s/" pattern, state_folder, ##__VA_ARGS__)
#define OF(chip, pattern, ...) AT("chips/%d/" pattern, chip, ##__VA_ARGS__)

static int exists(Text path) { return access(path.text, F_OK) == 0; }

/* The first line of a file; empty if there is none. */
static Text line(Text path) {
    Text out = {0};
    FILE *file = fopen(path.text, "re");
    if (file && fgets(out.text, sizeof out.text, file)) out.text[strcspn(out.text, "\n")] = 0;
    if (file) fclose(file);
    return out;
}

static long number(Text path, long otherwise) {
    Text found = line(path);
    return found.text[0] ? strtol(found.text, NULL, 0) : otherwise;
}

static void append(Text path, Text text) {
    int file = open(path.text, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
    if (file < 0 || write(file, text.text, strlen(text.text)) < 0) abort();
    close(file);
}

static int ascending(const void *a, const void *b) {
    return (*(const unsigned *)a > *(const unsigned *)b) - (*(const unsigned *)a < *(const unsigned *)b);
}

/* The numbers that name the entries of a folder, in order. */
static int entries(Text folder, int base, unsigned *out, int capacity) {
    int count = 0;
    DIR *dir = opendir(folder.text);
    for (struct dirent *entry; dir && count < capacity && (entry = readdir(dir));)
        if (entry->d_name[0] != '.') out[count++] = (unsigned)strtoul(entry->d_name, NULL, base);
    if (dir) closedir(dir);
    qsort(out, (size_t)count, sizeof *out, ascending);
    return count;
}

/* Fills a fixed-size field. A text that fits exactly gets no closing NUL. */
static void put(char *field, size_t size, Text text) {
    memset(field, 0, size);
    memcpy(field, text.text, strnlen(text.text, size < sizeof text.text ? size : sizeof text.text));
}
