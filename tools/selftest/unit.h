/* What Linux tells of the unit under test. */
#ifndef TERN_SELFTEST_UNIT_H
#define TERN_SELFTEST_UNIT_H

/* Prints the JSON members "time", "unit" and "versions", each followed by a comma. What the board does not give is
 * null. */
void print_json_unit(void);

/* Each is NaN if the board does not give it. */
typedef struct readings {
    double celsius; /* Of the hottest thermal zone. */
    double cpu_mhz; /* Of the fastest core. */
    double gpu_mhz;
} readings;

readings take_readings(void);

#endif
