/* Reads the unit's identity, temperature and clocks from the files of Linux and L4T. */
#include "unit.h"

#include "base/file.h"
#include "common/output.h"
#include <glob.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <time.h>

typedef struct file_text {
    char text[1024];
} file_text;

/* It is empty if the file cannot be read. */
static file_text read_file(const char *path) {
    file_text file = {""};
    tern_file_read(path, file.text, sizeof file.text - 1);
    return file;
}

/* Prints a member whose value is the first line of a text. */
static void print_member(const char *before, const char *name, char *text) {
    text[strcspn(text, "\n")] = '\0';
    printf("%s\"%s\": ", before, name);
    if (*text) {
        print_json_text(stdout, text);
    } else {
        fputs("null", stdout);
    }
}

static void print_file(const char *before, const char *name, const char *path) {
    file_text file = read_file(path);
    print_member(before, name, file.text);
}

static void print_system_name(void) {
    static const char key[] = "PRETTY_NAME=\"";
    file_text file = read_file("/etc/os-release");
    char *found = strstr(file.text, key);
    char *name = found ? found + strlen(key) : file.text + strlen(file.text);
    name[strcspn(name, "\"")] = '\0';
    print_member(", ", "system", name);
}

void print_json_unit(void) {
    struct utsname names = {.nodename = ""};
    uname(&names);
    char when[32];
    struct tm parts;
    strftime(when, sizeof when, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&(time_t){time(NULL)}, &parts));
    print_member("", "time", when);
    print_member(",\n \"unit\": {", "host", names.nodename);
    print_file(", ", "model", "/proc/device-tree/model");
    print_file(", ", "serial", "/proc/device-tree/serial-number");
    print_file(", ", "machine_id", "/etc/machine-id");
    print_member("},\n \"versions\": {", "kernel", names.release);
    print_system_name();
    print_file(", ", "l4t", "/etc/nv_tegra_release");
    fputs("},\n ", stdout);
}

static double largest_number_in(const char *pattern) {
    glob_t files;
    double largest = NAN;
    if (glob(pattern, 0, NULL, &files) != 0) {
        return largest;
    }
    for (size_t i = 0; i < files.gl_pathc; i++) {
        file_text file = read_file(files.gl_pathv[i]);
        largest = *file.text ? fmax(largest, strtod(file.text, NULL)) : largest;
    }
    globfree(&files);
    return largest;
}

/* Older Tegras name the GPU by its chip, as in gp10b. Their PMIC has a zone that always says 100 degrees. */
readings take_readings(void) {
    readings r = {.celsius = NAN,
                  .cpu_mhz = largest_number_in("/sys/devices/system/cpu/cpu*/cpufreq/scaling_cur_freq") / 1e3};
    r.gpu_mhz = fmax(largest_number_in("/sys/class/devfreq/*gpu/cur_freq"),
                     largest_number_in("/sys/class/devfreq/*.g[apv]1[01]b/cur_freq")) /
                1e6;
    for (int zone = 0;; zone++) {
        char path[64] = "";
        tern_append(path, sizeof path, "/sys/class/thermal/thermal_zone%d/type", zone);
        const file_text type = read_file(path);
        if (!*type.text) {
            return r;
        }
        path[0] = '\0';
        tern_append(path, sizeof path, "/sys/class/thermal/thermal_zone%d/temp", zone);
        r.celsius = strstr(type.text, "PMIC") ? r.celsius : fmax(r.celsius, largest_number_in(path) / 1e3);
    }
}
