"""The sizes above which a problem is refused before it spends memory. docs/limits.md explains each."""

# States × actions. Policies and rewards are dense arrays of this size.
MAX_PAIRS = 50_000_000
# Distinct (state, action, next state) in a log.
MAX_TRANSITIONS = 100_000_000
# Entries of any other dense array that we would make: a cost matrix, a horizon's values.
MAX_ARRAY_ENTRIES = 200_000_000
# Calls to a user's Python function.
MAX_CALLS = 30_000_000
# Coefficients of a Pyomo model; each takes some hundreds of bytes.
MAX_LP_COEFFICIENTS = 10_000_000
