/* Prints the self-test's report, a row at a time, as a table or as JSON. */
#include "results.h"

#include "base/clock.h"
#include "common/output.h"
#include <math.h>

static int total(const results *r) {
    return r->counts[PASSED] + r->counts[FAILED] + r->counts[SKIPPED];
}

results begin_results(bool json, const char *board) {
    if (json) {
        printf("{\"version\": \"%s\", \"board\": ", tern_version());
        print_json_text(stdout, board);
        fputs(", ", stdout);
        print_json_unit();
        fputs("\"checks\": [", stdout);
    } else {
        printf("tern-selftest %s, on profile %s\n\n%-8s %-34s %-7s %7s\n", tern_version(), board, "back end", "check",
               "result", "ms");
    }
    return (results){.json = json, .since_ms = tern_clock_ms()};
}

static void print_readings(bool json, const readings *taken) {
    const struct {
        const char *member, *for_people;
        double value;
    } all[] = {{"celsius", "C", taken->celsius},
               {"cpu_mhz", "MHz on the CPU", taken->cpu_mhz},
               {"gpu_mhz", "MHz on the GPU", taken->gpu_mhz}};
    for (int i = 0; i < TERN_COUNT(all); i++) {
        if (!isfinite(all[i].value)) {
            continue;
        }
        if (json) {
            printf(", \"%s\": %.1f", all[i].member, all[i].value);
        } else {
            printf("; %.0f %s", all[i].value, all[i].for_people);
        }
    }
}

void add_result(results *r, const char *check, outcome what, const char *message) {
    add_result_with_readings(r, check, what, message, &(readings){NAN, NAN, NAN});
}

void add_result_with_readings(results *r, const char *check, outcome what, const char *message, const readings *taken) {
    static const char *const json_words[] = {"passed", "failed", "skipped"};
    static const char *const table_words[] = {"passed", "FAILED", "skipped"};
    double now = tern_clock_ms();
    double ms = now - r->since_ms;
    if (r->json) {
        printf("%s\n  {\"backend\": \"%s\", \"check\": ", total(r) ? "," : "", r->backend);
        print_json_text(stdout, check);
        printf(", \"result\": \"%s\", \"ms\": %.1f, \"message\": ", json_words[what], ms);
        print_json_text(stdout, message);
        print_readings(true, taken);
        putchar('}');
    } else {
        printf("%-8s ", r->backend);
        int name_width = print_text(stdout, check);
        int padding = (int)tern_max(34 - name_width, 0);
        printf("%*s %-7s %7.0f%s", padding, "", table_words[what], ms, *message ? "  " : "");
        print_text(stdout, message);
        print_readings(false, taken);
        putchar('\n');
    }
    fflush(stdout); /* In case a driver crashes. */
    r->counts[what]++;
    r->since_ms = now;
}

bool add_status(results *r, const char *check, tern_status status, const tern_error *error) {
    add_result(r, check, status == TERN_OK ? PASSED : FAILED, status == TERN_OK ? "" : error->message);
    return status == TERN_OK;
}

bool finish_results(const results *r) {
    bool passed = r->counts[PASSED] && !r->counts[FAILED];
    if (r->json) {
        printf("],\n \"passed\": %s}\n", passed ? "true" : "false");
    } else {
        printf("\n%s: %d passed, %d failed, %d skipped\n", passed ? "PASSED" : "FAILED", r->counts[PASSED],
               r->counts[FAILED], r->counts[SKIPPED]);
    }
    return passed;
}
