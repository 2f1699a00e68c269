// normalize.comp, with subgroup shuffles in place of most barriers. The build defines SUBGROUP_SHUFFLES; see
// teams.glsl.
#include "../normalize.comp"
