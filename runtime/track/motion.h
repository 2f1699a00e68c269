/* Where a box is and how it moves: a Kalman filter with a constant velocity. */
#ifndef TERN_TRACK_MOTION_H
#define TERN_TRACK_MOTION_H

enum { TERN_CENTRE_X, TERN_CENTRE_Y, TERN_BOX_WIDTH, TERN_BOX_HEIGHT, TERN_BOX_TERMS };

/* One of a box's four terms, in pixels and seconds, and the covariance of its two numbers. */
typedef struct tern_motion_term {
    double value, rate;
    double value_variance, covariance, rate_variance;
} tern_motion_term;

/* No noise links one term with another, so four small filters do the work of one with eight states. */
typedef struct tern_motion {
    tern_motion_term terms[TERN_BOX_TERMS];
} tern_motion;

/* Here and below, a box is left, top, right, bottom. */
tern_motion tern_motion_start(const float *box);

void tern_motion_predict(tern_motion *motion, double seconds);

/* Moves it with the scene, by the affine map of tern_sighting.camera_motion. */
void tern_motion_follow_camera(tern_motion *motion, const float *map);

void tern_motion_correct(tern_motion *motion, const float *box, float score);

void tern_motion_box(const tern_motion *motion, float *box);

/* The squared Mahalanobis distance of a box from the prediction. Its mean is 4 if the box is that object's. */
double tern_motion_surprise(const tern_motion *motion, const float *box);

#endif
