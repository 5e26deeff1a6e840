"""A known model, whose exact values are the reference for intervals. It shares no code with evaluation."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import ArrayLike

from dro_lp.core import validation
from dro_lp.core.arrays import Bools, Floats, Ints, freeze_arrays, sum_by_group
from dro_lp.core.errors import InputError
from dro_lp.core.labels import Label, Labels, format_labels, get_sort_key, to_python_label
from dro_lp.core.report import Report, format_count
from dro_lp.mdp.log import Log, validate_labels
from dro_lp.mdp.policy import Policy
from dro_lp.mdp.simulation import Seed, SimulatedRows, sample_rows
from dro_lp.mdp.transition_arrays import TransitionArray, check_state_action_count, find_positive_entries
from dro_lp.mdp.transition_counts import TransitionCounts

if TYPE_CHECKING:
    import pandas as pd
    from scipy.sparse import csr_array

# Past this many states, the LU factors of a well-mixed chain are dense, so an iterative solve comes first.
_MAX_DIRECT_STATES = 1000

type InitialLike = ArrayLike | Mapping[Label, float] | None
type PolicyLike = ArrayLike | Sequence[Label] | Mapping[Label, object] | Callable[[Label], object]


class MDP(Report):
    """A Markov decision process with known transition probabilities and rewards.

    Parameters
    ----------
    transitions : array_like of shape (state_count, action_count, state_count)
        Dense, or sparse as for `Log.from_counts`. A state-action pair whose row is zero cannot be taken.
    rewards : array_like of shape (state_count,), (state_count, action_count) or that of `transitions`
    initial : array_like of shape (state_count,), or dict by state, optional
        The initial distribution. The default is uniform over the states that are not terminal.
    terminal : iterable of labels, optional
        The states whose entry ends an episode.
    noise : float, default 0
        Each logged reward has an error that is uniform within ± `noise`.
    states, actions : sequence, optional
        The labels of the indices. The default is 0, 1, 2, …

    Attributes
    ----------
    outcomes : TransitionCounts
        Each possible transition, with its probability as the count.
    rewards : ndarray of shape (len(outcomes),)

    Examples
    --------
    >>> mdp = dro.MDP([[[0.9, 0.1]], [[0.5, 0.5]]], rewards=[1, 0], initial=[1, 0])
    >>> round(mdp.value([0, 0], discount=0.5), 4)
    0.9375
    """

    def __init__(
        self,
        transitions: TransitionArray,
        rewards: ArrayLike,
        initial: InitialLike = None,
        *,
        terminal: Iterable[Label] = (),
        noise: float = 0.0,
        states: Sequence[Label] | None = None,
        actions: Sequence[Label] | None = None,
    ) -> None:
        shape, coordinates, probability = find_positive_entries("transitions", transitions)
        self.states = validate_labels("states", states, shape[0])
        self.actions = validate_labels("actions", actions, shape[1])
        table = validation.validate_array("rewards", self._align_labels("rewards", rewards), ndim=[1, 2, 3])
        if table.shape != (expected := (*shape, shape[0])[: table.ndim]):
            raise InputError(f"Expected rewards of shape {expected}, got {table.shape}.")
        reward = table[tuple(coordinates[: table.ndim])]
        self._initialize(coordinates, probability, reward, False, initial, terminal, noise)

    @classmethod
    def from_table(
        cls,
        rows: Iterable[Sequence[Label]],
        initial: InitialLike = None,
        *,
        terminal: Iterable[Label] = (),
        noise: float = 0.0,
    ) -> MDP:
        """Build a model from a list of transitions.

        Parameters
        ----------
        rows : iterable of tuples, or pandas data frame
            (state, action, next_state, probability, reward), and optionally terminated. Rows may repeat a
            next state, which gives a reward any finite distribution.
        initial, terminal, noise
            As for `MDP`.

        Returns
        -------
        MDP

        Examples
        --------
        >>> dro.MDP.from_table([("on", "run", "on", 0.9, 1), ("on", "run", "off", 0.1, 0)], terminal=["off"])
        MDP: 2 states (1 terminal), 1 action, 2 transitions.
        """
        rows = rows.itertuples(index=False) if hasattr(rows, "itertuples") else rows
        rows = list(rows if np.iterable(rows) else [])
        if {len(row) if isinstance(row, Sized) else 0 for row in rows} not in ({5}, {6}):
            raise InputError(
                "Expected rows of (state, action, next_state, probability, reward), all or none of them with "
                "terminated as a sixth entry."
            )
        columns = list(zip(*rows, strict=True))
        state, action, next_state = ([*map(to_python_label, column)] for column in columns[:3])
        mdp = cls.__new__(cls)
        mdp.states = states = Labels(sorted({*state, *next_state}, key=get_sort_key))
        mdp.actions = actions = Labels(sorted({*action}, key=get_sort_key))
        check_state_action_count(len(states), len(actions))
        indices = states.find_indices(state), actions.find_indices(action), states.find_indices(next_state)
        probability = validation.validate_array("probability", columns[3], ndim=[1], low=0)
        reward = validation.validate_array("reward", columns[4], ndim=[1])
        terminated = validation.validate_array("terminated", columns[5]) != 0 if len(columns) == 6 else False
        mdp._initialize(indices, probability, reward, terminated, initial, terminal, noise)
        return mdp

    @classmethod
    def from_gymnasium(cls, table: object, initial: InitialLike = None) -> MDP:
        """Build a model from a Gymnasium toy-text environment.

        Parameters
        ----------
        table : environment or dict
            The environment, or its `P[state][action] = [(probability, next_state, reward, terminated), …]`.
        initial : array_like or dict, optional
            The default is the environment's initial distribution.

        Returns
        -------
        MDP

        Examples
        --------
        >>> mdp = dro.MDP.from_gymnasium({0: {0: [(0.5, 0, 1, False), (0.5, 1, 1, True)]}}, initial={0: 1})
        >>> mdp.terminal
        [1]
        """
        if hasattr(table, "unwrapped"):
            initial = getattr(table.unwrapped, "initial_state_distrib", None) if initial is None else initial
            table = getattr(table.unwrapped, "P", None)
        if not isinstance(table, Mapping):
            raise InputError("Expected a Gymnasium environment with a transition table P, or that dict.")
        rows = [
            (state, action, next_state, probability, reward, terminated)
            for state, outcomes_by_action in table.items()
            for action, outcomes in outcomes_by_action.items()
            for probability, next_state, reward, terminated in outcomes
        ]
        return cls.from_table(rows, initial)

    def _align_labels(self, name: str, value: object) -> object:
        """Order a pandas Series by state, and a DataFrame by state and action."""
        if validation.get_row_index(value) is None:
            return value
        aligned = cast("pd.Series | pd.DataFrame", validation.align_rows(name, value, self.states))
        if aligned.ndim == 1:
            return aligned
        return np.asarray(validation.align_rows(f"{name}.T", aligned.T, self.actions)).T

    def _initialize(
        self,
        coordinates: Sequence[Ints],
        probability: Floats,
        reward: Floats,
        terminated: Bools | bool,
        initial: InitialLike,
        terminal: Iterable[Label],
        noise: float,
    ) -> None:
        state, action, next_state = coordinates
        state_count, self.noise = len(self.states), validation.validate_number("noise", noise, low=0)
        is_terminal = np.zeros(state_count, bool)
        is_terminal[_find_indices("terminal", terminal, self.states)] = True
        if is_terminal.all():
            raise InputError("Every state is terminal, so no episode can start. Check terminal=.")
        self.initial = self._validate_initial(initial, is_terminal)

        pair = state.astype(np.intp) * len(self.actions) + action
        total = sum_by_group(pair, probability * ~is_terminal[state], state_count * len(self.actions))
        if len(invalid := np.flatnonzero((total > 0) & (np.abs(total - 1) > validation.SUM_TOLERANCE))):
            raise InputError(
                f"The transitions of {self._format_pair(invalid[0])} sum to {total[invalid[0]]:.8g}, not 1. "
                "Divide them by their sum."
            )
        self._is_available = total.reshape(state_count, -1) > 0
        kept = np.flatnonzero((probability > 0) & ~is_terminal[state])
        kept = kept[np.argsort(pair[kept], kind="stable")]
        terminated = (terminated | is_terminal[next_state])[kept]
        self.outcomes = outcomes = TransitionCounts(
            state[kept], action[kept], next_state[kept], terminated, probability[kept] / total[pair[kept]]
        )
        self.rewards = reward[kept]
        self._is_reachable = self._find_reachable_states(np.ones(len(outcomes), bool))
        is_terminal[outcomes.next_state[outcomes.terminated & self._is_reachable[outcomes.state]]] = True
        self._is_terminal = is_terminal & ~self._is_reachable
        freeze_arrays(self)

    def _validate_initial(self, initial: InitialLike, is_terminal: Bools) -> Floats:
        if isinstance(initial, Mapping):
            values = validation.validate_array("initial", [*initial.values()], ndim=[1])
            initial = sum_by_group(_find_indices("initial", initial, self.states), values, len(self.states))
        uniform = ~is_terminal / (~is_terminal).sum()
        distribution = uniform if initial is None else self._align_labels("initial", initial)
        probabilities = validation.validate_probabilities("initial", distribution, len(self.states))
        if probabilities[is_terminal].any():
            raise InputError("initial gives probability to a terminal state. Start only in the others.")
        return probabilities

    def _format_pair(self, pair: np.integer) -> str:
        state, action = divmod(int(pair), len(self.actions))
        return f"state {self.states[state]!r}, action {self.actions[action]!r}"

    def _find_reachable_states(self, is_possible: Bools) -> Bools:
        """Return the states in which an episode may have to act, if only these outcomes are possible."""
        outcomes = self.outcomes.take(is_possible & ~self.outcomes.terminated)
        return _search_graph(outcomes.state, outcomes.next_state, self.initial > 0)

    @property
    def terminal(self) -> list[Label]:
        """The states that only end an episode.

        Examples
        --------
        >>> dro.MDP([[[0.5, 0.5]], [[0, 0]]], rewards=[1, 0], terminal=[1]).terminal
        [1]
        """
        return self.states.take(np.flatnonzero(self._is_terminal))

    @property
    def reachable(self) -> list[Label]:
        """The terminal states, and the states that some policy reaches from the initial distribution.

        Examples
        --------
        >>> dro.MDP([[[1, 0]], [[1, 0]]], rewards=[1, 0], initial=[1, 0]).reachable
        [0]
        """
        return self.states.take(np.flatnonzero(self._is_reachable | self._is_terminal))

    @property
    def reward_range(self) -> tuple[float, float]:
        """Bounds on every logged reward, noise included.

        Examples
        --------
        >>> dro.MDP([[[1.0]]], rewards=[2], noise=0.5).reward_range
        (1.5, 2.5)
        """
        return float(self.rewards.min() - self.noise), float(self.rewards.max() + self.noise)

    def policy(self, policy: PolicyLike) -> Policy:
        """Validate a policy against the model.

        Parameters
        ----------
        policy : array_like of shape (state_count, action_count), list of actions, dict, callable or Policy
            A dict or a callable gives, for a state, an action or probabilities by action. The policy must
            cover the states that it can reach.

        Returns
        -------
        Policy

        Examples
        --------
        >>> mdp = dro.MDP([[[1.0], [1.0]]], rewards=[0], actions=["wait", "treat"])
        >>> mdp.policy(lambda state: "treat").probabilities.tolist()
        [[0.0, 1.0]]
        """
        probabilities = self._tabulate_policy(policy)
        if probabilities.shape != (expected := self._is_available.shape):
            raise InputError(f"Expected a policy of shape {expected}, got {probabilities.shape}.")
        is_reached = self._find_reachable_states(probabilities[self.outcomes.state, self.outcomes.action] > 0)
        total = probabilities.sum(axis=1)
        is_normalized = np.abs(total - 1) <= validation.SUM_TOLERANCE
        if len(invalid := np.flatnonzero(is_reached & ~is_normalized)):
            raise InputError(
                f"The policy's probabilities do not sum to 1 in {format_labels(self.states.take(invalid))}. "
                "Give it an action in every state that it can reach."
            )
        if len(invalid := np.flatnonzero(is_reached[:, None] & (probabilities > 0) & ~self._is_available)):
            raise InputError(
                f"The policy takes {self._format_pair(invalid[0])}, which has no transitions. Add them, or "
                "name the state in terminal=."
            )
        probabilities /= np.where(is_normalized & ~self._is_terminal, total, np.inf)[:, None]
        return Policy(self.states, self.actions, probabilities)

    def _tabulate_policy(self, policy: PolicyLike) -> Floats:
        table: Floats = np.zeros(self._is_available.shape)
        validation.check_unmasked("policy", policy)
        if validation.get_row_index(policy) is not None:
            policy = np.asarray(self._align_labels("policy", policy))
        if isinstance(policy, Policy):
            rows = _find_indices("policy", policy.states, self.states)
            table[np.ix_(rows, _find_indices("policy", policy.actions, self.actions))] = policy.probabilities
        elif callable(policy):
            states = self.states.take(np.flatnonzero(self._is_reachable))
            return self._tabulate_policy({state: policy(state) for state in states})
        elif isinstance(policy, Mapping):
            rows = _find_indices("policy", policy, self.states)
            for row, choice in zip(rows, policy.values(), strict=True):
                choice = choice if isinstance(choice, Mapping) else {to_python_label(choice): 1}
                values = validation.validate_array("policy", [*choice.values()], ndim=[1], low=0)
                table[row, _find_indices("policy", choice, self.actions)] = values
        elif not isinstance(policy, list | tuple | np.ndarray) or len(policy) != len(self.states):
            raise InputError(f"Expected a dict, a function or {len(self.states):,} rows as policy.")
        elif np.ndim(policy[0]) == 0:
            table[np.arange(len(policy)), _find_indices("policy", policy, self.actions)] = 1
        else:
            return validation.validate_array("policy", policy, ndim=[2], low=0)
        return table

    def _compute_outcome_probabilities(self, policy: PolicyLike) -> Floats:
        """Return the probability of each outcome, given its state."""
        outcomes = self.outcomes
        return self.policy(policy).probabilities[outcomes.state, outcomes.action] * outcomes.count

    def value(
        self, policy: PolicyLike, discount: float, *, horizon: int | None = None, normalize: bool = True
    ) -> float:
        """Compute a policy's exact value.

        Parameters
        ----------
        policy : array_like, list, dict, callable or Policy
            As for `MDP.policy`.
        discount : float
            In [0, 1]. Without `horizon`, 1 requires that every episode terminates.
        horizon : int, optional
            The number of steps that count.
        normalize : bool, default True
            Divide the return by Σ γ^t. An undiscounted return without a horizon is never divided.

        Returns
        -------
        float

        Examples
        --------
        >>> mdp = dro.MDP([[[0.75, 0.25]], [[0, 0]]], rewards=[1, 0], terminal=[1])
        >>> mdp.value([0, 0], discount=1), mdp.value([0, 0], discount=1, horizon=2)
        (4.0, 0.875)
        """
        from scipy.sparse import csr_array

        discount = validation.validate_number("discount", discount, low=0, high=1)
        outcomes, probability = self.outcomes, self._compute_outcome_probabilities(policy)
        if discount == 1 and horizon is None:
            probability = probability * self._check_termination(probability > 0)[outcomes.state]
        state_count = len(self.states)
        reward = sum_by_group(outcomes.state, probability * self.rewards, state_count)
        entries = discount * probability * ~outcomes.terminated, (outcomes.state, outcomes.next_state)
        kernel = csr_array(entries, (state_count, state_count))
        if horizon is None:
            values, weight = _solve_bellman_equation(kernel, reward), 1 / (1 - discount or 1)
        else:
            values, weight = np.zeros(state_count), 0.0
            for _ in range(validation.validate_integer("horizon", horizon, low=1)):
                values, weight = reward + kernel @ values, 1 + discount * weight
        return float(self.initial @ values) / (weight if normalize else 1)

    def _check_termination(self, is_possible: Bools) -> Bools:
        """Check that termination is possible from every state that is reached, and return those states."""
        outcomes, is_reached = self.outcomes.take(is_possible), self._find_reachable_states(is_possible)
        may_end_next = np.isin(np.arange(len(self.states)), outcomes.state[outcomes.terminated])
        may_terminate = _search_graph(outcomes.next_state, outcomes.state, may_end_next)
        if len(invalid := np.flatnonzero(is_reached & ~may_terminate)):
            raise InputError(
                f"discount is 1, but no episode terminates from {format_labels(self.states.take(invalid))}. "
                "Pass horizon=, or a discount below 1."
            )
        return is_reached

    def sample(
        self, policy: PolicyLike, episodes: int, steps: int, *, seed: Seed = 0, next_state: bool = True
    ) -> SimulatedRows:
        """Sample episodes as rows.

        Parameters
        ----------
        policy : array_like, list, dict, callable or Policy
            The logging policy, as for `MDP.policy`.
        episodes : int
        steps : int
            An episode that has not terminated is truncated after this many steps.
        seed : int, numpy.random.SeedSequence or numpy.random.Generator, default 0
        next_state : bool, default True
            Whether rows record their next state. If not, each episode's last row has no successor.

        Returns
        -------
        SimulatedRows

        Examples
        --------
        >>> len(dro.MDP([[[1.0]]], rewards=[2]).sample([0], episodes=5, steps=3).to_frame())
        15
        """
        probabilities = self._compute_outcome_probabilities(policy)
        return sample_rows(self, probabilities, episodes, steps, seed, next_state)

    def simulate(
        self, policy: PolicyLike, episodes: int, steps: int, *, seed: Seed = 0, next_state: bool = True
    ) -> Log:
        """Sample episodes as the log that `read_log` would make of their rows.

        Parameters
        ----------
        policy, episodes, steps, seed, next_state
            As for `MDP.sample`.

        Returns
        -------
        Log

        Examples
        --------
        >>> dro.MDP([[[1.0]]], rewards=[2]).simulate([0], episodes=5, steps=3)
        Log: 15 rows in 5 episodes; 1 state, 1 action.
        """
        return self.sample(policy, episodes, steps, seed=seed, next_state=next_state).to_log()

    def sections(self) -> Sequence[str]:
        return [
            f"MDP: {format_count(len(self.states), 'state')} ({len(self.terminal):,} terminal), "
            f"{format_count(len(self.actions), 'action')}, {format_count(len(self.outcomes), 'transition')}."
        ]


def _find_indices(name: str, labels: Iterable[Label], known: Labels) -> Ints:
    labels = labels if isinstance(labels, Labels) else [*map(to_python_label, labels)]
    indices = known.find_indices(labels)
    if (indices < 0).any():
        raise InputError(f"{name} names {labels[int(indices.argmin())]!r}. The model has only {known}.")
    return indices


def _search_graph(tails: Ints, heads: Ints, is_source: Bools) -> Bools:
    """Return the nodes that a path of arcs reaches from some source, the sources included."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import breadth_first_order

    root, sources = len(is_source), np.flatnonzero(is_source)
    arcs = np.append(tails, np.full(len(sources), root)), np.append(heads, sources)
    graph = csr_array((np.ones(len(arcs[0])), arcs), shape=(root + 1, root + 1))
    return np.isin(np.arange(root), breadth_first_order(graph, root, return_predecessors=False))


def _solve_bellman_equation(kernel: csr_array, reward: Floats) -> Floats:
    """Return the v with v = reward + kernel · v."""
    from scipy.sparse import eye_array
    from scipy.sparse.linalg import bicgstab, spsolve

    system, scale = eye_array(len(reward), format="csr") - kernel, np.abs(reward).max() or 1.0
    if len(reward) > _MAX_DIRECT_STATES:
        with np.errstate(all="ignore"):
            values, _ = bicgstab(system, reward / scale, rtol=1e-14, maxiter=200)
            if np.abs(system @ values - reward / scale).max() <= 1e-12:
                return scale * values
    return spsolve(system, reward)
