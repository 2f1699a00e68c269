/* A continuous-time Kalman filter, so that a long gap between frames gives as much doubt as many short ones. All noise
 * grows with the box's size, since a near object moves through more pixels than a far one. */
#include "track/motion.h"

#include <math.h>
#include <stdbool.h>

enum { LEFT, TOP, RIGHT, BOTTOM };

/* These are standard deviations, in box sizes. At 30 frames a second, the second and the third are those that SORT's
 * descendants use for each frame: a twentieth for a place, and a 160th for a velocity. */
static const double detector_noise = 0.1;
static const double drift_in_a_second = 0.27;      /* Of a place, beyond what its velocity explains. */
static const double rate_change_in_a_second = 1.0; /* In sizes a second. */
static const double first_rate_doubt = 4.0;        /* Likewise. */

/* A box grows and shrinks much more slowly than it moves. */
static double agility_of(int term) {
    return term == TERN_BOX_WIDTH || term == TERN_BOX_HEIGHT ? 0.3 : 1;
}

static const double least_side = 1e-3;

static double squared(double x) {
    return x * x;
}

static void terms_of(const float *box, double *terms) {
    terms[TERN_CENTRE_X] = ((double)box[LEFT] + box[RIGHT]) / 2;
    terms[TERN_CENTRE_Y] = ((double)box[TOP] + box[BOTTOM]) / 2;
    terms[TERN_BOX_WIDTH] = (double)box[RIGHT] - box[LEFT];
    terms[TERN_BOX_HEIGHT] = (double)box[BOTTOM] - box[TOP];
}

/* The box's side along a term's axis. */
static double size_for(const tern_motion *motion, int term) {
    bool is_across = term == TERN_CENTRE_X || term == TERN_BOX_WIDTH;
    return fmax(motion->terms[is_across ? TERN_BOX_WIDTH : TERN_BOX_HEIGHT].value, least_side);
}

tern_motion tern_motion_start(const float *box) {
    tern_motion motion = {0};
    double seen[TERN_BOX_TERMS];
    terms_of(box, seen);
    for (int i = 0; i < TERN_BOX_TERMS; i++) {
        motion.terms[i].value = seen[i];
    }
    for (int i = 0; i < TERN_BOX_TERMS; i++) {
        motion.terms[i].value_variance = squared(2 * detector_noise * size_for(&motion, i));
        motion.terms[i].rate_variance = squared(first_rate_doubt * agility_of(i) * size_for(&motion, i));
    }
    return motion;
}

static void predict_term(tern_motion_term *term, double size, double agility, double t) {
    double drift = squared(drift_in_a_second * size);
    double change = squared(rate_change_in_a_second * agility * size);
    term->value += term->rate * t;
    term->value_variance += 2 * term->covariance * t + term->rate_variance * t * t;
    term->value_variance += drift * t + change * t * t * t / 3;
    term->covariance += term->rate_variance * t + change * t * t / 2;
    term->rate_variance += change * t;
}

void tern_motion_predict(tern_motion *motion, double seconds) {
    const tern_motion before = *motion;
    for (int i = 0; i < TERN_BOX_TERMS; i++) {
        predict_term(&motion->terms[i], size_for(&before, i), agility_of(i), seconds);
    }
    /* A box that was shrinking must not turn inside out. */
    for (int i = TERN_BOX_WIDTH; i <= TERN_BOX_HEIGHT; i++) {
        motion->terms[i].value = fmax(motion->terms[i].value, size_for(&before, i) / 2);
    }
}

static void scale_doubt(tern_motion_term *term, double zoom) {
    term->value_variance *= squared(zoom);
    term->covariance *= squared(zoom);
    term->rate_variance *= squared(zoom);
}

void tern_motion_follow_camera(tern_motion *motion, const float *map) {
    const tern_motion_term x = motion->terms[TERN_CENTRE_X];
    const tern_motion_term y = motion->terms[TERN_CENTRE_Y];
    const float *row = map;
    for (int axis = 0; axis < 2; axis++, row += 3) {
        tern_motion_term *centre = &motion->terms[TERN_CENTRE_X + axis];
        tern_motion_term *side = &motion->terms[TERN_BOX_WIDTH + axis];
        double zoom = hypotf(row[0], row[1]);
        centre->value = row[0] * x.value + row[1] * y.value + row[2];
        centre->rate = row[0] * x.rate + row[1] * y.rate;
        side->value *= zoom;
        side->rate *= zoom;
        scale_doubt(centre, zoom);
        scale_doubt(side, zoom);
    }
}

/* The variance of the difference between a term's prediction and its measurement. As in StrongSORT, a box that scores
 * less is taken to be placed worse. */
static double innovation_variance(const tern_motion *motion, int term, double score) {
    const double extra_noise_at_no_score = 3;
    double noise = detector_noise * (1 + extra_noise_at_no_score * (1 - score));
    return motion->terms[term].value_variance + squared(noise * size_for(motion, term));
}

void tern_motion_correct(tern_motion *motion, const float *box, float score) {
    const tern_motion before = *motion;
    double seen[TERN_BOX_TERMS];
    terms_of(box, seen);
    for (int i = 0; i < TERN_BOX_TERMS; i++) {
        tern_motion_term *term = &motion->terms[i];
        double innovation = seen[i] - term->value;
        double value_gain = term->value_variance / innovation_variance(&before, i, score);
        double rate_gain = term->covariance / innovation_variance(&before, i, score);
        term->value += value_gain * innovation;
        term->rate += rate_gain * innovation;
        term->rate_variance -= rate_gain * term->covariance;
        term->covariance *= 1 - value_gain;
        term->value_variance *= 1 - value_gain;
    }
}

void tern_motion_box(const tern_motion *motion, float *box) {
    for (int axis = 0; axis < 2; axis++) {
        double centre = motion->terms[TERN_CENTRE_X + axis].value;
        double reach = motion->terms[TERN_BOX_WIDTH + axis].value / 2;
        box[LEFT + axis] = (float)(centre - reach);
        box[RIGHT + axis] = (float)(centre + reach);
    }
}

double tern_motion_surprise(const tern_motion *motion, const float *box) {
    double seen[TERN_BOX_TERMS];
    double sum = 0;
    terms_of(box, seen);
    for (int i = 0; i < TERN_BOX_TERMS; i++) {
        sum += squared(seen[i] - motion->terms[i].value) / innovation_variance(motion, i, 1);
    }
    return sum;
}
