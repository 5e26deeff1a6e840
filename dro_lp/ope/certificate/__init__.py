"""A primal-dual certificate of optimality, computed from the transition counts and the user's inputs.

A method supplies an untrusted `Witness`: values v, a transport plan, and a multiplier λ for each state. For
the upper bound, weak duality gives, in every state,

    value of the plan at v  ≤  T v  ≤  λθ + Σ_j μ_j max_x [β (r + γ v_x) − λ d(o_j, x)].

If the plan is feasible and both sides equal v, then v is the fixed point of T, whatever produced it.

This package imports nothing from the compiler, the arcs, the Bellman operator, the LPs or `transport`. It
derives masses, weights, costs and distances again, so a fault in any of those fails the certificate.
"""
