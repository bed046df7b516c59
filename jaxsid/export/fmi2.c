
/* The FMI 2.0 co-simulation interface around the model above, in plain C types.
   The model samples its inputs every SAMPLE_TIME from the start time, whatever the importer's
   step, and holds its outputs in between. */
#include <stdlib.h>
#include <string.h>

#ifndef FMI2_FUNCTION_PREFIX
#define FMI2_FUNCTION_PREFIX
#endif
#define PASTED(a, b) a##b
#define JOINED(a, b) PASTED(a, b)
#ifdef _WIN32
#define PUBLIC(type, name) __declspec(dllexport) type JOINED(FMI2_FUNCTION_PREFIX, name)
#elif defined(__GNUC__)
#define PUBLIC(type, name) \
  __attribute__((visibility("default"))) type JOINED(FMI2_FUNCTION_PREFIX, name)
#else
#define PUBLIC(type, name) type JOINED(FMI2_FUNCTION_PREFIX, name)
#endif
#define CALL(name) PUBLIC(int, name)

enum { DONE = 0, NOT_AVAILABLE = 2, FAILED = 3, CO_SIMULATION = 1 };
/* An importer's times are sums of rounded steps, so one this near a sample is on it. */
#define SLACK 1e-6

typedef void Logger(void *environment, const char *name, int status, const char *category,
                    const char *format, ...);
typedef struct {
  Logger *log;
  void (*unused[3])(void);
  void *environment;
} Callbacks;

/* All that changes. `held` has the present sample's inputs once that sample has `begun`. */
typedef struct {
  double x[STATES + 1], u[INPUTS + 1], held[INPUTS + 1], start, samples;
  int begun;
} State;

typedef struct {
  State now;
  Callbacks host;
  char name[];
} Unit;

static int refuse(const Unit *unit, const char *why) {
  if (unit && unit->host.log)
    unit->host.log(unit->host.environment, unit->name, FAILED, "logStatusError", "%s", why);
  return FAILED;
}

static int restart(Unit *unit) {
  memset(&unit->now, 0, sizeof unit->now);
  memcpy(unit->now.x, first_state, sizeof first_state);
  memcpy(unit->now.u, first_inputs, sizeof first_inputs);
  return DONE;
}

PUBLIC(const char *, fmi2GetTypesPlatform)(void) { return "default"; }
PUBLIC(const char *, fmi2GetVersion)(void) { return "2.0"; }

PUBLIC(void *, fmi2Instantiate)(const char *name, int kind, const char *guid, const char *resources,
                                const Callbacks *host, int visible, int logging) {
  Unit *unit = calloc(1, sizeof(Unit) + (name ? strlen(name) : 0) + 1);
  if (!unit) return NULL;
  if (name) strcpy(unit->name, name);
  if (host) unit->host = *host;
  if (kind != CO_SIMULATION || !guid || strcmp(guid, GUID)) {
    refuse(unit, "This unit is for co-simulation, with the model description that came with it.");
    free(unit);
    return NULL;
  }
  restart(unit);
  return unit;
}

PUBLIC(void, fmi2FreeInstance)(Unit *unit) { free(unit); }
CALL(fmi2Reset)(Unit *unit) { return restart(unit); }

CALL(fmi2SetupExperiment)(Unit *unit, int has_tolerance, double tolerance, double start,
                          int has_stop, double stop) {
  unit->now.start = start;
  return DONE;
}

CALL(fmi2SetReal)(Unit *unit, const unsigned *which, size_t count, const double *values) {
  for (size_t i = 0; i < count; ++i) {
    if (which[i] + 1.0 > INPUTS) return refuse(unit, "Only inputs can be set.");
    if (!isfinite(values[i])) return refuse(unit, "An input is not a finite number.");
    unit->now.u[which[i]] = values[i];
  }
  return DONE;
}

CALL(fmi2GetReal)(Unit *unit, const unsigned *which, size_t count, double *values) {
  const State *now = &unit->now;
  double signals[INPUTS + OUTPUTS];
  memcpy(signals, now->u, INPUTS * sizeof(double));
  MODEL_OUTPUT(now->x, now->begun ? now->held : now->u, NULL, signals + INPUTS);
  for (size_t i = 0; i < count; ++i) {
    if (which[i] >= INPUTS + OUTPUTS) return refuse(unit, "There is no such variable.");
    values[i] = signals[which[i]];
  }
  return DONE;
}

CALL(fmi2DoStep)(Unit *unit, double time, double step, int no_going_back) {
  State *now = &unit->now;
  const double end = (time + step - now->start) / SAMPLE_TIME;
  if (!(step >= 0 && end < 1e15)) return refuse(unit, "A step must be finite and not negative.");
  while (now->samples < end - SLACK) {
    if (!now->begun) memcpy(now->held, now->u, sizeof now->u);
    now->begun = now->samples + 1 > end + SLACK;
    if (now->begun) break;
    MODEL_ADVANCE(now->x, now->held, NULL, now->x);
    now->samples += 1;
    for (int i = 0; i < STATES; ++i)
      if (!isfinite(now->x[i])) return refuse(unit, "The model has diverged.");
  }
  return DONE;
}

static int copy_state(Unit *unit, const void *from, void **to) {
  if (!*to) *to = malloc(sizeof(State));
  if (!*to) return refuse(unit, "Out of memory.");
  memcpy(*to, from, sizeof(State));
  return DONE;
}

CALL(fmi2GetFMUstate)(Unit *unit, void **state) { return copy_state(unit, &unit->now, state); }

CALL(fmi2SetFMUstate)(Unit *unit, const State *state) {
  unit->now = *state;
  return DONE;
}

CALL(fmi2FreeFMUstate)(Unit *unit, void **state) {
  if (!state) return DONE;
  free(*state);
  *state = NULL;
  return DONE;
}

CALL(fmi2SerializedFMUstateSize)(Unit *unit, const State *state, size_t *size) {
  *size = sizeof(State);
  return DONE;
}

CALL(fmi2SerializeFMUstate)(Unit *unit, const State *state, void *bytes, size_t size) {
  if (size < sizeof(State)) return refuse(unit, "There is too little room for the state.");
  return copy_state(unit, state, &bytes);
}

CALL(fmi2DeSerializeFMUstate)(Unit *unit, const char *bytes, size_t size, void **state) {
  if (size != sizeof(State)) return refuse(unit, "This is not a state of this unit.");
  *state = NULL;
  return copy_state(unit, bytes, state);
}

/* The rest of the interface, for which this unit has no use. */
#define NOTHING_TO_DO(name) CALL(name)(Unit *unit) { return DONE; }
#define NONE_OF_THE_TYPE(name) \
  CALL(name)(Unit *unit, const unsigned *which, size_t count, void *values) { \
    return count ? refuse(unit, "All variables are real.") : DONE; \
  }
#define NO_STATUS(name) CALL(name)(Unit *unit, int kind, void *value) { return NOT_AVAILABLE; }
#define UNSUPPORTED(name, ...) \
  CALL(name)(Unit *unit, __VA_ARGS__) { return refuse(unit, #name " is not supported."); }

CALL(fmi2SetDebugLogging)(Unit *unit, int on, size_t count, const char **kinds) { return DONE; }
CALL(fmi2CancelStep)(Unit *unit) { return refuse(unit, "No step is ever pending."); }
NOTHING_TO_DO(fmi2EnterInitializationMode)
NOTHING_TO_DO(fmi2ExitInitializationMode)
NOTHING_TO_DO(fmi2Terminate)
NONE_OF_THE_TYPE(fmi2GetInteger)
NONE_OF_THE_TYPE(fmi2GetBoolean)
NONE_OF_THE_TYPE(fmi2GetString)
NONE_OF_THE_TYPE(fmi2SetInteger)
NONE_OF_THE_TYPE(fmi2SetBoolean)
NONE_OF_THE_TYPE(fmi2SetString)
NO_STATUS(fmi2GetStatus)
NO_STATUS(fmi2GetRealStatus)
NO_STATUS(fmi2GetIntegerStatus)
NO_STATUS(fmi2GetBooleanStatus)
NO_STATUS(fmi2GetStringStatus)
UNSUPPORTED(fmi2SetRealInputDerivatives, void *which, size_t count, void *orders, void *values)
UNSUPPORTED(fmi2GetRealOutputDerivatives, void *which, size_t count, void *orders, void *values)
UNSUPPORTED(fmi2GetDirectionalDerivative, void *of, size_t n, void *by, size_t m, void *a, void *b)
