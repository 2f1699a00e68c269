/* Parses lists of cores, deals cores to threads round-robin, and reads the CPU quota from Linux control groups
 * (cgroups), in version 1 or 2, and the kinds of core from sysfs. */
#include "base/cores.h"

#include "base/file.h"
#include "base/util.h"
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* Returns -1 if there is no core number at `*text`. */
static long read_core(const char **text) {
    *text += strspn(*text, " \t");
    if (!isdigit((unsigned char)**text)) {
        return -1;
    }
    char *end;
    long core = strtol(*text, &end, 10);
    *text = end + strspn(end, " \t");
    return core < CPU_SETSIZE ? core : -1;
}

bool tern_cores_parse(const char *text, cpu_set_t *cores) {
    CPU_ZERO(cores);
    for (;; text++) {
        long first = read_core(&text);
        long last = first;
        if (*text == '-') {
            text++;
            last = read_core(&text);
        }
        if (first < 0 || last < first) {
            return false;
        }
        for (long core = first; core <= last; core++) {
            CPU_SET((size_t)core, cores);
        }
        if (*text != ',') {
            return *text == '\0';
        }
    }
}

cpu_set_t tern_cores_share(const cpu_set_t *cores, int first_core, int thread, int count) {
    if (CPU_COUNT(cores) < count) {
        return *cores;
    }
    cpu_set_t share;
    CPU_ZERO(&share);
    int dealt = 0;
    for (int i = 0; i < CPU_SETSIZE; i++) {
        size_t core = (size_t)(first_core + i) % CPU_SETSIZE;
        if (!CPU_ISSET(core, cores)) {
            continue;
        }
        if (dealt % count == thread) {
            CPU_SET(core, &share);
        }
        dealt++;
    }
    return share;
}

enum { PATH_ROOM = 1024 };

/* The text is empty if the file cannot be read. */
static void read_text(const char *folder, const char *name, char *text, size_t room) {
    char path[2 * PATH_ROOM] = "";
    tern_append(path, sizeof path, "%s/%s", folder, name);
    size_t length = tern_file_read(path, text, room - 1);
    text[length] = '\0';
}

/* One group's quota, in cores. Version 2 has the quota and the period in one file, and version 1 in two. Without a
 * limit they say "max" and -1. */
static int quota_in_cores(const char *folder) {
    char quota_text[64];
    char period_text[64];
    char *rest;
    read_text(folder, "cpu.max", quota_text, sizeof quota_text);
    if (!*quota_text) {
        read_text(folder, "cpu.cfs_quota_us", quota_text, sizeof quota_text);
    }
    read_text(folder, "cpu.cfs_period_us", period_text, sizeof period_text);
    int64_t quota = strtoll(quota_text, &rest, 10);
    int64_t period = strtoll(*period_text ? period_text : rest, NULL, 10);
    return quota > 0 && period > 0 ? (int)tern_min(tern_divide_up(quota, period), CPU_SETSIZE) : CPU_SETSIZE;
}

/* The least quota of a group and its ancestors, since they all limit it. In a container, only the top of the mount
 * may exist. */
static int least_quota(const char *root, const char *mount, const char *group) {
    char folder[PATH_ROOM] = "";
    tern_append(folder, sizeof folder, "%s%s", root, mount);
    char *top = folder + strlen(folder);
    tern_append(folder, sizeof folder, "%s", group);
    int least = quota_in_cores(folder);
    for (char *slash = strrchr(top, '/'); slash; slash = strrchr(top, '/')) {
        *slash = '\0';
        least = (int)tern_min(least, quota_in_cores(folder));
    }
    return least;
}

/* Each line of the list is "number:controllers:group". Version 2 names no controllers. */
int tern_cores_quota(const char *root) {
    char list[4 * PATH_ROOM];
    char *rest;
    int least = CPU_SETSIZE;
    read_text(root, "proc/self/cgroup", list, sizeof list);
    for (char *line = strtok_r(list, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        const char *group = strchr(line, '/');
        if (!group) {
            continue;
        }
        bool is_version_2 = strstr(line, "::/") != NULL;
        if (is_version_2) {
            least = (int)tern_min(least, least_quota(root, "/sys/fs/cgroup", group));
        }
        bool has_cpu_controller = strstr(line, ":cpu,") || strstr(line, ":cpu:") || strstr(line, ",cpu:");
        if (has_cpu_controller) {
            least = (int)tern_min(least, least_quota(root, "/sys/fs/cgroup/cpu", group));
        }
    }
    return least;
}

/* A number in one of a core's files, or 0. */
static uint64_t read_of_core(const char *root, int core, const char *name) {
    char folder[PATH_ROOM] = "";
    char text[64];
    tern_append(folder, sizeof folder, "%s/sys/devices/system/cpu/cpu%d", root, core);
    read_text(folder, name, text, sizeof text);
    return strtoull(text, NULL, 0);
}

cpu_set_t tern_big_cores(const char *root, const cpu_set_t *cores) {
    uint32_t capacities[CPU_SETSIZE] = {0};
    uint32_t best = 0;
    for (int core = 0; core < CPU_SETSIZE; core++) {
        if (!CPU_ISSET((size_t)core, cores)) {
            continue;
        }
        capacities[core] = (uint32_t)read_of_core(root, core, "cpu_capacity");
        if (capacities[core] == 0) {
            return *cores;
        }
        best = capacities[core] > best ? capacities[core] : best;
    }
    cpu_set_t big = *cores;
    for (int core = 0; core < CPU_SETSIZE; core++) {
        if (3UL * capacities[core] < 2UL * best) {
            CPU_CLR((size_t)core, &big);
        }
    }
    return big;
}

uint32_t tern_core_identity(const char *root, int core) {
    return (uint32_t)read_of_core(root, core, "regs/identification/midr_el1");
}

static bool is_in_order(uint32_t identity) {
    const uint32_t maker_and_part = 0xff00fff0;
    /* Arm's A53, A35, A55, A510 and A520, and then Qualcomm's three "silver" cores that are made from those. */
    static const uint32_t known[] = {0x4100d030, 0x4100d040, 0x4100d050, 0x4100d460,
                                     0x4100d800, 0x51008010, 0x51008030, 0x51008050};
    for (int i = 0; i < TERN_COUNT(known); i++) {
        if ((identity & maker_and_part) == known[i]) {
            return true;
        }
    }
    return false;
}

bool tern_cores_are_in_order(const char *root, const cpu_set_t *cores) {
    for (int core = 0; core < CPU_SETSIZE; core++) {
        if (CPU_ISSET((size_t)core, cores) && !is_in_order(tern_core_identity(root, core))) {
            return false;
        }
    }
    return CPU_COUNT(cores) > 0;
}
