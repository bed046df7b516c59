"""Every threshold of the search, each with its reason. Budgets are in `fit/effort.py`."""

# Folds. Up to this many rows every row is held out once; longer records afford one split.
SHORT_ROWS, HELD_OUT = 2500, ((0.375, 0.5), (0.875, 1.0))
# Each further record holds them out this much earlier.
TURN = 0.125
# Up to this many samples count as short too, if fewer than this are independent.
SLOW_SAMPLES, FEW_EVENTS = 8000, 100
# More rows than these change no decision.
SCREENING_ROWS, HELD_OUT_ROWS = 12_000, 20_000
# Hundreds of RBF networks run on this many.
STACK_ROWS = 4096
FEWEST_SAMPLES = 30

# Errors below this part of an output's spread are rounding, and count as equal.
EXACT = 1e-6

# The rungs suit errors that stay correlated for this many samples. Slower ones, up to this many
# times slower, get more decay and, from the third number on, longer runs.
USUAL_CORRELATION, MOST_CORRELATION, SLOW = 5, 20, 4
# A family that trains on whole runs takes this many times the rows.
UNCHUNKED_ROWS = 3
# Settling the initial states and the observer costs about this many steps a rung.
OVERHEAD_STEPS = 6
# The first rung has the most to tell apart, so it takes this many shares of the work.
FIRST_SHARE = 1.5
# A candidate stops after this many rungs in which its score did not fall below this ratio.
PATIENCE, PROGRESS = 2, 0.995
# Before training, every other structure is chosen by its score times its size to this power.
FRUGALITY = 0.3
# The share that goes on from a rung, and how far behind the leader a candidate may be.
KEPT, BEHIND = 0.6, 3.0
# Scores say little across families until this rung, so the leader of each goes on.
FIRST_FAIR_RUNG = 2
# From this rung on, the two leaders grow if they have this many rows for each parameter.
FIRST_GROWTH_RUNG, ROWS_PER_PARAMETER = 3, 15

# A model gives way only to one whose error is below this ratio, and which shows this many
# standard errors of evidence that it knows something more.
GAIN, EVIDENCE = 0.995, 2.0
# A linear model asks for more, since the best of hundreds of rivals has that much by luck.
STRONG_EVIDENCE = 4.0
# A nonlinear model is no safer from drift than its rivals, so it may lag by this factor at most.
# The same holds against its own training error: where it overfits, averaging gains.
SIMPLICITY_PRICE = 1.05
# The best of many single models is lucky, and an ensemble is judged by one fold's members at a
# time, so it may be chosen with up to this factor more held-out error.
LUCK = 1.15
# The evidence allows for a drift beneath sensor noise, as an ARMA(1,1) filter with one of these.
ZEROS = 0.0, 0.4, 0.7, 0.85, 0.93, 0.97
# Any model also gives way to a worthwhile gain, with this much evidence in the errors' sizes.
SIZE_EVIDENCE = 3.0
# Noise alone seldom lets a larger model cut the training error to this ratio.
CLOSER = 0.8
# A member of the front beats the next smaller one by this ratio.
WORTHWHILE = 0.97

# The stress test stretches the inputs by this much, for this many samples, since slow growth does
# not show within a short record. Blowing up is leaving the outputs' range by this many widths.
STRETCH, STRESS_ROWS, BLOW_UP = 1.35, 4096, 5.0
# A linear model with less error than this vouches for an integrator, up to this many widths.
CREDIBLE, DRIFT = 0.7, 300.0
# One RBF search has one width, so all its accurate networks may fail. It gives up this factor of
# held-out error, at most, for one that passes.
STABILITY_PRICE = 2.0

# An ensemble takes at most this many of each fold's models.
MOST_PER_FOLD = 8
# Weights fall with one of these powers of the score. Those under this part of the largest go.
WEIGHT_POWERS, LEAST_WEIGHT = (2, 4, 8), 0.03
# A member counts as at most this many typical errors from the median.
LEASH = 2.0
# The best linear model's share of an ensemble is half of this power of the ratio of their errors.
HEDGE_POWER = 4
# A refit may lose this much, in log error on all rows, before the fold's model is kept instead.
REFIT_SLACK = 0.05
